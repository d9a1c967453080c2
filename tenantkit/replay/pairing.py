"""Recorded events and issued commands as steps of one form, and the pairing of the two."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from temporalio.api.enums.v1 import ContinueAsNewInitiator, EventType
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.runs import marker_data, step_name
from tenantkit.replay.observe import Issued
from tenantkit.sdk.source_lines import Line

# Each kind of step, with its event's attributes and its command.
_KINDS = (
    ("activity", "activity_task_scheduled", "schedule_activity"),
    ("timer", "timer_started", "start_timer"),
    ("child", "start_child_workflow_execution_initiated", "start_child_workflow_execution"),
    (
        "signal",
        "signal_external_workflow_execution_initiated",
        "signal_external_workflow_execution",
    ),
    ("nexus operation", "nexus_operation_scheduled", "schedule_nexus_operation"),
    ("upsert-memo", "workflow_properties_modified", "modify_workflow_properties"),
    (
        "upsert-search-attributes",
        "upsert_workflow_search_attributes",
        "upsert_workflow_search_attributes",
    ),
    ("complete", "workflow_execution_completed", "complete_workflow_execution"),
    ("fail", "workflow_execution_failed", "fail_workflow_execution"),
    ("end-as-cancelled", "workflow_execution_canceled", "cancel_workflow_execution"),
    (
        "continue-as-new",
        "workflow_execution_continued_as_new",
        "continue_as_new_workflow_execution",
    ),
    ("cancel-timer", "timer_canceled", "cancel_timer"),
    ("cancel-activity", "activity_task_cancel_requested", "request_cancel_activity"),
    ("cancel-child", "", "cancel_child_workflow_execution"),
    (
        "cancel-workflow",
        "request_cancel_external_workflow_execution_initiated",
        "request_cancel_external_workflow_execution",
    ),
    ("update", "workflow_execution_update_completed", "update_response"),
    ("local activity", "marker_recorded", "schedule_local_activity"),
    ("patch", "", "set_patch_marker"),
)
_KIND_OF_EVENT = {f"{event}_event_attributes": kind for kind, event, _ in _KINDS}
_KIND_OF_COMMAND = {command: kind for kind, _, command in _KINDS}
_WITHDRAWS = {
    "cancel_timer": "timer",
    "request_cancel_activity": "activity",
    "cancel_child_workflow_execution": "child",
    "cancel_signal_workflow": "signal",
    "request_cancel_nexus_operation": "nexus operation",
}
ABORTS_TASK = (
    EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT,
)
_AMONG_COMMANDS = (
    EventType.EVENT_TYPE_ACTIVITY_TASK_CANCELED,
    EventType.EVENT_TYPE_NEXUS_OPERATION_CANCELED,
)
ENDINGS = frozenset({"complete", "fail", "end-as-cancelled", "continue-as-new"})
ORDERED = ENDINGS | {
    "activity",
    "timer",
    "child",
    "signal",
    "nexus operation",
    "upsert-memo",
    "upsert-search-attributes",
}
"""The kinds whose every command leaves one event, in the order of the commands."""


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One thing that a workflow asked for."""

    kind: str
    name: str
    key: tuple[str, ...]
    """Equal for a command and the event that it left."""
    body: Any
    """The event's attributes, or the command's."""
    task: int
    event_id: int = 0
    line: Line | None = None

    @property
    def label(self) -> str:
        """Such as `activity pull_credit` or `timer`."""
        return f"{self.kind} {self.name}".rstrip()


def replayable(events: Sequence[HistoryEvent]) -> list[HistoryEvent]:
    """The events up to the last completed workflow task's commands. No code saw the rest."""
    end = len(events)
    while end and not events[end - 1].HasField("workflow_task_completed_event_attributes"):
        end -= 1
    # If a step is cancelled before a worker takes it, the time-skipping server writes its end among
    # the command events.
    for position in range(end or len(events), len(events)):
        if _is_commanded(events[position]):
            end = position + 1
        elif events[position].event_type not in _AMONG_COMMANDS:
            break
    return list(events[: min(end, len(events) - hides_ending(events))])


def broken_task(events: Sequence[HistoryEvent]) -> int | None:
    """The first event that splits a workflow task's start from its end. The SDK panics on one."""
    for before, event in pairwise(events):
        started = before.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED
        completes = event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        if started != completes and not (started and event.event_type in ABORTS_TASK):
            return event.event_id
    return None


def _is_commanded(event: HistoryEvent) -> bool:
    which = event.WhichOneof("attributes")
    if which is None:
        return event.worker_may_ignore
    return hasattr(getattr(event, which), "workflow_task_completed_event_id") or which.startswith(
        ("workflow_execution_update_accepted", "workflow_execution_update_completed")
    )


