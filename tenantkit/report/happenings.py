"""What is worth drawing of one run: its steps, timers, messages and faults."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from tenantkit.checks.destinations import Flow, subject_of
from tenantkit.coverage.transitions import BEGINNINGS, ENDINGS
from tenantkit.model.durations import format_roughly
from tenantkit.model.fault import CRASHES
from tenantkit.model.history import Event, Run, Value
from tenantkit.model.trace import Call, FaultRecord
from tenantkit.model.withholding import HIDDEN

ENDED_BADLY = ("failed", "terminated", "timed-out")
_VALUE_WIDTH = 400
_VALUES_SHOWN = 6
_ATTEMPTS_SHOWN = 10
_SENDS = "SignalExternalWorkflowExecutionInitiated"
_INSTANTS = {
    "WorkflowExecutionSignaled": ("message", "signal"),
    "WorkflowExecutionUpdateAccepted": ("message", "update"),
    "WorkflowExecutionCancelRequested": ("message", "cancel request"),
    _SENDS: ("message", "sends"),
    "WorkflowTaskFailed": ("trouble", "workflow task failed"),
    "WorkflowTaskTimedOut": ("trouble", "workflow task timed out"),
}


@dataclass(kw_only=True)
class Happening:
    """One thing that a run did or underwent. It has no `ended` while it is still open."""

    kind: str
    label: str
    began: datetime
    ended: datetime | None = None
    namespace: str = ""
    task_queue: str = ""
    region: str = ""
    """Of an outside call. A step's comes from its task queue."""
    subject: str = ""
    """How a finding names it, where the label is shorter."""
    attempts: int = 1
    step_id: str = ""
    failed: bool = False
    completed: bool = False
    stubbed: bool = False
    is_sent: bool = False
    """Whether it is a message that the run sent to another."""
    events: list[int] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)


def happenings_of(run: Run, calls: Sequence[Call]) -> list[Happening]:
    """The run's happenings in the order of their first events. `calls` add each attempt."""
    attempts: dict[str, list[Call]] = {}
    for call in calls:
        attempts.setdefault(call.step_id, []).append(call)
    found: dict[int, Happening] = {}
    for event in run.events:
        if event.begun_by in found and not event.kind.startswith("WorkflowTask"):
            _continue(found[event.begun_by], event)
        elif happening := _begin(run, event):
            found[event.id] = happening
            _add_attempts(happening, attempts.get(event.step_id, ()) if event.step_id else ())
    return list(found.values())


def fault_happening(fault: FaultRecord) -> Happening:
    """An injected fault or crash, with what it hit and what followed."""
    facts = [fault.attempted, fault.recovery and f"then: {fault.recovery}"]
    if fault.last_durable_event is not None:
        facts.append(f"last durable event: {fault.last_durable_event}")
    return Happening(
        kind="crash" if fault.kind in CRASHES else "fault",
        label=f"{fault.kind} {fault.step or ''}".strip(),
        began=fault.time,
        ended=fault.time,
        facts=list(filter(None, facts)),
    )


def outside_happening(flow: Flow) -> Happening:
    """A request, a statement, a file or a connection of one of the run's activities."""
    call = flow.call
    name = call.destination.rstrip(f"/{HIDDEN}").rpartition("/")[2]
    facts = [
        f"to {call.destination} in {flow.region}" if flow.region else f"to {call.destination}",
        f"by attempt {call.attempt} of {call.step}",
        call.error or "",
        "" if call.is_read else "seen and not read",
    ]
    return Happening(
        kind="outside",
        label=call.operation if call.kind == "sql" else f"{call.operation} {name}",
        began=call.time,
        ended=call.time,
        region=flow.region or "",
        subject=subject_of(call),
        failed=call.error is not None,
        facts=list(filter(None, facts)),
        values=list(call.values),
    )


def value_lines(values: Iterable[Value]) -> Iterator[str]:
    """The first few payloads, each cut to a line."""
    for value in list(values)[:_VALUES_SHOWN]:
        text = value.unreadable or json.dumps(value.data, ensure_ascii=False, default=str)
        cut = text if len(text) <= _VALUE_WIDTH else f"{text[:_VALUE_WIDTH]}…"
        if value.size is not None:
            cut = f"{value.size} bytes, hash {value.digest}" + (f", {cut}" if value.data else "")
        yield f"{value.role} {value.key}: {cut}"


def _begin(run: Run, event: Event) -> Happening | None:
    ended: datetime | None = event.time
    if event.kind in BEGINNINGS or event.local:
        kind, label, ended = "step", event.name, ended if event.local else None
    elif event.kind == "TimerStarted":
        kind, label, ended = "timer", f"timer {format_roughly(event.seconds or 0)}", None
    elif event.kind in _INSTANTS:
        kind, verb = _INSTANTS[event.kind]
        label = f"{verb} {event.name}".strip()
    elif event is run.events[0]:
        kind, label = "edge", "start"
    elif event is run.events[-1] and run.status != "running":
        kind, label = "edge", run.status
    else:
        return None
    is_end = kind == "edge" and event is not run.events[0]
    return Happening(
        kind=kind,
        label=label,
        began=event.time,
        ended=ended,
        namespace=event.namespace or run.namespace,
        task_queue=event.task_queue if kind == "step" else "",
        failed=is_end and run.status in ENDED_BADLY,
        is_sent=event.kind == _SENDS,
        completed=event.local and all(value.role != "failure" for value in event.values),
        step_id=event.step_id,
        events=[event.id],
        facts=[f"to {event.workflow_id}"] if event.workflow_id else [],
        values=list(event.values),
    )


def _continue(happening: Happening, event: Event) -> None:
    happening.events.append(event.id)
    happening.values += event.values
    happening.attempts = max(happening.attempts, event.attempt)
    if event.kind in ENDINGS or event.kind.startswith("Timer"):
        happening.ended = event.time
        happening.failed = event.kind.endswith(("Failed", "TimedOut", "Terminated"))
        happening.completed = event.kind.endswith("Completed")
        happening.facts.append(event.kind)


def _add_attempts(happening: Happening, calls: Sequence[Call]) -> None:
    for call in calls:
        happening.attempts = max(happening.attempts, call.attempt)
        happening.stubbed |= call.stubbed
        if call.kind == "local-activity":
            happening.began = min(happening.began, call.started)
    unusual = [call for call in calls if call.status != "completed"][:_ATTEMPTS_SHOWN]
    happening.facts += [
        f"attempt {call.attempt}: {(call.error or call.status)[:_VALUE_WIDTH]}" for call in unusual
    ]
