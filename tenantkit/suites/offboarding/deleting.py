"""Deleting a tenant within a scenario, and waiting for as long as that may take."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.offboarding.deletion import Deletion
from tenantkit.model.census import Census
from tenantkit.model.tenant import Tenant
from tenantkit.model.withholding import with_urls_cut
from tenantkit.runtime.controls.census import (
    await_new_runs,
    await_retries,
    pass_next_timers,
    take_census,
)
from tenantkit.runtime.controls.hooks import call_with_client
from tenantkit.runtime.controls.records import count_fired_faults, hider_of_values
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub
from tenantkit.suites.engine.lab import Lab

__tracebackhide__ = True

Caller = Callable[[Harness, Tenant, str, Tenant], Awaitable[object]]
# The clock also runs in real time, so a deletion's timers add up to a little more than it says.
_SLACK = 1.01
_LEAST_SLACK = timedelta(seconds=1)


async def delete(
    lab: Lab,
    kit: Harness,
    tenant: Tenant,
    *,
    in_flight: Sequence[Stub] = (),
    call: Caller = call_with_client,
) -> Deletion:
    """The holds `in_flight` end when the deletion does, or when it turns out to wait for them."""

    async def attempt() -> object:
        request = answer_or_refusal(call(kit, tenant, "delete_tenant", tenant))
        task = await lab.sending(kit, request)
        if not (task.done() and lab.skips_time):
            _remove(in_flight)
        return await task

    before = await take_census(kit)
    faults = count_fired_faults(kit)
    answer = await attempt()
    if isinstance(answer, Exception) and count_fired_faults(kit) > faults:
        answer = await attempt()  # Whoever is told of a crash tries again.

    within = _within(kit)
    if within:
        await kit.advance(within * _SLACK + _LEAST_SLACK)
    is_over = True
    if not within or count_fired_faults(kit) > faults:
        is_over = await await_new_runs(kit, before)
        _remove(in_flight)
        await await_retries(kit, before)
    _remove(in_flight)
    after = await take_census(kit, within)
    error = f"{type(answer).__name__}: {answer}" if isinstance(answer, Exception) else ""
    return Deletion(
        tenant=tenant.name,
        before=before,
        after=after,
        error=error and with_urls_cut(hider_of_values(kit)(error)),
        is_cut_short=not is_over,
    )


async def look_later(kit: Harness) -> Census | None:
    """What there is after the next timers, at which a shared workflow may write data back."""
    return await take_census(kit, _within(kit)) if await pass_next_timers(kit) else None


async def only_wait(kit: Harness, deletion: Deletion) -> Deletion:
    """Let as much time pass as a deletion took, and delete nothing."""
    before = await take_census(kit)
    await kit.advance(deletion.length)
    after = await take_census(kit, _within(kit))
    return Deletion(tenant=deletion.tenant, before=before, after=after)


def _within(kit: Harness) -> timedelta | None:
    return kit.adapter.offboarding.within if kit.adapter.offboarding else None


def _remove(holds: Sequence[Stub]) -> None:
    for hold in holds:
        hold.remove()
