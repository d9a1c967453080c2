"""Working out what can run now, what is blocked, and when the next thing falls due."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, PendingActivityState
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    GetWorkflowExecutionHistoryRequest,
)

from tenantkit.histories.runs import status_of
from tenantkit.model.trace import Call
from tenantkit.runtime.diagnosis import failed_task, unpolled_queue
from tenantkit.runtime.fleet import Fleet
from tenantkit.runtime.journal import Attempt, Journal, LiveRun
from tenantkit.runtime.outstanding import Outstanding, after, earliest, read_outstanding, time_of
from tenantkit.runtime.server import RPC_TIMEOUT

# The server's lock count breaks if a jump crosses the timeout of a task that holds the clock.
# So a jump stops this far short, and the rest passes in real time.
TIMEOUT_MARGIN = timedelta(milliseconds=40)
_LONG_REQUEST_SECONDS = 0.4
_ORPHAN_SECONDS = 2.0
_FETCHES_AT_ONCE = 16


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
        """Add work in this process of which the server knows nothing."""
        self.busy.append(what)
        self.unlocked = True

    def blocks(self, run: LiveRun | None, until: datetime | None) -> None:
        """Add a task that holds the clock."""
        self.blocked.append(until)
        if until is not None:
            self.due.append((until, run))


class Surveyor:
    """Joins the server's histories with what the workers in this process are doing."""

    def __init__(self, journal: Journal, fleet: Fleet, suffix: str) -> None:
        self._suffix = suffix
        self._journal = journal
        self._fleet = fleet
        self._outstanding: dict[LiveRun, Outstanding] = {}
        self._fetching = asyncio.Lock()
        self._orphans: dict[Attempt, float] = {}
        self.leaked_locks = 0
        """Locks that the time-skipping server took for tasks and will never give back."""
        self.runs_ended = 0

    async def refresh(self, *, everything: bool = False) -> None:
        """Fetch the histories that may have changed, following children and successors."""
        async with self._fetching:
            for attempt in list(self._journal.live_attempts):
                if attempt.unanswered and attempt.call.run_id in self._journal.runs:
                    self._journal.runs[attempt.call.run_id].stale = True
            fetched: set[LiveRun] = set()
            while batch := [
                run
                for run in list(self._journal.open_runs.values())
                if run not in fetched and (everything or run.stale or self._is_external(run))
            ]:
                fetched.update(batch)
                for first in range(0, len(batch), _FETCHES_AT_ONCE):
                    await asyncio.gather(*map(self._fetch, batch[first : first + _FETCHES_AT_ONCE]))

    def waits_on_harness(self) -> bool:
        """Whether anything may be blocked. If not, the server's own barrier needs no help."""
        attempts = self._journal.live_attempts
        parked = any(attempt.wakes or attempt.unanswered for attempt in list(attempts))
        return parked or self._fleet.disturbed or bool(self._journal.requests or self._orphans)

    async def look(self, *, stalled: bool = False) -> Picture:
        """Take a picture. After a stall, also ask the server about tasks that never arrived."""
        await self.refresh(everything=stalled)
        if stalled and self._fleet.disturbed and not self._fleet.changing:
            for run in list(self._journal.open_runs.values()):
                await self._find_lost(run, self._outstanding.get(run, Outstanding()))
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
            if (
                request.kind not in ("update", "query")
                or time.monotonic() - began < _LONG_REQUEST_SECONDS
            ):
                picture.runs_unlocked(f"{request.kind} {request.name} is on its way")
        picture.busy += [
            f"workflow code of run {run_id}" for run_id in set(self._journal.activations)
        ]
        if self._fleet.changing:
            picture.runs_unlocked("workers are restarting")
        return picture

    def _is_external(self, run: LiveRun) -> bool:
        outstanding = self._outstanding.get(run)
        return outstanding is not None and self._fleet.is_external(outstanding.queue)

    async def _fetch(self, run: LiveRun) -> None:
        run.stale = False
        request = GetWorkflowExecutionHistoryRequest(
            namespace=run.namespace, execution=_execution(run)
        )
        service = self._fleet.clients[run.namespace].workflow_service
        events: list[HistoryEvent] = []
        while True:
            page = await service.get_workflow_execution_history(
                request, retry=True, timeout=RPC_TIMEOUT
            )
            events += page.history.events
            request.next_page_token = page.next_page_token
            if not page.next_page_token:
                break
        if len(events) != len(run.events):
            run.events = _with_plain_queues(events, self._suffix)
            self._outstanding[run] = read_outstanding(events)
            await self._absorb(run, self._outstanding[run])
        if run in self._outstanding and self._outstanding[run].task is not None:
            run.stale = True  # A task's completion is recorded after its code has run.

    async def _absorb(self, run: LiveRun, outstanding: Outstanding) -> None:
        journal = self._journal
        if self._fleet.is_external(outstanding.queue):
            journal.tick()
        for event in outstanding.failed_tasks:
            converter = self._fleet.clients[run.namespace].data_converter
            if finding := await failed_task(run, event, converter, journal.faults):
                journal.fail(finding)
        for child in outstanding.children.values():
            started = child.workflow_execution
            journal.see_run(
                run.namespace,
                started.workflow_id,
                started.run_id,
                child.workflow_type.name,
                parent_run_id=run.run_id,
            )
        if outstanding.next_run_id:
            journal.see_run(
                run.namespace,
                run.workflow_id,
                outstanding.next_run_id,
                outstanding.next_type or run.workflow_type,
                previous_run_id=run.run_id,
            )
        if status_of(run.history()) != "running":
            run.closed = True
            self.runs_ended += not outstanding.next_run_id
            del journal.open_runs[run.run_id]
            for attempt in self._attempts_of(run, outstanding.activities.values()):
                self._orphans[attempt] = time.monotonic()
                self.leaked_locks += 1

    def _attempts_of(self, run: LiveRun, scheduled: Iterable[HistoryEvent]) -> list[Attempt]:
        ids = (event.activity_task_scheduled_event_attributes.activity_id for event in scheduled)
        attempts = (self._journal.last_attempt.get((run.run_id, step_id)) for step_id in ids)
        return [a for a in attempts if a is not None and a in self._journal.live_attempts]

    def _look_at_attempts(self, picture: Picture) -> None:
        journal, real_now = self._journal, time.monotonic()
        waiting = {
            attempt
            for began, request, attempt in list(journal.requests.values())
            if request.kind == "update" and real_now - began > _LONG_REQUEST_SECONDS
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
            elif call.run_id not in runs_with_held_locals:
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
        if run is None or run not in self._outstanding:
            return True
        if attempt in self._attempts_of(run, self._outstanding[run].activities.values()):
            return True
        lost = attempt.call.status == "running"
        journal.end_attempt(attempt, "timed-out" if lost else attempt.call.status)
        return False

    def _look_at_workflow(self, run: LiveRun, outstanding: Outstanding, picture: Picture) -> None:
        picture.due += [(moment, run) for moment in outstanding.timers.values()]
        picture.busy += [f"{run.workflow_id}: {kind}" for kind in outstanding.in_transit.values()]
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
        elif self._fleet.is_dead(task.workflow_task_started_event_attributes.identity):
            picture.blocks(run, time_of(task) + outstanding.task_timeout - TIMEOUT_MARGIN)
        elif not held:
            picture.busy.append(f"a workflow task of {run.workflow_id} is running")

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
        if self._fleet.is_saturated(run.namespace, queue):
            picture.blocks(run, expires and expires - TIMEOUT_MARGIN)
        else:
            self._look_at_queued(run, event, name, queue, expires, picture)

    async def _find_lost(self, run: LiveRun, outstanding: Outstanding) -> None:
        """Find the tasks that a dying worker never got, or whose report died with it."""
        journal = self._journal
        unaccounted = {
            scheduled.activity_id: scheduled
            for event in outstanding.activities.values()
            for scheduled in [event.activity_task_scheduled_event_attributes]
            if journal.last_attempt.get((run.run_id, scheduled.activity_id))
            not in journal.live_attempts
        }
        if not unaccounted:
            return
        service = self._fleet.clients[run.namespace].workflow_service
        request = DescribeWorkflowExecutionRequest(
            namespace=run.namespace, execution=_execution(run)
        )
        description = await service.describe_workflow_execution(request, timeout=RPC_TIMEOUT)
        for pending in description.pending_activities:
            scheduled = unaccounted.get(pending.activity_id)
            is_started = pending.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            if not (scheduled and is_started and self._fleet.is_dead(pending.last_worker_identity)):
                continue
            started = pending.last_started_time.ToDatetime(UTC)
            attempt = journal.last_attempt.get((run.run_id, pending.activity_id))
            if attempt is None or attempt.call.attempt < pending.attempt:
                call = Call(
                    name=scheduled.activity_type.name,
                    tenant=run.tenant,
                    namespace=run.namespace,
                    workflow_id=run.workflow_id,
                    run_id=run.run_id,
                    step_id=pending.activity_id,
                    task_queue=scheduled.task_queue.name,
                    attempt=pending.attempt,
                    started=started,
                    start_order=journal.tick(),
                    ran=False,
                )
                deadline = earliest(
                    after(started, scheduled.start_to_close_timeout),
                    after(started, scheduled.heartbeat_timeout),
                )
                attempt = Attempt(call=call, worker=pending.last_worker_identity, deadline=deadline)
                journal.begin_attempt(attempt)
            if attempt.call.status != "timed-out" and self._fleet.is_dead(attempt.worker):
                attempt.call = replace(attempt.call, status="running", ended=None, end_order=None)
                attempt.unanswered = True
                journal.live_attempts[attempt] = None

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
        state = self._fleet.state_of(run.namespace, queue, workflows=is_workflow)
        if state == "down":
            picture.blocks(run, expires and expires - TIMEOUT_MARGIN)
            return
        picture.busy.append(f"{name} of {run.workflow_id} waits on task queue {queue}")
        if state == "unpolled" and not self._fleet.stand_in(
            run.namespace, queue, name, is_workflow
        ):
            self._journal.fail(unpolled_queue(run, event, name, queue, self._fleet.polled_queues()))


def _execution(run: LiveRun) -> WorkflowExecution:
    return WorkflowExecution(workflow_id=run.workflow_id, run_id=run.run_id)


def _next_attempt(last: Attempt, event: HistoryEvent) -> datetime:
    ended = last.call.ended or last.call.started
    return ended + (last.retry_delay or _backoff(event, last.call.attempt))


def _backoff(event: HistoryEvent, attempt: int) -> timedelta:
    policy = event.activity_task_scheduled_event_attributes.retry_policy
    first = policy.initial_interval.ToTimedelta().total_seconds() or 1.0
    longest = policy.maximum_interval.ToTimedelta().total_seconds() or first * 100
    growth = (policy.backoff_coefficient or 2.0) ** min(attempt - 1, 64)
    return timedelta(seconds=min(first * growth, longest))


def _with_plain_queues(events: list[HistoryEvent], suffix: str) -> list[HistoryEvent]:
    """Drop what made the queues this scenario's own, so that checks see the platform's names."""
    for event in events if suffix else ():
        queue = getattr(
            getattr(event, event.WhichOneof("attributes") or "version"), "task_queue", None
        )
        if queue is not None and queue.name:
            queue.name = queue.name.removesuffix(suffix)
            queue.normal_name = queue.normal_name.removesuffix(suffix)
    return events
