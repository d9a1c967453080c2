"""Whether anything can run, and what falls due next: a pure function of a snapshot."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from tenantkit.model.refs import StepUse
from tenantkit.runtime.state.attempts import AttemptState
from tenantkit.runtime.state.clock import earliest
from tenantkit.runtime.state.pending import FIRST_TASK, PendingActivity, PendingOperation
from tenantkit.runtime.state.queues import TaskKind
from tenantkit.runtime.timing.snapshot import AttemptView, RunView, Snapshot


@dataclass(frozen=True)
class QueuedTask:
    """A task that waits for a worker."""

    run_id: str
    event_id: int
    name: str
    queue: str
    kind: TaskKind


@dataclass
class Outlook:
    """What a snapshot means. Entries name their run by its id, which may be empty."""

    busy: list[tuple[str, str]] = field(default_factory=list)
    """What will move on by itself, in words. With none of it, the scenario is idle."""
    blocked: list[datetime | None] = field(default_factory=list)
    """One entry for each task that is open and cannot move, with when it next does."""
    due: list[tuple[datetime, str]] = field(default_factory=list)
    unpolled: list[QueuedTask] = field(default_factory=list)
    working: int = 0
    """How much of `busy` is the user's activities or their completers, which may never end."""
    held_local: str | None = None
    """A local activity that waits on the harness, and so keeps its workflow task open."""
    waiting_requests: int = 0
    """The client calls that wait on their workflow, or on a stopped worker."""

    @property
    def next_due(self) -> datetime | None:
        """The first moment at which something happens by time alone."""
        return earliest(*(moment for moment, _ in self.due))


def assess(snapshot: Snapshot) -> Outlook:
    """Sort everything that is open into busy, blocked and due."""
    return _Assessment(snapshot).outlook


