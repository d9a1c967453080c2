"""Working out what can run now, what is blocked, and when the next thing falls due."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.model.trace import Message
from tenantkit.runtime.state.diagnostics import unpolled_queue
from tenantkit.runtime.state.pending import Pending, after, earliest, time_of
from tenantkit.runtime.state.recorder import Attempt, Journal, LiveRun
from tenantkit.runtime.timing.history_poller import HistoryPoller
from tenantkit.runtime.workers.pool import WorkerPool

# The server's lock count breaks if a jump crosses the timeout of a task that holds the clock.
# So a jump stops this far short, and the rest passes in real time.
TIMEOUT_MARGIN = timedelta(milliseconds=40)
_LONG_REQUEST_SECONDS = 0.4
_ORPHAN_SECONDS = 2.0
_UNDELIVERED_SECONDS = 1.0


@dataclass
class Picture:
    """The state of a scenario at one moment."""

    busy: list[str] = field(default_factory=list)
    """What will move on by itself, in words."""
    blocked: list[datetime | None] = field(default_factory=list)
    """One entry per task that holds the server's clock but cannot move, with when it next does."""
    due: list[tuple[datetime, LiveRun | None]] = field(default_factory=list)
    unlocked: bool = False
    """Whether some of the busy work holds no lock, so that the server's barrier misses it."""
    held_local: str | None = None
    """A local activity that waits on the harness, and so keeps its workflow task open."""

    def runs_unlocked(self, what: str) -> None:
        """Add work for which the server holds no lock."""
        self.busy.append(what)
        self.unlocked = True

    def blocks(self, run: LiveRun | None, until: datetime | None) -> None:
        """Add a task that holds the clock."""
        self.blocked.append(until)
        if until is not None:
            self.due.append((until, run))