def hides_ending(events: Sequence[HistoryEvent]) -> bool:
    """Whether a retry or a cron schedule is recorded as a continue-as-new, in place of the ending.

    The time-skipping server does so and names no initiator. The SDK calls that nondeterminism.
    """
    start = events[0].workflow_execution_started_event_attributes
    continued = events[-1].workflow_execution_continued_as_new_event_attributes
    if continued.initiator:
        return continued.initiator != ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
    repeats = start.HasField("retry_policy") or bool(start.cron_schedule)
    return repeats and not events[0].task_id and continued.backoff_start_interval.ByteSize() > 0


def recorded_steps(events: Iterable[HistoryEvent]) -> list[Step]:
    """The steps that the history holds."""
    steps: list[Step] = []
    task = 0
    updates: dict[str, str] = {}
    for event in events:
        which = event.WhichOneof("attributes") or ""
        if which == "workflow_task_started_event_attributes":
            task = event.event_id
        elif which == "workflow_execution_update_accepted_event_attributes":
            updates[getattr(event, which).accepted_request.meta.update_id] = step_name(event)
        elif kind := _KIND_OF_EVENT.get(which):
            body = getattr(event, which)
            if identity := _identify_event(kind, body, updates):
                kind, name, key = identity
                steps.append(Step(kind, name, (kind, *key), body, task, event.event_id))
    return steps


def _identify_event(
    kind: str, body: Any, updates: dict[str, str]
) -> tuple[str, str, tuple[str, ...]] | None:
    match kind:
        case "activity":
            return kind, body.activity_type.name, (body.activity_type.name, body.activity_id)
        case "timer" | "cancel-timer":
            return kind, "", (body.timer_id,)
        case "child":
            return kind, body.workflow_type.name, (body.workflow_type.name, body.workflow_id)
        case "signal":
            return kind, body.signal_name, ()
        case "nexus operation":
            return kind, body.operation, ()
        case "update":
            return kind, updates.get(body.meta.update_id, ""), (body.meta.update_id,)
        case "cancel-workflow" if body.child_workflow_only:
            return "cancel-child", "", ()
        case "upsert-search-attributes":
            # The SDK's core adds this one by itself after a patch.
            if list(body.search_attributes.indexed_fields) == ["TemporalChangeVersion"]:
                return None
        case "local activity":
            return _identify_marker(body)
    return kind, "", ()


def _identify_marker(marker: Any) -> tuple[str, str, tuple[str, ...]] | None:
    data = marker_data(marker, "patch-data" if marker.marker_name == "core_patch" else "data")
    if not isinstance(data, dict):
        return None
    if marker.marker_name == "core_local_activity" and data.get("activity_type"):
        name = str(data["activity_type"])
        return "local activity", name, (name, str(data.get("seq")))
    if marker.marker_name == "core_patch" and "id" in data and not data.get("deprecated"):
        return "patch", str(data["id"]), (str(data["id"]),)
    return None


def current_steps(issued: Iterable[Issued]) -> list[Step]:
    """The steps that the current code requests, except those it cancels in the same task."""
    steps: dict[int, Step] = {}
    begun: dict[tuple[str, int], int] = {}
    for position, one in enumerate(issued):
        which = one.command.WhichOneof("variant") or ""
        body = getattr(one.command, which, None)
        if which in _WITHDRAWS and body is not None:
            number = body.child_workflow_seq if _WITHDRAWS[which] == "child" else body.seq
            first = begun.get((_WITHDRAWS[which], number), -1)
            if first in steps and steps[first].task == one.task:
                del steps[first]
                continue
        kind = _KIND_OF_COMMAND.get(which)
        if kind is None or body is None or (kind == "update" and body.HasField("accepted")):
            continue
        name, key = _identify_command(kind, body)
        steps[position] = Step(kind, name, (kind, *key), body, one.task, line=one.line)
        begun[kind, getattr(body, "seq", 0)] = position
    # Handlers can issue commands after the run method has ended; the ending still comes last.
    return sorted(steps.values(), key=lambda step: (step.task, step.kind in ENDINGS))


def _identify_command(kind: str, body: Any) -> tuple[str, tuple[str, ...]]:
    match kind:
        case "activity":
            return body.activity_type, (body.activity_type, body.activity_id)
        case "local activity":
            return body.activity_type, (body.activity_type, str(body.seq))
        case "timer" | "cancel-timer":
            return "", (str(body.seq),)
        case "child":
            return body.workflow_type, (body.workflow_type, body.workflow_id)
        case "signal":
            return body.signal_name, ()
        case "nexus operation":
            return body.operation, ()
        case "update":
            return "", (body.protocol_instance_id,)
        case "patch":
            return body.patch_id, (body.patch_id,)
    return "", ()


def pair(recorded: Iterable[Step], current: Iterable[Step]) -> dict[Step, Step]:
    """Each recorded step with the command that stands for it now, where there is one."""
    waiting: defaultdict[tuple[str, ...], deque[Step]] = defaultdict(deque)
    for step in current:
        waiting[step.key].append(step)
    return {step: waiting[step.key].popleft() for step in recorded if waiting[step.key]}
