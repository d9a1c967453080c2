"""A customer of the platform under test."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from uuid import UUID


@dataclass(frozen=True)
class Tenant:
    """A tenant, and what the platform promises it."""

    name: str
    _: KW_ONLY
    ids: Sequence[str | int | UUID] = ()
    """Other ids by which the tenant appears in arguments, headers or workflow ids."""
    region: str | None = None
    tier: str | None = None
    namespace: str | None = None
    """Its own Temporal namespace, where tenants do not share one."""
    budget: float | None = None
    """Its spending limit, in the unit of `Budget.costs`."""
    max_concurrent: int | None = None
    """The most cases that it may have in progress at once."""
    cap_group: str | None = None
    """Tenants in one group, such as an organisation's workspaces, share `max_concurrent`."""
    pool: str | None = None
    """The reviewer pool that must get its reviews."""
    parent: Tenant | None = None
    """Its parent organisation. A step may carry the parent's id instead of the tenant's."""
    rate_limit: int | None = None
    """The most calls that it may make in one `RateLimit.per` period."""

    @property
    def all_ids(self) -> list[str]:
        """Its name and its other ids, as text."""
        return [str(one) for one in (self.name, *self.ids)]

    @property
    def ancestors(self) -> list[Tenant]:
        """Its parent, that one's parent, and so on."""
        return [self.parent, *self.parent.ancestors] if self.parent else []

    def __post_init__(self) -> None:
        if isinstance(self.ids, list):
            object.__setattr__(self, "ids", tuple(self.ids))


def cap_of(tenant: Tenant) -> str:
    """The name of the concurrency cap that it has, alone or with others."""
    return tenant.cap_group or tenant.name
