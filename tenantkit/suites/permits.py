"""Filling a cap with cases, to count its permits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from datetime import timedelta

from tenantkit.adapter import Concurrency
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.adapters.calling import answer_or_refusal
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.sdk.definitions import step_name
from tenantkit.suites.lab import Lab

POLLS = 10_000
"""The attempts to allow, since a case may wait for its permit by failing and being retried."""


def cap_groups(lab: Lab) -> list[list[Tenant]]:
    """The tenants by the cap that they share, the most widely shared first."""
    groups: dict[str, list[Tenant]] = {}
    for tenant in lab.tenants:
        if tenant.max_concurrent:
            groups.setdefault(tenant.cap_group or tenant.name, []).append(tenant)
    return sorted(groups.values(), key=len, reverse=True)


async def fill(kit: Harness, group: Sequence[Tenant], over: int = 0) -> list[CaseHandle]:
    """As many cases as the group's cap allows, and some more, spread over its tenants."""
    runs = []
    rejected = kit.adapter.concurrency and kit.adapter.concurrency.rejected
    for tenant in itertools.islice(itertools.cycle(group), (group[0].max_concurrent or 0) + over):
        run = await answer_or_refusal(kit.start(tenant))
        if not isinstance(run, Exception):
            runs.append(run)
        elif not rejected:
            raise run
    return runs


async def outlast_leases(kit: Harness, cap: Concurrency) -> None:
    """Move time past the expiry of every permit that is held now."""
    await kit.advance(cap.reclaim_after * 1.01 + timedelta(seconds=1))
    await kit.advance(cap.admit_within)


async def take_every_permit(lab: Lab, kit: Harness, group: Sequence[Tenant]) -> int:
    """Start a full set of cases; if some are blocked, let leases expire and start another.

    Gives the place in the trace's order after which the last set began.
    """
    cap = lab.adapter.concurrency
    assert cap is not None
    for is_last in (False, True):
        began = kit._scenario.state.progress.tick()
        hold = kit.stub(cap.step).holds()
        runs = await fill(kit, group)
        await _reach(lab, kit, runs, cap)
        if is_last or sum(bool(run.calls(cap.step)) for run in runs) == group[0].max_concurrent:
            break
        hold.remove()
        waiting = await _complete_admitted(lab, kit, runs, cap)
        await outlast_leases(kit, cap)
        await _complete_admitted(lab, kit, waiting, cap)
    return began


async def _reach(lab: Lab, kit: Harness, runs: Sequence[CaseHandle], cap: Concurrency) -> None:
    """Give the cases the time that a clean one takes to get to the capped step."""
    await kit.advance(cap.admit_within)
    if not all(run.calls(cap.step) for run in runs):
        clean = next(iter(lab.baselines.values())).trace
        arrivals = (c.started for c in clean.calls if c.name == step_name(cap.step))
        await kit.advance(next(arrivals, clean.cases[0].started) - clean.cases[0].started)


async def _complete_admitted(
    lab: Lab, kit: Harness, runs: Sequence[CaseHandle], cap: Concurrency
) -> list[CaseHandle]:
    """Return the cases that are still blocked."""
    waiting = list(runs)
    while admitted := [run for run in waiting if run.calls(cap.step)]:
        await lab.complete_all(kit, admitted)
        await kit.advance(cap.admit_within)
        waiting = [run for run in waiting if run not in admitted]
    return waiting