class Surveyor:
    """Joins the server's histories with what the workers in this process are doing."""

    def __init__(self, journal: Journal, pool: WorkerPool, poller: HistoryPoller) -> None:
        self.poller = poller
        self._journal = journal
        self._pool = pool
        self._outstanding = poller.outstanding
        self._orphans = poller.orphans

    def waits_on_harness(self) -> bool:
        """Whether anything may be blocked. If not, the server's own barrier needs no help."""
        attempts = self._journal.live_attempts
        parked = any(attempt.wakes or attempt.unanswered for attempt in list(attempts))
        unlocked = self._journal.requests or self._orphans
        cancels = any(run.cancels_others for run in list(self._journal.open_runs.values()))
        return parked or cancels or self._pool.disturbed or bool(unlocked)

    async def look(self, *, stalled: bool = False) -> Picture:
        """Take a picture. After a stall, also ask the server about tasks that never arrived."""
        await self.poller.refresh(everything=stalled)
        if stalled and self._pool.disturbed and not self._pool.changing:
            for run in list(self._journal.open_runs.values()):
                await self.poller.find_lost(run)
        picture = Picture()
        self._look_at_attempts(picture)
        for run in list(self._journal.open_runs.values()):
            outstanding = self._outstanding.get(run)
            if outstanding is None:
                picture.busy.append(f"{run.workflow_id} is starting")
                continue
            self._look_at_workflow(run, outstanding, picture)
            for scheduled in outstanding.activities.values():
                self._look_at_activity(run, scheduled, picture)
        for began, request, _ in list(self._journal.requests.values()):
            if not self._is_blocked(request, began):
                picture.runs_unlocked(f"{request.kind} {request.name} is on its way")
        picture.busy += [
            f"workflow code of run {run_id}" for run_id in set(self._journal.activations)
        ]
        if self._pool.changing:
            picture.runs_unlocked("workers are restarting")
        return picture

    def _is_blocked(self, request: Message, began: float) -> bool:
        """Whether a request waits on its workflow, rather than being just slow to come back."""
        target = self._journal.newest.get((request.namespace, request.workflow_id))
        quiet_for = time.monotonic() - max(began, target.changed_at if target else 0)
        return request.kind in ("update", "query") and quiet_for > _LONG_REQUEST_SECONDS

    def _look_at_attempts(self, picture: Picture) -> None:
        journal, real_now = self._journal, time.monotonic()
        waiting = {
            attempt
            for began, request, attempt in list(journal.requests.values())
            if request.kind == "update" and self._is_blocked(request, began)
        }
        runs_with_held_locals = set()
        for attempt in list(journal.live_attempts):
            call, run = attempt.call, journal.runs.get(attempt.call.run_id)
            idle = attempt.wakes or attempt.unanswered or attempt in waiting
            if attempt in self._orphans:
                # Its run has closed, so it gets a moment to finish and then counts no longer.
                wakes = attempt.wakes and attempt.wakes()
                woken = wakes is not None and wakes <= journal.now()
                if woken or (not idle and real_now - self._orphans[attempt] < _ORPHAN_SECONDS):
                    picture.runs_unlocked(f"{call.name} of {call.workflow_id} is ending")
            elif attempt.unanswered and not self._still_awaited(attempt, run):
                continue
            elif not idle:
                picture.busy.append(f"{call.kind} {call.name} of {call.workflow_id} is running")
            elif call.kind != "local-activity" or call.run_id not in runs_with_held_locals:
                timeout = attempt.deadline and attempt.deadline - TIMEOUT_MARGIN
                picture.blocks(run, earliest(attempt.wakes and attempt.wakes(), timeout))
                if call.kind == "local-activity":
                    runs_with_held_locals.add(call.run_id)
                    picture.held_local = call.name

    def _still_awaited(self, attempt: Attempt, run: LiveRun | None) -> bool:
        """Close the record of an unanswered attempt once the server is done with it."""
        journal = self._journal
        if attempt.deadline is not None and attempt.deadline <= journal.now():
            journal.end_attempt(attempt, "timed-out", ended=attempt.deadline)
            return False
        # The history at hand may be from before the step was even scheduled.
        if run not in self._outstanding or attempt.call.step_id not in self._outstanding[run].ended:
            return True
        if attempt in self.poller.attempts_of(run, self._outstanding[run].activities.values()):
            return True
        lost = attempt.call.status == "running"
        journal.end_attempt(attempt, "timed-out" if lost else attempt.call.status)
        return False

    def _look_at_workflow(self, run: LiveRun, outstanding: Pending, picture: Picture) -> None:
        picture.due += [(moment, run) for moment in outstanding.timers.values()]
        picture.busy += [f"{run.workflow_id}: {kind}" for kind in outstanding.in_transit.values()]
        self._look_at_cancellations(run, outstanding, picture)
        task = outstanding.task
        if task is None:
            for child in outstanding.children.values():
                if self._journal.runs[child.workflow_execution.run_id].latest.closed:
                    picture.busy.append(f"a child of {run.workflow_id} is reporting back")
            return
        held = any(
            attempt.wakes and attempt.call.kind == "local-activity"
            for attempt in list(self._journal.live_attempts)
            if attempt.call.run_id == run.run_id
        )
        if task.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED:
            self._look_at_queued(run, task, run.workflow_type, outstanding.queue, None, picture)
        elif self._pool.is_dead(task.workflow_task_started_event_attributes.identity):
            picture.blocks(run, time_of(task) + outstanding.task_timeout - TIMEOUT_MARGIN)
        elif not held:
            picture.busy.append(f"a workflow task of {run.workflow_id} is running")
            picture.unlocked |= run.cancels_others  # This task may be the one that does.

    def _look_at_cancellations(self, run: LiveRun, outstanding: Pending, picture: Picture) -> None:
        """The test server delivers one without a lock, and never answers if it finds no run."""
        if time.monotonic() - run.changed_at > _UNDELIVERED_SECONDS:
            return
        for workflow_id in outstanding.cancelling.values():
            picture.busy.append(f"{run.workflow_id} is cancelling {workflow_id}")
            target = self._journal.newest.get((run.namespace, workflow_id))
            picture.unlocked |= target is not None and not target.closed

    def _look_at_activity(self, run: LiveRun, event: HistoryEvent, picture: Picture) -> None:
        scheduled = event.activity_task_scheduled_event_attributes
        name, queue = scheduled.activity_type.name, scheduled.task_queue.name
        last = self._journal.last_attempt.get((run.run_id, scheduled.activity_id))
        if last in self._journal.live_attempts:
            return
        expires = after(time_of(event), scheduled.schedule_to_close_timeout)
        if last is None:
            expires = earliest(expires, after(time_of(event), scheduled.schedule_to_start_timeout))
        elif last.call.status in ("completed", "cancelled", "handed-off"):
            if self._outstanding[run].task is None:
                run.stale = True
                picture.busy.append(f"{name} of {run.workflow_id} is reporting back")
            return
        elif (retry := _next_attempt(last, event)) > self._journal.now():
            picture.due.append((earliest(retry, expires) or retry, run))
            return
        if self._pool.is_saturated(run.namespace, queue):
            picture.blocks(run, expires and expires - TIMEOUT_MARGIN)
        else:
            self._look_at_queued(run, event, name, queue, expires, picture)

    def _look_at_queued(
        self,
        run: LiveRun,
        event: HistoryEvent,
        name: str,
        queue: str,
        expires: datetime | None,
        picture: Picture,
    ) -> None:
        is_workflow = event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED
        state = self._pool.state_of(run.namespace, queue, workflows=is_workflow)
        if state == "down":
            picture.blocks(run, expires and expires - TIMEOUT_MARGIN)
            return
        picture.busy.append(f"{name} of {run.workflow_id} waits on task queue {queue}")
        if state == "unpolled" and not self._pool.stand_in(run.namespace, queue, name, is_workflow):
            self._journal.fail(unpolled_queue(run, event, name, queue, self._pool.polled_queues()))


def _next_attempt(last: Attempt, event: HistoryEvent) -> datetime:
    ended = last.call.ended or last.call.started
    return ended + (last.retry_delay or _backoff(event, last.call.attempt))


def _backoff(event: HistoryEvent, attempt: int) -> timedelta:
    policy = event.activity_task_scheduled_event_attributes.retry_policy
    first = policy.initial_interval.ToTimedelta().total_seconds() or 1.0
    longest = policy.maximum_interval.ToTimedelta().total_seconds() or first * 100
    growth = (policy.backoff_coefficient or 2.0) ** min(attempt - 1, 64)
    return timedelta(seconds=min(first * growth, longest))
