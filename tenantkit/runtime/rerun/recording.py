"""What happened to a workflow, its successors and its children, as one list of turns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure

from tenantkit.histories.history import History
from tenantkit.histories.reader import read_histories
from tenantkit.histories.runs import attributes_of, kind_of, marker_data, status_of
from tenantkit.model.errors import UsageError
from tenantkit.model.history import RunStatus
from tenantkit.runtime.state.pending import time_of

TurnKind = Literal[
    "activity", "local", "child", "operation", "signal", "update", "cancellation", "timer"
]
_NEVER = timedelta(days=36500)
_BEGINNINGS = ("scheduled_event_id", "initiated_event_id")
_STEP_EVENTS = ("ActivityTask", "ChildWorkflowExecution", "NexusOperation")


@dataclass(eq=False, kw_only=True)
class Turn:
    """Something that reached a run from outside: a step's end, a message or a timer."""

    kind: TurnKind
    name: str
    run: History
    began: datetime
    time: datetime
    event_id: int = 0
    """That of the event at `time`."""
    id: str = ""
    """That of an activity, a child or an update."""
    queue: str = ""
    args: Sequence[Payload] = ()
    headers: dict[str, Payload] = field(default_factory=dict)
    ending: Literal["", "Completed", "Failed", "TimedOut"] = ""
    """Empty for a step that was cancelled, or still open."""
    result: Sequence[Payload] = ()
    failure: Failure | None = None
    with_first_task: bool = False

    @property
    def is_message(self) -> bool:
        """Whether it is a signal or an update."""
        return self.kind in ("signal", "update")

    @property
    def is_step(self) -> bool:
        """Whether the workflow began it, and awaits its result."""
        return self.kind in ("activity", "local", "child", "operation")

    @property
    def label(self) -> str:
        """The same for turns that differ only in their values."""
        return f"{self.run.workflow_type} {self.kind} {self.name} {self.ending}"


class Recording:
    """The histories of one workflow's family."""

    def __init__(self, histories: Iterable[History]) -> None:
        self.histories = sorted(histories, key=lambda history: time_of(history.events[0]))
        ids = {history.workflow_id for history in self.histories}
        roots = [
            history
            for history in self.histories
            # An export may lack its id, as a workflow with no parent lacks that one's.
            if start_of(history).parent_workflow_execution.workflow_id not in ids - {""}
        ]
        if len({history.workflow_id for history in roots}) != 1:
            raise UsageError("a recording holds one workflow, with its successors and children")
        self.root = roots[0]
        self.last = next((h for h in roots if not _next_run_of(h)), roots[-1])
        self.timers: list[tuple[datetime, datetime]] = []
        """When each timer that never fired was set, and when it was dropped."""
        self.outsiders: set[str] = set()
        """The ids of the other workflows that it signalled or cancelled."""
        sent = Counter(one for history in self.histories for one in _signals_sent(history))
        turns = (turn for history in self.histories for turn in self._read(history, sent))
        self.turns = sorted(turns, key=lambda turn: turn.time)
        self.outsiders -= ids

    @property
    def status(self) -> RunStatus:
        """How the workflow ended."""
        return status_of(self.last)

    @property
    def is_open_ended(self) -> bool:
        """Whether the workflow's own code had not ended it."""
        return self.status not in ("completed", "failed", "cancelled")

    @property
    def path(self) -> list[str]:
        """Equal for recordings that differ only in values, or in how often a loop went round."""
        seen: Counter[tuple[str, str]] = Counter()
        labels = [self.root.workflow_type, *(turn.label for turn in self.turns), self.status]
        for pair in pairwise(labels):
            seen[pair] = min(seen[pair] + 1, 2)
        return [f"{before} > {after} {count}" for (before, after), count in sorted(seen.items())]

    def beside(self, step: Turn) -> list[Turn]:
        """The steps of the same run that were open at the same time as this one."""
        return [
            other
            for other in self.turns
            if other.is_step and other is not step and other.run is step.run
            if other.began < step.time and step.began < other.time
        ]

    def _read(self, history: History, sent: Counter[tuple[str, str]]) -> Iterator[Turn]:
        steps: dict[int, Turn] = {}
        timers: dict[str, datetime] = {}
        now, tasks = time_of(history.events[0]), 0
        for event in history.events:
            # A buffered event keeps the time at which it came, and equal times would lose order.
            now = max(time_of(event), now + timedelta(microseconds=1))
            kind = kind_of(event.event_type)
            body = attributes_of(event)
            common: dict[str, Any] = {"run": history, "began": now, "time": now}
            common["event_id"] = event.event_id
            tasks += kind == "WorkflowTaskStarted"
            if step := _step_begun(kind, body, common):
                steps[event.event_id] = step
                yield step
            elif kind.startswith(_STEP_EVENTS):
                begun_by = next(filter(None, (getattr(body, n, 0) for n in _BEGINNINGS)), 0)
                if begun_by in steps:
                    _end(steps[begun_by], kind, body, now)
                    steps[begun_by].event_id = event.event_id
            elif kind == "WorkflowExecutionSignaled":
                if sent[key := (history.workflow_id, body.signal_name)] > 0:
                    sent[key] -= 1
                    continue
                yield Turn(
                    kind="signal",
                    name=body.signal_name,
                    args=body.input.payloads,
                    headers=dict(body.header.fields),
                    with_first_task=not tasks,
                    **common,
                )
            elif kind == "WorkflowExecutionUpdateAccepted":
                request = body.accepted_request
                yield Turn(
                    kind="update",
                    name=request.input.name,
                    id=request.meta.update_id,
                    args=request.input.args.payloads,
                    headers=dict(request.input.header.fields),
                    with_first_task=tasks == 1,
                    **common,
                )
            elif kind == "WorkflowExecutionCancelRequested":
                if history.workflow_id == self.root.workflow_id:
                    yield Turn(kind="cancellation", name="", **common)
            elif kind == "TimerStarted":
                timers[body.timer_id] = now
            elif kind == "TimerFired":
                common["began"] = timers.pop(body.timer_id)
                yield Turn(kind="timer", name="", **common)
            elif kind == "TimerCanceled":
                self.timers.append((timers.pop(body.timer_id, now), now))
            elif kind.startswith("ExternalWorkflowExecution"):
                self.outsiders.add(body.workflow_execution.workflow_id)
        self.timers += [(began, now + _NEVER) for began in timers.values()]


