"""Keeping a cancellation from crossing the end of what it cancels, on the time-skipping server.

That server refuses a workflow task that cancels a timer or an activity which ended while the
task ran, and never gives the run another. So an activity's report waits for a task that cancels
it, and a task that comes too late is failed, as a real one may be: its retry sees the end.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf.empty_pb2 import Empty
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.testservice.v1 import SleepUntilRequest
from temporalio.service import RPCError
from temporalio.workflow import ActivityCancellationType

from tenantkit.runtime.state.pending import read_pending
from tenantkit.runtime.state.recorder import Attempt, LiveRun
from tenantkit.runtime.workers.context import ScenarioContext

# Well under the SDK's two seconds, after which it declares a workflow deadlocked.
_LONGEST_CHECK_SECONDS = 1.0
_LONGEST_HOLD_SECONDS = 2.0
_FAR_OFF = timedelta(seconds=1)
# What a task's completion is given to reach the server, on an idle machine.
_TIME_TO_ARRIVE = timedelta(milliseconds=50)


class Cancellations:
    """What one instance of a workflow cancels in its current task."""

    def __init__(self, context: ScenarioContext, loop: asyncio.AbstractEventLoop) -> None:
        self._context = context
        self._loop = loop
        self._task = 0
        self._soonest: dict[int, datetime] = {}
        self._activity_ids: dict[int, str] = {}
        self._timers: dict[str, datetime] = {}
        self._activities: set[str] = set()

    def note(self, activation: Any, completion: Any) -> None:
        """Follow an activation's commands, in replay too."""
        if activation.is_replaying or activation.history_length != self._task:
            self._task, self._timers, self._activities = activation.history_length, {}, set()
        now = activation.timestamp.ToDatetime(UTC)
        for command in completion.successful.commands:
            variant = command.WhichOneof("variant")
            step = getattr(command, variant)
            if variant == "start_timer":
                self._soonest[step.seq] = now + step.start_to_fire_timeout.ToTimedelta()
            elif variant == "cancel_timer" and step.seq in self._soonest:
                self._timers[str(step.seq)] = self._soonest.pop(step.seq)
            elif variant == "schedule_activity":
                if step.cancellation_type != ActivityCancellationType.ABANDON:
                    self._activity_ids[step.seq] = step.activity_id
            elif variant == "request_cancel_activity" and step.seq in self._activity_ids:
                self._activities.add(self._activity_ids.pop(step.seq))

    def come_too_late(self, run: LiveRun) -> bool:
        """Whether the server would refuse the task. Called on the workflow's thread."""
        soon = self._context.journal.now() + _FAR_OFF
        timers = [timer for timer, soonest in self._timers.items() if soonest < soon]
        if not self._context.server.skips_time or not (timers or self._activities):
            return False
        run.cancelled_steps |= self._activities
        asking = _needs_retry(self._context, run, timers, set(self._activities))
        answer = asyncio.run_coroutine_threadsafe(asking, self._loop)
        try:
            return answer.result(_LONGEST_CHECK_SECONDS)
        except (TimeoutError, RPCError):
            answer.cancel()
            return False


async def let_cancellation_pass(
    context: ScenarioContext, run: LiveRun | None, activity_id: str
) -> None:
    """Hold an activity's report until the server has the task that cancels it, if one does."""
    if run is not None and activity_id in run.cancelled_steps:
        with contextlib.suppress(RPCError):
            await task_recorded(context, run, _LONGEST_HOLD_SECONDS)


async def task_recorded(context: ScenarioContext, run: LiveRun, seconds: float) -> None:
    """Wait, this long at most, until the server has the end of the run's newest workflow task."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if len((await context.handle(run).fetch_history()).events) > run.tasks[-1]:
            return
        await asyncio.sleep(0.002)


async def _needs_retry(
    context: ScenarioContext, run: LiveRun, timers: Collection[str], activities: set[str]
) -> bool:
    """The history shows what the task knew: what ends during a task is written after it."""
    began = time.monotonic()
    known = read_pending((await context.handle(run).fetch_history()).events)
    activities &= {
        event.activity_task_scheduled_event_attributes.activity_id
        for event in known.activities.values()
    }
    service = context.pool.clients[run.namespace].test_service
    now = (await service.get_current_time(Empty())).time.ToDatetime(UTC)
    arrival = now + _TIME_TO_ARRIVE + 2 * timedelta(seconds=time.monotonic() - began)
    ends = [due for name, due in known.timers.items() if name in timers]
    last = (context.journal.last_attempt.get((run.run_id, step)) for step in activities)
    attempts = [attempt for attempt in last if attempt is not None]
    ends += [a.deadline for a in attempts if a.deadline and a in context.journal.live_attempts]
    if too_soon := [end for end in ends if end < arrival]:
        request = SleepUntilRequest()
        request.timestamp.FromDatetime(max(too_soon) + timedelta(milliseconds=5))
        await service.sleep_until(request)
        return True
    return bool(activities) and not activities <= await _awaited(context, run, attempts)


async def _awaited(
    context: ScenarioContext, run: LiveRun, attempts: Collection[Attempt]
) -> set[str]:
    """The ids of the activities that the server awaits, once it has these attempts' reports."""
    reported = {
        (attempt.call.step_id, attempt.call.attempt)
        for attempt in attempts
        if attempt.call.status in ("completed", "failed", "cancelled")
        and not context.pool.is_dead(attempt.worker)
    }
    while True:
        pending = (await context.handle(run).describe()).raw_description.pending_activities
        if not any(
            step.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
            and (step.activity_id, step.attempt) in reported
            for step in pending
        ):
            return {step.activity_id for step in pending}
        await asyncio.sleep(0.002)
