"""Listing what each store that a scenario has used holds now."""

from __future__ import annotations

import contextvars
import inspect

from tenantkit.model.ownership import Ownership
from tenantkit.model.stored import Entry, Store, Unreadable
from tenantkit.runtime.observers.origins import unobserved
from tenantkit.runtime.observers.stores.contents import at_most
from tenantkit.runtime.observers.stores.databases import database_stores
from tenantkit.runtime.observers.stores.files import Files
from tenantkit.runtime.observers.stores.objects import Objects
from tenantkit.runtime.observers.stores.redis_keys import redis_stores
from tenantkit.runtime.state.outgoing import Listing
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.unpatched import asyncio


def stores_used(state: ScenarioState, *, by_record: bool = False) -> list[Store]:
    """The stores that activities have called so far."""
    calls = [call for call in list(state.recorder.outgoing) if not call.is_superseded]
    objects = Objects(list(state.recorder.outgoing.requests), Ownership(state.policy))
    files = Files(state, by_record=by_record)
    return [*database_stores(calls), *redis_stores(calls), *files.stores(calls), *objects.stores()]


async def list_store(store: Store, moment: str, order: int) -> Listing:
    """List one of our own stores. A failure is a gap, and its text may quote a password."""

    async def read() -> tuple[list[Entry], str]:
        with unobserved():
            entries = store.entries()
            return at_most(await entries if inspect.isawaitable(entries) else entries)

    try:
        entries, why = await asyncio.create_task(read(), context=contextvars.Context())
    except Unreadable as error:
        entries, why = [], str(error)
    except Exception as error:
        entries, why = [], f"reading it failed with {type(error).__name__}"
    return Listing(store.url, moment, order, entries, why)
