"""Reading from a history what an open run still waits for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.runs import attributes_of, kind_of
from tenantkit.runtime.state.clock import after, earliest

FIRST_TASK = "first task"
"""The timer of a run whose start is delayed."""
RUN_TIMEOUT = "run timeout"

_ENDS = ("Completed", "Failed", "TimedOut", "Canceled", "Terminated")
_ENDS_TASK = {f"WorkflowTask{end}" for end in _ENDS}
_ENDS_ACTIVITY = {f"ActivityTask{end}" for end in _ENDS}
_ENDS_CHILD = {f"ChildWorkflowExecution{end}" for end in _ENDS}
_ENDS_OPERATION = {f"NexusOperation{end}" for end in _ENDS}
_SENDS = {"StartChildWorkflowExecutionInitiated", "SignalExternalWorkflowExecutionInitiated"}
_DELIVERS = {
    "ChildWorkflowExecutionStarted",
    "StartChildWorkflowExecutionFailed",
    "ExternalWorkflowExecutionSignaled",
    "SignalExternalWorkflowExecutionFailed",
    "ExternalWorkflowExecutionCancelRequested",
    "RequestCancelExternalWorkflowExecutionFailed",
}


@dataclass(frozen=True, kw_only=True)
class PendingTask:
    """A workflow task that is scheduled or started."""

    event_id: int
    worker: str | None = None
    """The identity of the worker that started it."""
    deadline: datetime | None = None


@dataclass(frozen=True)
class Backoff:
    """The pauses of a retry policy, in seconds. Zero stands for Temporal's default."""

    first: float = 0
    growth: float = 0
    longest: float = 0

    @staticmethod
    def of(policy: Any) -> Backoff:
        """From a retry policy's protobuf."""
        first, longest = policy.initial_interval, policy.maximum_interval
        seconds = (first.ToTimedelta().total_seconds(), longest.ToTimedelta().total_seconds())
        return Backoff(seconds[0], policy.backoff_coefficient, seconds[1])

    def after(self, attempt: int) -> timedelta:
        """The pause that follows an attempt."""
        first = self.first or 1.0
        pause = first * (self.growth or 2.0) ** min(attempt - 1, 64)
        return timedelta(seconds=min(pause, self.longest or first * 100))

    def seconds_before(self, attempt: int) -> float:
        """The sum of the pauses that lead up to an attempt."""
        growing = [self.after(n).total_seconds() for n in range(1, min(attempt, 66))]
        return sum(growing) + max(attempt - 66, 0) * max(growing, default=0)


@dataclass(frozen=True, kw_only=True)
class PendingActivity:
    """An activity that is scheduled and has not ended."""

    event_id: int
    activity_id: str
    name: str
    queue: str
    start_by: datetime | None = None
    end_by: datetime | None = None
    attempt_timeout: timedelta | None = None
    heartbeat_timeout: timedelta | None = None
    backoff: Backoff = Backoff()
    cancelling: bool = False


@dataclass(frozen=True, kw_only=True)
class PendingOperation:
    """A Nexus operation that is scheduled and has not ended."""

    event_id: int
    endpoint: str
    name: str
    end_by: datetime | None = None
    running_timeout: timedelta | None = None
    started: bool = False
    """Whether its handler has answered that the result comes later."""
    run_id: str = ""
    """The workflow that will give that result, if one does."""
    cancelling: bool = False


@dataclass(frozen=True)
class PendingChild:
    """A child workflow that has started and has not reported back."""

    workflow_id: str
    run_id: str
    workflow_type: str


