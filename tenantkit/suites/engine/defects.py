"""Findings that a team has accepted for now."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tenantkit.adapter import Adapter, StepRef
from tenantkit.config.settings import ServerKind
from tenantkit.model.errors import did_you_mean
from tenantkit.model.verdict import Finding
from tenantkit.sdk.definitions import step_name


@dataclass(frozen=True)
class KnownDefect:
    """A finding that a team has accepted for now. The suite fails once it is gone."""

    code: str
    reason: str
    _: KW_ONLY
    server: ServerKind | None = None
    """The one kind of server on which it shows, if it does not on all."""
    rule: str | None = None
    """Only in the test of this name."""
    step: StepRef | None = None
    """Only at this activity or workflow: the finding's `step`."""
    tenant: str | None = None
    """Only in the work of the tenant of this name: the finding's `tenant`."""
    when: Callable[[Any], object] | None = None
    """Only for the adapters that pass this test, where a fixture gives the suite several."""


def applies(defect: KnownDefect, adapter: Adapter, server: ServerKind) -> bool:
    """Whether it is declared for this adapter on this kind of server."""
    return defect.server in (None, server) and (defect.when is None or bool(defect.when(adapter)))


def covers(defect: KnownDefect, finding: Finding, rule: str) -> bool:
    """Whether this finding, of this rule, is the accepted one."""
    return (
        defect.code == finding.code
        and defect.rule in (None, rule)
        and (defect.step is None or step_name(defect.step) == finding.step)
        and defect.tenant in (None, finding.tenant)
    )


def describe(defect: KnownDefect) -> str:
    """Its code, and what it is narrowed to."""
    step = defect.step and step_name(defect.step)
    limits = {"at": step, "for": defect.tenant, "in": defect.rule}
    return defect.code + "".join(f" {word} {name}" for word, name in limits.items() if name)


def problems_of(defect: object, rules: Sequence[str], tenants: Sequence[str]) -> Iterator[str]:
    """What is wrong with an entry of `known_defects`."""
    if not isinstance(defect, KnownDefect) or not defect.reason.strip():
        yield f"`known_defects` takes KnownDefect(code, reason), not {defect!r}"
        return
    for kind, name, known in (("test", defect.rule, rules), ("tenant", defect.tenant, tenants)):
        if name is not None and name not in known:
            hint = did_you_mean(str(name), known)
            yield f"a known defect names {name!r}, which is no {kind}.{hint}"
    if defect.when is not None and not callable(defect.when):
        yield f"a known defect's `when` must be a function of the adapter: {defect.when!r}"
    if defect.step is not None and step_name(defect.step) is None:
        yield f"a known defect's step must be an activity, a workflow or a name: {defect.step!r}"
