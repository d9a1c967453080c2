"""What deleting each tenant after its case shows of a platform."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tenantkit.checks.comparison import effects_of
from tenantkit.checks.offboarding.deletion import Deletion, items_at
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Usual:
    """It tells a tenant's data from what only looks like it in a scenario with one tenant."""

    steps: Sequence[str] = ()
    """The activities that the deletion runs, and no case does."""
    common: frozenset[tuple[str, str]] = frozenset()
    """The collections and keys of the items that are no one tenant's, such as a global counter."""
    has_items: bool = False
    """Whether any store held an item of a tenant's."""
    unobserved: frozenset[str] = frozenset()
    """The collections that held such items, in the stores to which no write was observed."""
    deletes_effects: bool = False
    """Whether a deletion removed any effect, which shows that they stand for stored data."""


def usual_in(trace: Trace, policy: Policy, deletions: Sequence[Deletion]) -> Usual:
    """From a scenario whose cases had all ended before its first deletion."""
    first = deletions[0]
    of_cases = {call.name for call in trace.calls if call.start_order < first.before.order}
    of_deletions = (
        call.name
        for one in deletions
        for call in trace.calls
        if one.before.order < call.start_order < one.after.order
        if call.tenant in (None, one.tenant) and call.name not in of_cases
    )
    items = list(items_at(trace, first.before))
    observed = {item.store for call in trace.outside_calls for item in call.written}
    # What every case overwrites, or only the first one caches, seems to be a single tenant's.
    by_writer = [item for item in items if item.basis == "writer"]
    writers = Counter(name for name, _ in {(item.collection, item.owner) for item in by_writer})
    lone = [item for item in by_writer if writers[item.collection] == 1 and len(trace.cases) > 1]
    common = [*lone, *(item for item in items if not item.owner)]
    return Usual(
        steps=tuple(dict.fromkeys(of_deletions)),
        common=frozenset((item.collection, item.key) for item in common),
        has_items=any(item.owner for item in items),
        unobserved=frozenset(i.collection for i in items if i.owner and i.store not in observed),
        deletes_effects=any(
            {effect.key for effect in effects_of(one.before, policy, one.tenant)}
            - {effect.key for effect in effects_of(one.after, policy, one.tenant)}
            for one in deletions
        ),
    )