class _Assessment:
    def __init__(self, snapshot: Snapshot) -> None:
        self.outlook = Outlook()
        self._snapshot = snapshot
        self._held_locals = {
            attempt.run_id: attempt.name
            for attempt in snapshot.attempts
            if attempt.is_local and attempt.state is AttemptState.HELD and not attempt.is_orphan
        }
        self._without_tasks: set[str] = set()
        """The runs that cannot take a message now."""
        for run in snapshot.runs:
            self._run(run)
        waiting = self._requests()
        for attempt in snapshot.attempts:
            self._attempt(attempt, (attempt.run_id, attempt.activity_id) in waiting)
        for name in self._held_locals.values():
            self.outlook.held_local = name
        for run_id in snapshot.activating:
            self._busy(run_id, f"workflow code of run {run_id}")
        if snapshot.queues.changing:
            self._busy("", "workers are restarting")

    def _busy(self, run_id: str, why: str) -> None:
        self.outlook.busy.append((why, run_id))

    def _due(self, run_id: str, moment: datetime | None) -> None:
        if moment is not None:
            self.outlook.due.append((moment, run_id))

    def _blocks(self, run_id: str, timeout: datetime | None, wakes: datetime | None = None) -> None:
        until = earliest(wakes, timeout and timeout - self._snapshot.timeout_margin)
        self.outlook.blocked.append(until)
        self._due(run_id, until)

    def _requests(self) -> set[StepUse | None]:
        """Gives the attempts that only wait for an update."""
        updates = {(run.run_id, u) for run in self._snapshot.runs for u in run.pending.updates}
        callers = set()
        for request in self._snapshot.requests:
            is_stopped = request.workers_down or request.run_id in self._without_tasks
            cannot_start = is_stopped or request.is_overdue
            is_accepted = (request.run_id, request.update_id) in updates
            if is_accepted or (cannot_start and request.kind in ("update", "query")):
                self.outlook.waiting_requests += request.caller is None
                callers.add(request.caller if request.kind == "update" else None)
            else:
                self._busy(request.run_id, f"{request.kind} {request.name} is on its way")
        return callers

    def _attempt(self, attempt: AttemptView, awaits_update: bool) -> None:
        is_running = attempt.state in (AttemptState.STARTED, AttemptState.WORKING)
        is_working = (is_running and not awaits_update) or attempt.has_completer
        if attempt.wakes is not None and attempt.wakes <= self._snapshot.now:
            self._busy("", f"{attempt.name} is resuming")
        elif is_working and (attempt.in_grace or not attempt.is_orphan):
            self._busy("", f"activity {attempt.name} is running")
            self.outlook.working += 1
        elif attempt.is_orphan:
            return
        elif attempt.is_local:
            self._due(attempt.run_id, attempt.wakes)  # It is its workflow task that is open.
        else:
            self._blocks(attempt.run_id, attempt.deadline, attempt.wakes)

    def _run(self, run: RunView) -> None:
        pending, name = run.pending, run.workflow_id
        if not pending.queue:
            self._busy(run.run_id, f"{name} is starting")
            return
        for moment in run.timers:
            self._due(run.run_id, moment)
        if FIRST_TASK in pending.timers:
            self._without_tasks.add(run.run_id)
        for kind in pending.in_transit.values():
            self._busy(run.run_id, f"{name}: {kind}")
        if run.is_cancelling:
            self._busy(run.run_id, f"{name} is cancelling another workflow")
        self._task(run)
        for activity in pending.activities.values():
            self._activity(run, activity)
        for operation in pending.operations.values():
            self._operation(run, operation)
        if pending.task is None and any(
            c.run_id in run.finished for c in pending.children.values()
        ):
            self._busy(run.run_id, f"a child of {name} is reporting back")

    def _task(self, run: RunView) -> None:
        task = run.pending.task
        if task is None:
            return
        blocked = len(self.outlook.blocked)
        if task.worker is None:
            place = QueuedTask(
                run.run_id, task.event_id, run.workflow_type, run.pending.queue, "workflow"
            )
            self._queued(run, place, None)
        elif task.worker in self._snapshot.dead_workers:
            self._blocks(run.run_id, task.deadline)
        elif run.run_id in self._held_locals:
            self._blocks(run.run_id, None)
        else:
            self._busy(run.run_id, f"a workflow task of {run.workflow_id} is running")
        if len(self.outlook.blocked) > blocked:
            self._without_tasks.add(run.run_id)

    def _activity(self, run: RunView, activity: PendingActivity) -> None:
        last, now = run.last_attempts.get(activity.activity_id), self._snapshot.now
        described = run.described.get(activity.event_id)
        if last is not None and last.state is not AttemptState.ENDED:
            return
        if last is not None and last.status == "timed-out" and activity.cancelling:
            self._blocks(run.run_id, None)  # It gets no retry, and the server still has it open.
            return
        retry_at = described.retry_at if described else None
        if last is not None and (described is None or described.attempt <= last.number):
            if described is not None or last.status in ("completed", "cancelled"):
                # What ends during a workflow task is written to the history after it.
                if run.pending.task is None or described is not None:
                    self._busy(run.run_id, f"{activity.name} of {run.workflow_id} is reporting")
                return
            retry_at = (last.ended or now) + (
                last.retry_delay or activity.backoff.after(last.number)
            )
        elif retry_at and last and last.retry_delay and last.ended:
            retry_at = last.ended + last.retry_delay
        expires = earliest(activity.end_by, activity.start_by)
        if last is not None:
            expires = activity.end_by if self._snapshot.expires_retries else None
        if retry_at is not None and retry_at > now:
            self._due(run.run_id, earliest(retry_at, activity.end_by))
        elif (run.namespace, activity.queue) in self._snapshot.queues.saturated:
            self._blocks(run.run_id, expires)
        else:
            place = QueuedTask(
                run.run_id, activity.event_id, activity.name, activity.queue, "activity"
            )
            self._queued(run, place, expires)

    def _operation(self, run: RunView, operation: PendingOperation) -> None:
        what = f"the Nexus operation {operation.name} of {run.workflow_id}"
        described = run.described.get(operation.event_id)
        target = self._snapshot.endpoints.get(operation.endpoint)
        if operation.run_id in run.finished:
            if run.pending.task is None:
                self._busy(run.run_id, f"{what} is reporting")
        elif described and described.retry_at and described.retry_at > self._snapshot.now:
            self._due(run.run_id, earliest(described.retry_at, operation.end_by))
        elif operation.started and not operation.cancelling:
            self._blocks(run.run_id, operation.end_by)
        else:
            self._busy(run.run_id, f"{what} is running")
            if target and self._snapshot.queues.state(*target, "nexus") == "unpolled":
                place = QueuedTask(
                    run.run_id, operation.event_id, operation.name, target[1], "nexus"
                )
                self.outlook.unpolled.append(place)

    def _queued(self, run: RunView, task: QueuedTask, expires: datetime | None) -> None:
        state = self._snapshot.queues.state(run.namespace, task.queue, task.kind)
        if state == "down":
            self._blocks(run.run_id, expires)
            return
        self._busy(run.run_id, f"{task.name} of {run.workflow_id} waits on task queue {task.queue}")
        if state == "unpolled":
            self.outlook.unpolled.append(task)
