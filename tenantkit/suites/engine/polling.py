"""Telling that cases which poll for a permit will never get one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from datetime import timedelta

from tenantkit.adapter import StepRef, as_step
from tenantkit.checks.concurrency.part import Concurrency
from tenantkit.checks.steps import is_step
from tenantkit.model.tenant import Tenant, cap_of
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.controls.cases import StartedCase, first_run_id, started_cases
from tenantkit.runtime.controls.records import calls_after, count_decisions, count_fired_faults
from tenantkit.runtime.controls.waits import end_scenario, ending_waits, is_ending_waits
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.clean_runs import Baseline

_PERIODS = 4


def has_begun(run: CaseHandle, step: StepRef) -> bool:
    """Whether the case has made an attempt at this step."""
    wanted = as_step(step)
    return any(is_step(call, wanted) for call in run.calls())


def arrival(clean: Trace, step: StepRef) -> timedelta:
    """How long a clean case takes to get to a step."""
    began = clean.cases[0].started
    times = (call.started for call in clean.calls if is_step(call, as_step(step)))
    return max(next(times, began) - began, timedelta(0))


class _Polls:
    """Adds up the time in which cases did nothing but repeat steps, a period at a time."""

    def __init__(self, kit: Harness, period: timedelta) -> None:
        self._kit, self._period = kit, period
        self._steps: set[tuple[str, str, str]] = set()
        self._attempts_read = 0
        self._mark: object = None
        self._asked = kit.now
        self._length = timedelta(0)

    def length(self) -> timedelta:
        kit, now = self._kit, self._kit.now
        calls = calls_after(kit, self._attempts_read)
        self._attempts_read += len(calls)
        self._steps |= {(call.namespace, call.workflow_id, call.name) for call in calls}
        cases = [started.has_ended for started in started_cases(kit)]
        mark = (len(self._steps), cases, count_fired_faults(kit), count_decisions(kit))
        # One long timer is no evidence of polling, so it counts as one period.
        self._length += min(now - self._asked, self._period)
        if mark != self._mark:
            self._mark, self._length = mark, timedelta(0)
        self._asked = now
        return self._length


def giving_up_on_polls(
    kit: Harness, cap: Concurrency, clean: Baseline
) -> contextlib.AbstractContextManager[None]:
    """Within, a case is `stalled` once all have only polled for far longer than a case takes."""
    polls, enough = _Polls(kit, cap.admit_within), 2 * clean.length + _PERIODS * cap.admit_within
    return ending_waits(kit, lambda: polls.length() > enough)


def watching_for_leaks(
    kit: Harness, run: CaseHandle, usual: Sequence[Tenant], clean: Iterable[Baseline]
) -> contextlib.AbstractContextManager[None]:
    """Within, the scenario ends if the case polls on for a permit that no open case has."""
    cap, tenant = kit.adapter.concurrency, run.case.tenant
    may_wait_for_rate = any(
        t.name == tenant.name and t.rate_limit != tenant.rate_limit for t in usual
    )
    is_watched = is_ending_waits(kit)
    if not (cap and cap.admit_within and tenant.max_concurrent) or may_wait_for_rate or is_watched:
        return contextlib.nullcontext()
    group = [s for s in started_cases(kit) if s.run and cap_of(s.case.tenant) == cap_of(tenant)]
    polls = _Polls(kit, cap.admit_within)
    enough = cap.reclaim_after + _PERIODS * cap.admit_within
    lengths = [baseline.length for baseline in clean]
    enough += max(lengths, default=timedelta(0))

    def check() -> bool:
        if polls.length() > enough:
            waits = {started: _wait_of(kit, started, cap.step) for started in group}
            gone = [
                wait for started, wait in waits.items() if started.has_ended and wait is not None
            ]
            holders = [s for s, wait in waits.items() if not s.has_ended and wait is not None]
            # A case may leak its permit short of the step. A clean run then says how long to wait.
            gone += [timedelta(0) for started in group if started.has_ended and lengths]
            if gone and not holders and polls.length() > enough + min(gone):
                end_scenario(kit, _leak(kit, run, cap, group))
                return True
        return False

    return ending_waits(kit, check)


def _wait_of(kit: Harness, started: StartedCase, step: StepRef) -> timedelta | None:
    """How long the case took to get to the step, if it has."""
    family = {member.run_id for member in started.run.family()} if started.run else set()
    calls = (c for c in kit.calls(step) if c.run_id in family and c.start_order > started.order)
    return next((call.started - started.time for call in calls), None)


def _leak(kit: Harness, run: CaseHandle, cap: Concurrency, group: Sequence[StartedCase]) -> Finding:
    tenant = run.case.tenant.name
    endings = sorted({started.status for started in group if started.has_ended})
    has_sweeper = bool(kit.adapter.recovery and kit.adapter.recovery.reconcile)
    # Without a lease, nothing can give back a permit whose release the suite made fail.
    is_excusable = has_sweeper or (count_fired_faults(kit) and not cap.reclaim_after)
    return Finding(
        "concurrency/permit-leak",
        f"{tenant}'s case polls on for a permit, though all that had one have ended "
        f"({', '.join(endings)})",
        severity="inconclusive" if is_excusable else "violation",
        places=(Place("found", run.workflow_id, first_run_id(run), None, "not admitted"),),
        likely="an exit path that does not release the permit, which ConcurrencySuite can name; "
        "for a lease, set `concurrency.reclaim_after` and the adapter's `virtual_clock`",
        tenant=tenant,
    )
