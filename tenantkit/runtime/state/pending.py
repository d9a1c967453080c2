"""Reading from a history what an open run still waits for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.runs import kind_of

# The test server fills in ten years where a timeout is not set.
_UNSET = timedelta(days=9 * 365)
_ENDS_ACTIVITY = {f"ActivityTask{end}" for end in ("Completed", "Failed", "TimedOut", "Canceled")}
_ENDS_TASK = {f"WorkflowTask{end}" for end in ("Completed", "Failed", "TimedOut")}
_ENDS_CHILD = {
    f"ChildWorkflowExecution{end}"
    for end in ("Completed", "Failed", "Canceled", "TimedOut", "Terminated")
}
_SENDS = {"StartChildWorkflowExecutionInitiated", "SignalExternalWorkflowExecutionInitiated"}
_DELIVERS = {
    "ChildWorkflowExecutionStarted",
    "StartChildWorkflowExecutionFailed",
    "ExternalWorkflowExecutionSignaled",
    "SignalExternalWorkflowExecutionFailed",
    "ExternalWorkflowExecutionCancelRequested",
    "RequestCancelExternalWorkflowExecutionFailed",
}


@dataclass
class Pending:
    """The loose ends of one history."""

    queue: str = ""
    task: HistoryEvent | None = None
    """The last event of a workflow task that is scheduled or started."""
    task_timeout: timedelta = timedelta(seconds=10)
    activities: dict[int, HistoryEvent] = field(default_factory=dict)
    ended: set[str] = field(default_factory=set)
    """The ids of the activities that have ended."""
    timers: dict[str, datetime] = field(default_factory=dict)
    in_transit: dict[int, str] = field(default_factory=dict)
    """Child starts and signals that the server has yet to deliver."""
    cancelling: dict[int, str] = field(default_factory=dict)
    """The ids of the workflows to which it has yet to deliver a cancellation."""
    children: dict[int, Any] = field(default_factory=dict)
    """The started events' attributes of the children that have not reported back."""
    failed_tasks: list[HistoryEvent] = field(default_factory=list)
    next_run_id: str = ""
    next_type: str = ""


def time_of(event: HistoryEvent) -> datetime:
    """When an event happened."""
    return event.event_time.ToDatetime(UTC)


def after(start: datetime, timeout: Duration | timedelta | None) -> datetime | None:
    """When a timeout falls due, if it is set."""
    length = timeout.ToTimedelta() if isinstance(timeout, Duration) else timeout
    return start + length if length and length < _UNSET else None


def earliest(*moments: datetime | None) -> datetime | None:
    """The first of those that are set."""
    return min(filter(None, moments), default=None)


def read_pending(events: Sequence[HistoryEvent]) -> Pending:
    """Pair each step's first event with its last, and keep those that have no last."""
    found = Pending()
    for event in events:
        kind = kind_of(event.event_type)
        attributes = getattr(event, event.WhichOneof("attributes") or "event_time")
        if kind in ("WorkflowTaskScheduled", "WorkflowTaskStarted"):
            found.task = event
            found.timers.pop("first task", None)
        elif kind in _ENDS_TASK:
            found.task = None
            if kind == "WorkflowTaskFailed":
                found.failed_tasks.append(event)
        elif kind == "ActivityTaskScheduled":
            found.activities[event.event_id] = event
        elif kind in _ENDS_ACTIVITY:
            if scheduled := found.activities.pop(attributes.scheduled_event_id, None):
                found.ended.add(scheduled.activity_task_scheduled_event_attributes.activity_id)
        elif kind == "TimerStarted":
            fires = time_of(event) + attributes.start_to_fire_timeout.ToTimedelta()
            found.timers[attributes.timer_id] = fires
        elif kind in ("TimerFired", "TimerCanceled"):
            found.timers.pop(attributes.timer_id, None)
        elif kind in _SENDS:
            found.in_transit[event.event_id] = kind
        elif kind == "RequestCancelExternalWorkflowExecutionInitiated":
            found.cancelling[event.event_id] = attributes.workflow_execution.workflow_id
        elif kind in _DELIVERS:
            found.cancelling.pop(attributes.initiated_event_id, None)
            found.in_transit.pop(attributes.initiated_event_id, None)
            if kind == "ChildWorkflowExecutionStarted":
                found.children[attributes.initiated_event_id] = attributes
        elif kind in _ENDS_CHILD:
            found.children.pop(attributes.initiated_event_id, None)
        elif kind == "WorkflowExecutionStarted":
            _read_start(found, event)
        elif kind.startswith("WorkflowExecution"):
            found.next_run_id = getattr(attributes, "new_execution_run_id", "")
            if kind == "WorkflowExecutionContinuedAsNew":
                found.next_type = attributes.workflow_type.name
    return found


def _read_start(found: Pending, event: HistoryEvent) -> None:
    start = event.workflow_execution_started_event_attributes
    found.queue = start.task_queue.name
    found.task_timeout = start.workflow_task_timeout.ToTimedelta() or found.task_timeout
    begins = after(time_of(event), start.first_workflow_task_backoff)
    expires = earliest(
        after(begins or time_of(event), start.workflow_run_timeout),
        after(begins or time_of(event), start.workflow_execution_timeout),
    )
    named = {"first task": begins, "run timeout": expires}
    found.timers |= {name: moment for name, moment in named.items() if moment}
