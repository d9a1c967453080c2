"""The control by which a rule asks what is stored outside Temporal."""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

from tenantkit.histories.plain import plain
from tenantkit.model.errors import UsageError
from tenantkit.model.stored import Entry, Store
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.observers.stores.contents import Expiring, at_most
from tenantkit.runtime.observers.stores.inventory import list_store, stores_used
from tenantkit.runtime.state.outgoing import Listing, contents_of

__tracebackhide__ = True


def examine_statements(kit: Harness) -> None:
    """From now on, ask the database whose rows a statement meets, unless it names its tenant."""
    kit._scenario.state.recorder.outgoing.are_examined = True


async def take_inventory(
    kit: Harness, moment: str = "end", *, lapse: timedelta | None = None, by_record: bool = False
) -> None:
    """Add to `trace.inventories` what each store holds now.

    The stores are the adapter's own, and those that activities have called so far. What would
    expire within `lapse` is left out. `by_record` adds each tenant's records in shared files.
    """
    scenario = kit._scenario
    state, declared = scenario.state, kit.adapter.outside_stores
    order = state.progress.tick()
    async with scenario.watchdog.waiting("reading what the stores hold"):
        for store in declared:
            state.recorder.listings.append(
                Listing(store.url, moment, order, *await _ask(kit, store), is_declared=True)
            )
        for store in stores_used(state, by_record=by_record):
            if store.url not in {one.url for one in declared}:
                listing = await list_store(store, moment, order)
                kept = [
                    entry
                    for entry in listing.entries
                    if not (lapse and isinstance(entry, Expiring) and entry.left <= lapse)
                ]
                state.recorder.listings.append(listing._replace(entries=kept))


async def _ask(kit: Harness, store: Store) -> tuple[list[Entry], str]:
    entries, why = at_most(await kit._scenario.hooks.listed(store.entries))
    for entry in entries:
        if not isinstance(entry, Entry):
            kind = type(entry).__name__
            raise UsageError(f"the store {store.url} must list tenantkit.Entry objects, not {kind}")
    # A store in memory lists its live objects, which go on changing.
    return [replace(entry, data=plain(entry.data, contents_of)) for entry in entries], why
