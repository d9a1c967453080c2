"""Filling a cap with cases, to count its permits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from datetime import timedelta

from tenantkit.checks.concurrency.part import Concurrency
from tenantkit.model.tenant import Tenant, cap_of
from tenantkit.runtime.controls.cases import has_ended
from tenantkit.runtime.controls.records import mark
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stubs import Stub
from tenantkit.sdk.definitions import step_name
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.load import start_under
from tenantkit.suites.engine.polling import arrival, giving_up_on_polls, has_begun

# More periods of `admit_within` than any rule lets pass during one hold.
_PERIODS_HELD = 50
_SETTING_UP = timedelta(hours=1)


def cap_groups(lab: Lab) -> list[list[Tenant]]:
    """The tenants by the cap that they share, the most widely shared first."""
    groups: dict[str, list[Tenant]] = {}
    for tenant in lab.tenants:
        if tenant.max_concurrent:
            groups.setdefault(cap_of(tenant), []).append(tenant)
    return sorted(groups.values(), key=len, reverse=True)


async def fill(kit: Harness, group: Sequence[Tenant], over: int = 0) -> list[CaseHandle]:
    """As many cases as the group's cap allows, and some more, spread over its tenants."""
    tenants = itertools.islice(itertools.cycle(group), (group[0].max_concurrent or 0) + over)
    return await start_under(kit.adapter.concurrency, kit, tenants)


async def outlast_leases(kit: Harness, cap: Concurrency) -> None:
    """Move time past the expiry of every permit that is held now."""
    await kit.advance(cap.reclaim_after * 1.01 + timedelta(seconds=1))
    await kit.advance(cap.admit_within)


class Permits:
    """Counts the permits of one scenario, by holding cases in the capped step."""

    def __init__(self, lab: Lab, kit: Harness, clean: Baseline) -> None:
        assert lab.adapter.concurrency is not None
        self.cap = cap = lab.adapter.concurrency
        self.longest_hold = (cap.admit_within + clean.length) * _PERIODS_HELD + _SETTING_UP
        self._lab, self._kit = lab, kit
        self._arrival = arrival(clean.trace, cap.step)
        first = (use.start_order for use in clean.uses if use.name == step_name(cap.step))
        reached = next(first, 0)
        self._follows_review = any(decision.order < reached for decision in clean.trace.decisions)

    def hold(self) -> Stub:
        """Keep each case that gets a permit in the capped step."""
        return self._lab.hold(self._kit, self.cap.step, self.longest_hold)

    async def admit(self, runs: Sequence[CaseHandle]) -> None:
        """Give cases of one cap the time to get in. None passes once no more of them can."""
        for wait in (self.cap.admit_within, self._arrival):
            if await self._is_settled(runs):
                return
            await self._kit.advance(wait)
        await self._is_settled(runs)

    async def _is_settled(self, runs: Sequence[CaseHandle]) -> bool:
        await self._kit.settle()
        while self._follows_review and (
            undecided := [run for run in runs if self._lab.awaits_decision(run)]
        ):
            for run in undecided:
                await self._lab.send_decision(self._kit, run)
            await self._kit.settle()
        calls = [run.calls(self.cap.step) for run in runs if not has_ended(run)]
        inside = sum(any(call.status == "running" for call in own) for own in calls)
        return all(calls) or inside >= (runs[0].case.tenant.max_concurrent or 0)


async def take_every_permit(lab: Lab, kit: Harness, group: Sequence[Tenant]) -> int:
    """Start a full set of cases; if some are blocked, let leases expire and start another.

    Gives the place in the trace's order after which the last set began.
    """
    clean = next(iter(lab.baselines.values()))
    permits = Permits(lab, kit, clean)
    cap = permits.cap
    for is_last in (False, True):
        began = mark(kit)
        hold = permits.hold()
        runs = await fill(kit, group)
        await permits.admit(runs)
        if is_last or sum(has_begun(run, cap.step) for run in runs) == group[0].max_concurrent:
            break
        hold.remove()
        with giving_up_on_polls(kit, cap, clean):
            waiting = await _complete_admitted(lab, kit, permits, runs)
            # They would poll all the way through the leases.
            for run in waiting if cap.admit_within else ():
                await lab.cancel(run)
            await outlast_leases(kit, cap)
            await _complete_admitted(lab, kit, permits, waiting)
    return began


async def _complete_admitted(
    lab: Lab, kit: Harness, permits: Permits, runs: Sequence[CaseHandle]
) -> list[CaseHandle]:
    """Return the cases that are still blocked."""
    waiting = list(runs)
    while admitted := [run for run in waiting if has_begun(run, permits.cap.step)]:
        await lab.complete_all(kit, admitted)
        waiting = [run for run in waiting if run not in admitted]
        await permits.admit(waiting)
    return waiting
