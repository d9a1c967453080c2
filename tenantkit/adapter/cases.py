"""The cases and decisions that an adapter is handed, and the sizes that it declares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call

if TYPE_CHECKING:
    from faker import Faker


@dataclass(frozen=True, kw_only=True)
class Case:
    """One piece of work for one tenant, such as a loan or an order."""

    tenant: Tenant
    key: str
    """The business key. Every tenant gets the same ones, so that ids and caches can collide."""
    canary: str
    """The tenant's marker. Put it in the data that must not leak."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What the test passed to `kit.start`, or the `options` of `Reviews`."""
    seed: int = 0
    workflow_id: str = ""
    """Known once the case has started."""
    _data_key: str = field(default="", repr=False)

    @cached_property
    def fake(self) -> Faker:
        """A Faker instance, seeded from the test seed, the tenant and the key."""
        from faker import Faker  # Slow to import, and many adapters never ask.

        fake = Faker()
        fake.seed_instance(f"{self.seed}/{self.tenant.name}/{self._data_key or self.key}")
        return fake


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A reviewer's decision, for `Adapter.decide` to send."""

    approve: bool
    tenant: Tenant
    """The tenant that the reviewer acts for, which may not be the case's."""
    pool: str | None = None
    """The reviewer's pool, which may not be the case's."""
    request: Call | None = None
    """The call that opened the request being decided. None if no request is open yet."""
    by_requester: bool = False
    """Whether the reviewer is the person who made the request."""


@dataclass(frozen=True)
class Size:
    """A number in `case.options`, such as an amount or a length, for the suites to vary."""

    option: str
    _: KW_ONLY
    up_to: int
    """The largest value to try."""
    review_above: float | None = None
    """The value above which a case needs a review, if this number decides that."""