@dataclass
class Pending:
    """The steps of one history that have a first event and no last."""

    queue: str = ""
    """Empty until the first event is read."""
    task: PendingTask | None = None
    task_timeout: timedelta = timedelta(seconds=10)
    activities: dict[int, PendingActivity] = field(default_factory=dict)
    operations: dict[int, PendingOperation] = field(default_factory=dict)
    children: dict[int, PendingChild] = field(default_factory=dict)
    timers: dict[str, datetime] = field(default_factory=dict)
    updates: set[str] = field(default_factory=set)
    """The ids of the updates that are accepted and not completed."""
    in_transit: dict[int, str] = field(default_factory=dict)
    """Child starts and signals that the server has yet to deliver."""
    cancelling: dict[int, str] = field(default_factory=dict)
    """The ids of the workflows to which it has yet to deliver a cancellation."""
    cancel_requested: bool = False
    next_run_id: str = ""
    next_type: str = ""

    def read(self, events: Iterable[HistoryEvent]) -> Pending:
        """Take in the events that follow those already read."""
        for event in events:
            kind = kind_of(event.event_type)
            attributes = attributes_of(event)
            if kind.startswith("WorkflowTask"):
                self._read_task(kind, event, attributes)
            elif kind.startswith("ActivityTask"):
                self._read_activity(kind, event, attributes)
            elif kind.startswith("NexusOperation"):
                self._read_operation(kind, event, attributes)
            elif kind.startswith("WorkflowExecution"):
                self._read_own(kind, event, attributes)
            elif kind == "TimerStarted":
                length = attributes.start_to_fire_timeout.ToTimedelta()
                self.timers[attributes.timer_id] = time_of(event) + length
            elif kind in ("TimerFired", "TimerCanceled"):
                self.timers.pop(attributes.timer_id, None)
            else:
                self._read_other_runs(kind, event, attributes)
        return self

    def _read_task(self, kind: str, event: HistoryEvent, attributes: Any) -> None:
        self.timers.pop(FIRST_TASK, None)
        if kind == "WorkflowTaskScheduled":
            self.task = PendingTask(event_id=event.event_id)
        elif kind == "WorkflowTaskStarted":
            deadline = time_of(event) + self.task_timeout
            self.task = PendingTask(
                event_id=event.event_id, worker=attributes.identity, deadline=deadline
            )
        elif kind in _ENDS_TASK:
            self.task = None

    def _read_activity(self, kind: str, event: HistoryEvent, attributes: Any) -> None:
        if kind == "ActivityTaskScheduled":
            self.activities[event.event_id] = PendingActivity(
                event_id=event.event_id,
                activity_id=attributes.activity_id,
                name=attributes.activity_type.name,
                queue=attributes.task_queue.name,
                start_by=after(time_of(event), attributes.schedule_to_start_timeout),
                end_by=after(time_of(event), attributes.schedule_to_close_timeout),
                attempt_timeout=attributes.start_to_close_timeout.ToTimedelta(),
                heartbeat_timeout=attributes.heartbeat_timeout.ToTimedelta(),
                backoff=Backoff.of(attributes.retry_policy),
            )
        elif kind in _ENDS_ACTIVITY:
            self.activities.pop(attributes.scheduled_event_id, None)
        elif kind == "ActivityTaskCancelRequested" and (
            known := self.activities.get(attributes.scheduled_event_id)
        ):
            self.activities[known.event_id] = replace(known, cancelling=True)

    def _read_operation(self, kind: str, event: HistoryEvent, attributes: Any) -> None:
        if kind == "NexusOperationScheduled":
            running = getattr(attributes, "start_to_close_timeout", None)  # Newer SDKs only.
            self.operations[event.event_id] = PendingOperation(
                event_id=event.event_id,
                endpoint=attributes.endpoint,
                name=attributes.operation,
                end_by=after(time_of(event), attributes.schedule_to_close_timeout),
                running_timeout=running and running.ToTimedelta(),
            )
            return
        known = self.operations.pop(attributes.scheduled_event_id, None)
        if known is None or kind in _ENDS_OPERATION:
            return
        if kind == "NexusOperationStarted":
            run_id = next(filter(None, (link.workflow_event.run_id for link in event.links)), "")
            end_by = earliest(known.end_by, after(time_of(event), known.running_timeout))
            known = replace(known, started=True, run_id=run_id, end_by=end_by)
        else:
            known = replace(known, cancelling=kind == "NexusOperationCancelRequested")
        self.operations[known.event_id] = known

    def _read_own(self, kind: str, event: HistoryEvent, attributes: Any) -> None:
        if kind == "WorkflowExecutionStarted":
            self.queue = attributes.task_queue.name
            self.task_timeout = attributes.workflow_task_timeout.ToTimedelta() or self.task_timeout
            begins = after(time_of(event), attributes.first_workflow_task_backoff)
            expires = earliest(
                after(begins or time_of(event), attributes.workflow_run_timeout),
                after(begins or time_of(event), attributes.workflow_execution_timeout),
            )
            named = {FIRST_TASK: begins, RUN_TIMEOUT: expires}
            self.timers |= {name: moment for name, moment in named.items() if moment}
        elif kind == "WorkflowExecutionUpdateAccepted":
            self.updates.add(attributes.accepted_request.meta.update_id)
        elif kind == "WorkflowExecutionUpdateCompleted":
            self.updates.discard(attributes.meta.update_id)
        elif kind == "WorkflowExecutionCancelRequested":
            self.cancel_requested = True
        else:
            self.next_run_id = getattr(attributes, "new_execution_run_id", "")
            if kind == "WorkflowExecutionContinuedAsNew":
                self.next_type = attributes.workflow_type.name

    def _read_other_runs(self, kind: str, event: HistoryEvent, attributes: Any) -> None:
        if kind in _SENDS:
            self.in_transit[event.event_id] = kind
        elif kind == "RequestCancelExternalWorkflowExecutionInitiated":
            self.cancelling[event.event_id] = attributes.workflow_execution.workflow_id
        elif kind in _DELIVERS:
            self.cancelling.pop(attributes.initiated_event_id, None)
            self.in_transit.pop(attributes.initiated_event_id, None)
            if kind == "ChildWorkflowExecutionStarted":
                child = attributes.workflow_execution
                self.children[attributes.initiated_event_id] = PendingChild(
                    child.workflow_id, child.run_id, attributes.workflow_type.name
                )
        elif kind in _ENDS_CHILD:
            self.children.pop(attributes.initiated_event_id, None)


def never_gives_up(maximum_attempts: int, timeout: timedelta | None, patience: timedelta) -> bool:
    """Whether no count, and no overall timeout that is worth waiting for, ends a step's retries."""
    return not maximum_attempts and (timeout is None or timeout >= patience)


def time_of(event: HistoryEvent) -> datetime:
    """When an event happened."""
    return event.event_time.ToDatetime(UTC)
