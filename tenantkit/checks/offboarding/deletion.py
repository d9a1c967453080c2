"""A deletion, as plain data that is judged together with its scenario's trace."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from tenantkit.checks.owners import Owners
from tenantkit.model.census import Census
from tenantkit.model.history import Run
from tenantkit.model.policy import Policy
from tenantkit.model.stored import Item
from tenantkit.model.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Deletion:
    """What there was on either side of one tenant's deletion."""

    tenant: str
    before: Census
    after: Census
    """When the deletion had to be complete."""
    later: Census | None = None
    """After the next few timers, if any run had one."""
    error: str = ""
    """What the hook raised."""
    is_cut_short: bool = False
    """Whether its workflows were still at work when the suite stopped waiting."""

    @property
    def length(self) -> timedelta:
        """How much virtual time it took."""
        return self.after.time - self.before.time


def items_at(trace: Trace, census: Census) -> Iterator[Item]:
    """What all the stores held."""
    for inventory in trace.inventories:
        if inventory.moment == census.moment:
            yield from inventory.items


def version_of(item: Item) -> object:
    """Equal for an item that has not changed."""
    return item.store, item.collection, item.key, frozenset(item.fields.items())


def runs_at(trace: Trace, policy: Policy, census: Census, tenant: str) -> list[Run]:
    """The tenant's open runs."""
    owners, wanted = Owners(trace, policy), policy.tenant(tenant)
    return [r for r in trace.runs if r.run_id in census.open_runs and owners.of(r) is wanted]
