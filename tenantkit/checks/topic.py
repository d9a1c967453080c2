"""What the harness and the suites need to know of a topic. `registry` lists the topics."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, TypeVar

from tenantkit.checks.declared import Declaration
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict

Check = Callable[[Trace, Policy], Verdict]
P = TypeVar("P")


@dataclass(frozen=True)
class Part(Generic[P]):
    """The attribute in which an adapter describes a topic."""

    attribute: str
    kind: type[P]
    _: KW_ONLY
    steps: Sequence[str]
    """The fields that hold steps. A policy, and `problems`, see activities as their names."""
    problems: Callable[[P], Iterable[str]]
    policy_fields: Callable[[P], Mapping[str, Any]] = lambda part: {}
    """The fields of `Policy` that it sets. A check can also read it with `Policy.part`."""


@dataclass(frozen=True)
class Need:
    """What a rule may need of an adapter: one of some attributes or hooks, and fitting tenants."""

    what: str
    any_of: Sequence[str] = ()
    tenants: Callable[[Sequence[Tenant]], bool] = lambda tenants: True


@dataclass(frozen=True)
class Ending:
    """An adapter's test of a case's result or error. A case that passes it gets a label."""

    attribute: str
    field: str
    is_limit: bool = False
    """Whether such a case was rightly stopped, and so has not failed."""

    def __str__(self) -> str:
        return f"`{self.attribute}.{self.field}`"

    def test_in(self, adapter: object) -> Callable[[Any], bool] | None:
        """The function, if the adapter gives one."""
        return getattr(getattr(adapter, self.attribute, None), self.field, None)


@dataclass(frozen=True)
class Topic:
    """One kind of promise that a platform makes to its tenants."""

    name: str
    _: KW_ONLY
    check: Check | None = None
    """What the name stands for in `checks=` and `lab.scenario`, if one trace can be judged."""
    applies: Callable[[Policy], bool] = lambda policy: False
    """Whether the check judges a scenario that names none."""
    needs_checkpoint: bool = False
    """Whether the check reads the platform's counters at the end of a scenario."""
    part: Part[Any] | None = None
    needs: Mapping[str, Need] = field(default_factory=dict)
    """By the name that `rule` takes. A part or a hook that need only be there has no entry."""
    endings: Mapping[str, Ending] = field(default_factory=dict)
    """By label."""
    declarations: Callable[[Policy], Iterable[Declaration]] = lambda policy: ()
    undeclared: Callable[[Sequence[Trace], Policy], Iterable[Finding]] = lambda traces, policy: ()
    """Findings for what the traces use and the policy does not declare."""
