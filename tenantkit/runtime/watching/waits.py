"""Telling that a watched test waits in vain, without touching its clock."""

from __future__ import annotations

import contextlib
import copy
import re
from collections.abc import Iterator
from datetime import UTC, timedelta
from typing import Any

from temporalio.api.failure.v1 import Failure
from temporalio.api.workflow.v1 import PendingActivityInfo

from tenantkit.model.errors import is_crash
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.hangs.explanations import unreached
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.clock import after
from tenantkit.runtime.state.diagnostics import endless_retry, unregistered
from tenantkit.runtime.state.pending import Pending, never_gives_up, time_of
from tenantkit.runtime.state.runs import LiveRun, line_of_step
from tenantkit.runtime.state.timers import users_timers
from tenantkit.runtime.timing.driver import Unreached
from tenantkit.runtime.timing.idle import assess
from tenantkit.sdk.private import UNDECODED_ARGUMENTS, UNREGISTERED_ACTIVITY
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_POLL_SECONDS = 0.5
_SLIPS_IN_A_ROW = 3
_ENDS_IN_A_RAISE = re.compile(r"^ +raise .*[\s^~]*\Z", re.MULTILINE)
_FOR_EVER = timedelta(days=365)


def is_slip(error: BaseException, failure: Failure) -> bool:
    """Whether retries will not help. What code raises itself, as a flaky mock does, may pass."""
    is_meant = _ENDS_IN_A_RAISE.search(failure.stack_trace)
    is_bug = is_crash(getattr(error, "type", None) or "") and not is_meant
    return is_bug or UNDECODED_ARGUMENTS in str(error)


class WatchedWaits:
    """Looks only at waits that have lasted a while, so a test that runs smoothly costs nothing."""

    def __init__(self, scenario: Scenario, *, is_private: bool) -> None:
        self._scenario = scenario
        self._state = scenario.state
        self._is_private = is_private
        self.dead_end: Finding | None = None
        """A wait that only the test's own timeout could end, which explains it if that fails."""
        self._results: dict[asyncio.Task[Any] | None, tuple[LiveRun, float]] = {}

    @contextlib.contextmanager
    def awaiting(self, run: LiveRun) -> Iterator[None]:
        """Lasts while the current task awaits this run's result."""
        task = asyncio.current_task()
        self._results[task] = (run, self._state.stopwatch.read())
        try:
            yield
        finally:
            self._results.pop(task, None)

    async def watch(self) -> None:
        """Run for as long as the test does."""
        state, events, quiet_since, now = self._state, -1, 0.0, 0.0
        while True:
            await state.alarm.pause(_POLL_SECONDS)
            if state.stopwatch.since(now) < _POLL_SECONDS / 2:
                continue
            now, waits = state.stopwatch.read(), self._waits()
            if state.progress.events != events or not waits:
                events, quiet_since = state.progress.events, now
            if any(now - began > 2 * state.limits.grace for _, _, began in waits):
                await self._look_for_endless_retries([m for _, r, _ in waits for m in r.family()])
            if self._is_private and now - quiet_since > 2 * state.limits.grace:
                await self._look_for_a_dead_end(*waits[0][:2], now - quiet_since)

    async def explain_timeout(self, run: LiveRun) -> None:
        """The time-skipping server ends a run that waits forever, by skipping ten years."""
        await self._scenario.poller.refresh(thorough=True)
        start = run.events[0].workflow_execution_started_event_attributes
        timeouts = (start.workflow_run_timeout, start.workflow_execution_timeout)
        left = Pending().read(run.events)
        has_timeout = any(after(time_of(run.events[0]), timeout) for timeout in timeouts)
        if not (has_timeout or left.timers or left.activities or await self._others_at_work()):
            what = f"the result of {run.workflow_id}"
            self._state.alarm.fail(await unreached(self._scenario.context, run, what, Unreached()))

    def next_due(self, within: float) -> float:
        """The seconds until the last timer, of a run or of the test, that is due within as many."""
        now, outlook = self._state.clock.now(), assess(self._scenario.surveyor.snapshot())
        seconds = [(moment - now).total_seconds() for moment, _ in outlook.due]
        seconds += (timer.seconds for timer in users_timers())
        return max((one for one in seconds if one <= within), default=0)

    async def _others_at_work(self, *, deadlines: bool = False) -> list[str]:
        asking = {*self._results, *(request.task for request in self._state.requests)}
        return await self._scenario.driver.others_at_work(asking, deadlines=deadlines)

    def _waits(self) -> list[tuple[str, LiveRun, float]]:
        waits = [(f"the result of {r.workflow_id}", r, at) for r, at in self._results.values()]
        for request in list(self._state.requests):
            run = self._state.runs.newest.get(request.workflow)
            if run and request.kind in ("update", "query") and request.attempt is None:
                waits.append((f"the answer to {request.kind} {request.name}", run, request.began))
        return waits

    async def _look_for_a_dead_end(self, what: str, run: LiveRun, quiet_for: float) -> None:
        scenario, limits, before = self._scenario, self._state.limits, self._state.progress.events
        outlook, certain = await scenario.surveyor.survey(thorough=True)
        has_deadline = bool(await self._others_at_work(deadlines=True))
        if not certain or await self._others_at_work() or self._state.progress.events != before:
            return
        if outlook.unpolled and quiet_for > limits.patience / 2 and not has_deadline:
            scenario.surveyor.report(outlook.unpolled[0])
        elif not (outlook.busy or outlook.due or outlook.blocked or run.latest.closed):
            if not has_deadline:
                self._state.alarm.fail(await unreached(scenario.context, run, what, Unreached()))
            elif self.dead_end is None:
                self.dead_end = await unreached(scenario.context, run, what, Unreached())

    async def _look_for_endless_retries(self, runs: list[LiveRun]) -> None:
        for run in (run for run in dict.fromkeys(runs) if not run.closed):
            for info in (await self._scenario.server.describe(run)).pending_activities:
                if self._never_gives_up(info) and (finding := await self._endless(run, info)):
                    self._state.alarm.fail(finding)

    def _never_gives_up(self, info: PendingActivityInfo) -> bool:
        expires = info.expiration_time.ToDatetime(UTC) if info.expiration_time.seconds else None
        left = expires - self._state.clock.now() if expires else None
        return info.attempt > 1 and never_gives_up(info.maximum_attempts, left, _FOR_EVER)

    async def _endless(self, run: LiveRun, info: PendingActivityInfo) -> Finding | None:
        name, pool = info.activity_type.name, self._scenario.pool
        failure = copy.deepcopy(info.last_failure)
        converter = self._state.converter(run.namespace, run.workflow_id)
        error = await converter.decode_failure(failure)
        place = Place("found", run.workflow_id, run.run_id, None, name)
        queue = next((a.queue for a in run.pending.activities.values() if a.name == name), "")
        if UNREGISTERED_ACTIVITY in str(error):
            steps = {step for w in pool.running() if w.queue == queue for step in w.steps}
            if name in steps or None in steps or pool.queues().is_external(queue):
                return None
            known = pool.registered(workflows=False)
            return unregistered("activity", name, queue, known, place, run)
        most = _SLIPS_IN_A_ROW if is_slip(error, failure) else self._scenario.context.max_attempts
        if info.attempt < most:
            return None
        at = line_of_step(run, name)
        return endless_retry(place, info.attempt - 1, failure.stack_trace, str(error), at)
