"""Workaround: the server rejects a task that cancels a timer or activity that has just finished.

It then never gives the run another task. So an activity's report waits for a task that cancels it,
and a task that comes too late is failed, as a real one may be: its retry sees the end.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from google.protobuf.empty_pb2 import Empty
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.testservice.v1 import SleepUntilRequest
from temporalio.service import RPCError
from temporalio.workflow import ActivityCancellationType

from tenantkit.runtime.servers.base import Server, TaskCheck
from tenantkit.runtime.state.attempts import Attempt, AttemptState
from tenantkit.runtime.state.pending import Pending
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import Activation, Completion, variants
from tenantkit.unpatched import asyncio, time

_FAR_OFF = timedelta(seconds=1)
# What a task's completion is given to reach the server, on top of two measured round trips.
_TIME_TO_ARRIVE = timedelta(milliseconds=50)


@dataclass
class _Cancellable:
    """What one run has open, and what its current task cancels."""

    open_timers: dict[int, datetime] = field(default_factory=dict)
    open_activities: dict[int, str] = field(default_factory=dict)
    task: int = 0
    timers: dict[str, datetime] = field(default_factory=dict)
    activities: set[str] = field(default_factory=set)


class LateCancellations:
    """Follows the cancellations of a scenario's runs."""

    def __init__(self, server: Server, state: ScenarioState) -> None:
        self._server = server
        self._state = state
        self._runs: dict[LiveRun, _Cancellable] = {}
        self._cancelled: set[tuple[str, str]] = set()

    def note(self, run: LiveRun, activation: Activation, completion: Completion) -> None:
        """Follow an activation's commands, in replay too."""
        seen = self._runs.setdefault(run, _Cancellable())
        if activation.is_replaying or activation.history_length != seen.task:
            seen.task, seen.timers, seen.activities = activation.history_length, {}, set()
        now = activation.timestamp.ToDatetime(UTC)
        for kind, step in variants(completion.successful.commands):
            if kind == "start_timer":
                seen.open_timers[step.seq] = now + step.start_to_fire_timeout.ToTimedelta()
            elif kind == "cancel_timer" and step.seq in seen.open_timers:
                seen.timers[str(step.seq)] = seen.open_timers.pop(step.seq)
            elif kind == "schedule_activity":
                if step.cancellation_type != ActivityCancellationType.ABANDON:
                    seen.open_activities[step.seq] = step.activity_id
            elif kind == "request_cancel_activity" and step.seq in seen.open_activities:
                seen.activities.add(seen.open_activities.pop(step.seq))

    def check(self, run: LiveRun) -> TaskCheck | None:
        """Whether the server will take the run's current task, if there is any doubt."""
        seen, soon = self._runs[run], self._state.clock.now() + _FAR_OFF
        timers = [timer for timer, soonest in seen.timers.items() if soonest < soon]
        if not (timers or seen.activities):
            return None
        self._cancelled |= {(run.run_id, activity_id) for activity_id in seen.activities}
        return self._is_in_time(run, timers, set(seen.activities))

    async def let_pass(self, attempt: Attempt) -> None:
        """Hold an activity's report until the server has the task that cancels it, if one does."""
        if attempt.call.use in self._cancelled:
            with contextlib.suppress(RPCError):
                run = self._state.runs.by_id[attempt.call.run_id]
                await self._server.task_recorded(run, self._state.limits.clean_up)

    async def _is_in_time(self, run: LiveRun, timers: Collection[str], cancelled: set[str]) -> bool:
        """The history shows what the task knew: what ends during a task is written after it."""
        began = time.perf_counter()
        known = Pending().read((await self._server.handle(run).fetch_history()).events)
        cancelled &= {activity.activity_id for activity in known.activities.values()}
        service = self._server.clients[run.namespace].test_service
        now = (await service.get_current_time(Empty())).time.ToDatetime(UTC)
        arrival = now + _TIME_TO_ARRIVE + 2 * timedelta(seconds=time.perf_counter() - began)
        ends = [due for name, due in known.timers.items() if name in timers]
        last = (self._state.attempts.last(run.run_id, step) for step in cancelled)
        attempts = [attempt for attempt in last if attempt is not None]
        ends += [a.deadline for a in attempts if a.deadline and a.state is not AttemptState.ENDED]
        if too_soon := [end for end in ends if end < arrival]:
            request = SleepUntilRequest()
            request.timestamp.FromDatetime(max(too_soon) + timedelta(milliseconds=5))
            await service.sleep_until(request)
            return False
        return not cancelled or cancelled <= await self._awaited(run, attempts)

    async def _awaited(self, run: LiveRun, attempts: Collection[Attempt]) -> set[str]:
        """The ids of the activities that the server awaits, once it has these attempts' reports."""
        while True:
            reported = {
                (attempt.call.step_id, attempt.call.attempt)
                for attempt in attempts
                if attempt.call.status in ("completed", "failed", "cancelled")
                and attempt.worker not in self._state.dead_workers
            }
            pending = (await self._server.describe(run)).pending_activities
            if not any(
                step.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
                and (step.activity_id, step.attempt) in reported
                for step in pending
            ):
                return {step.activity_id for step in pending}
            await asyncio.sleep(0.002)