def read_recording(folder: str | Path) -> Recording:
    """From the histories in a folder."""
    histories = []
    for item in read_histories([folder]):
        if not isinstance(item, History):
            raise UsageError(f"{folder} cannot be disturbed: {item.message}")
        histories.append(item)
    return Recording(histories)


def start_of(history: History) -> Any:
    """The attributes of its first event."""
    return history.events[0].workflow_execution_started_event_attributes


def _next_run_of(history: History) -> str:
    return getattr(attributes_of(history.events[-1]), "new_execution_run_id", "")


def _signals_sent(history: History) -> Iterator[tuple[str, str]]:
    """The workflows' own code sends these again."""
    for event in history.events:
        if kind_of(event.event_type) == "SignalExternalWorkflowExecutionInitiated":
            body = event.signal_external_workflow_execution_initiated_event_attributes
            yield body.workflow_execution.workflow_id, body.signal_name


def _step_begun(kind: str, body: Any, common: dict[str, Any]) -> Turn | None:
    still_open = common | {"time": common["time"] + _NEVER}
    if kind == "ActivityTaskScheduled":
        names = {"name": body.activity_type.name, "id": body.activity_id}
        queue, args = body.task_queue.name, body.input.payloads
        return Turn(kind="activity", queue=queue, args=args, **names, **still_open)
    if kind == "StartChildWorkflowExecutionInitiated":
        names = {"name": body.workflow_type.name, "id": body.workflow_id}
        queue, args = body.task_queue.name, body.input.payloads
        return Turn(kind="child", queue=queue, args=args, **names, **still_open)
    if kind == "NexusOperationScheduled":
        return Turn(kind="operation", name=body.operation, args=[body.input], **still_open)
    if kind == "MarkerRecorded" and body.marker_name == "core_local_activity":
        data, has_failed = marker_data(body, "data") or {}, body.HasField("failure")
        if not data.get("backoff"):
            return Turn(
                kind="local",
                name=data.get("activity_type", ""),
                id=data.get("activity_id", ""),
                ending="Failed" if has_failed else "Completed",
                result=body.details["result"].payloads if "result" in body.details else (),
                failure=body.failure if has_failed else None,
                **common,
            )
    return None


def _end(step: Turn, kind: str, body: Any, now: datetime) -> None:
    if kind.endswith(("Canceled", "CancelRequested", "Terminated")):
        step.time = min(step.time, now)
    elif kind.endswith("Completed") and "CancelRequest" not in kind:
        step.ending, step.time = "Completed", now
        step.result = [body.result] if step.kind == "operation" else body.result.payloads
    elif kind.endswith("Failed") and "CancelRequest" not in kind:
        step.ending, step.time, step.failure = "Failed", now, body.failure
    elif kind.endswith("TimedOut"):
        step.ending, step.time = "TimedOut", now
