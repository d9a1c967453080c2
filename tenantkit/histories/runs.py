"""Turning a raw history into a decoded `Run`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from temporalio.api.enums.v1 import EventType, TaskQueueKind
from temporalio.api.history.v1 import HistoryEvent, MarkerRecordedEventAttributes
from temporalio.converter import WorkflowSerializationContext

from tenantkit.histories.history import History
from tenantkit.histories.payloads import Decoder
from tenantkit.model.history import Event, Role, Run, RunStatus, Value
from tenantkit.sdk.compat import activity_context

_STATUS_AFTER: Mapping[str, RunStatus] = {
    "WorkflowExecutionCompleted": "completed",
    "WorkflowExecutionFailed": "failed",
    "WorkflowExecutionCanceled": "cancelled",
    "WorkflowExecutionTerminated": "terminated",
    "WorkflowExecutionTimedOut": "timed-out",
    "WorkflowExecutionContinuedAsNew": "continued",
}
CLOSING_KINDS = frozenset(_STATUS_AFTER)
_ROLE_OF_FIELD: Mapping[str, Role] = {
    "input": "input",
    "args": "input",
    "result": "result",
    "success": "result",
    "last_completion_result": "result",
}
_COMMON = "temporal.api.common.v1."
_PAYLOAD_MAPS: Mapping[str, tuple[Role, str]] = {
    _COMMON + "Header": ("header", "fields"),
    _COMMON + "Memo": ("memo", "fields"),
    _COMMON + "SearchAttributes": ("search-attribute", "indexed_fields"),
}


def attributes_of(event: HistoryEvent) -> Any:
    """Its attributes. For a kind that this SDK does not know, a message with none of theirs."""
    return getattr(event, event.WhichOneof("attributes") or "event_time")


@cache
def kind_of(event_type: int) -> str:
    """An event type in Pascal case, such as `TimerFired`."""
    if event_type not in EventType.values():
        return f"UnknownEvent{event_type}"
    name = EventType.Name(EventType.ValueType(event_type))
    return name.removeprefix("EVENT_TYPE_").title().replace("_", "")


def status_of(history: History) -> RunStatus:
    """How the run ended, or `running`."""
    return _STATUS_AFTER.get(kind_of(history.events[-1].event_type), "running")


def reset_in(events: Sequence[HistoryEvent]) -> tuple[str, str]:
    """The base and new run ids of the latest reset, or empty strings if there was none."""
    tasks = (event.workflow_task_failed_event_attributes for event in reversed(events))
    return next(((t.base_run_id, t.new_run_id) for t in tasks if t.new_run_id), ("", ""))


def step_name(event: HistoryEvent) -> str:
    """The activity, workflow type, signal, update or marker that the event itself names."""
    which = event.WhichOneof("attributes")
    return str(_name_facts(getattr(event, which)).get("name", "")) if which else ""


def marker_data(marker: MarkerRecordedEventAttributes, key: str) -> Any:
    """One of a marker's own details, which no codec touches. An empty dict if it has none."""
    try:
        return json.loads(marker.details[key].payloads[0].data) if key in marker.details else {}
    except (IndexError, ValueError, RecursionError):
        return {}


async def decode_run(history: History, decoder: Decoder) -> Run:
    """Decode every event and payload of a history."""
    start = history.events[0].workflow_execution_started_event_attributes
    reader = _RunReader(history, decoder)
    return Run(
        workflow_id=reader.workflow_id,
        run_id=history.run_id or start.original_execution_run_id,
        workflow_type=history.workflow_type,
        namespace=history.namespace,
        task_queue=start.task_queue.name,
        parent_workflow_id=start.parent_workflow_execution.workflow_id,
        parent_run_id=start.parent_workflow_execution.run_id,
        previous_run_id=start.continued_execution_run_id,
        status=status_of(history),
        source=history.source,
        events=tuple([await reader.read(event) for event in history.events]),
    )


class _RunReader:
    """Reads events in order, since a step's later events only point back at its first."""

    def __init__(self, history: History, decoder: Decoder) -> None:
        start = history.events[0].workflow_execution_started_event_attributes
        self.workflow_id = history.workflow_id or start.workflow_id
        self._history = replace(history, workflow_id=self.workflow_id)
        self._queue = start.task_queue.name
        self._decoder = decoder.within(
            WorkflowSerializationContext(namespace=history.namespace, workflow_id=self.workflow_id)
        )
        self._facts: dict[int, dict[str, Any]] = {}
        self._updates: dict[str, int] = {}

    async def read(self, raw: HistoryEvent) -> Event:
        kind = kind_of(raw.event_type)
        which = raw.WhichOneof("attributes")
        facts: dict[str, Any] = {}
        values: list[Value] = []
        if which is not None:
            attributes = getattr(raw, which)
            facts = self._facts[raw.event_id] = self._facts_of(kind, attributes)
            if which == "workflow_execution_update_accepted_event_attributes":
                self._updates[attributes.accepted_request.meta.update_id] = raw.event_id
            if facts.get("local"):
                values = await self._local_activity_values(attributes, facts)
            elif _carries_payloads(attributes.DESCRIPTOR):
                values = await _values_in(attributes, self._decoder_for(kind, facts), "detail")
        nexus_headers = raw.nexus_operation_scheduled_event_attributes.nexus_header
        values += [Value("header", key, nexus_headers[key]) for key in sorted(nexus_headers)]
        values += await self._metadata_values(raw, kind, facts)
        time = raw.event_time.ToDatetime(UTC)
        return Event(id=raw.event_id, time=time, kind=kind, values=tuple(values), **facts)

    def _facts_of(self, kind: str, attributes: Any) -> dict[str, Any]:
        has = attributes.DESCRIPTOR.fields_by_name
        facts: dict[str, Any] = {}
        for pointer in (
            "scheduled_event_id",
            "initiated_event_id",
            "accepted_event_id",
            "started_event_id",
        ):
            if pointer in has and (begun_by := getattr(attributes, pointer)):
                facts = {**self._facts.get(begun_by, {}), "begun_by": begun_by}
                facts.pop("local", None)  # Only a damaged history points at a marker.
                break
        if "outcome" in has and not facts:
            # The time-skipping server leaves the pointer out.
            begun_by = self._updates.get(attributes.meta.update_id, 0)
            facts = {**self._facts[begun_by], "begun_by": begun_by} if begun_by else {}
        facts |= _name_facts(attributes)
        for field, fact in (
            ("activity_id", "step_id"),
            ("namespace", "namespace"),
            ("attempt", "attempt"),
        ):
            if field in has and getattr(attributes, field):
                facts[fact] = getattr(attributes, field)
        if "task_queue" in has:
            facts["task_queue"] = self._true_queue(kind, attributes.task_queue)
        if "priority" in has and attributes.priority.fairness_key:
            facts["fairness_key"] = attributes.priority.fairness_key
        if "workflow_execution" in has and attributes.workflow_execution.workflow_id:
            facts["workflow_id"] = attributes.workflow_execution.workflow_id
        if kind == "StartChildWorkflowExecutionInitiated":
            facts["workflow_id"] = attributes.workflow_id
        elif kind == "TimerStarted":
            facts["seconds"] = _seconds(attributes.start_to_fire_timeout)
        elif facts.get("local"):
            facts["task_queue"] = self._queue
        return facts

    def _true_queue(self, kind: str, queue: Any) -> str:
        sticky = queue.kind == TaskQueueKind.TASK_QUEUE_KIND_STICKY
        # A run's workflow tasks cannot leave its queue, and old exports do not mark sticky ones.
        if sticky or kind == "WorkflowTaskScheduled":
            return str(queue.normal_name or self._queue)
        return str(queue.name or self._queue)

    def _decoder_for(self, kind: str, facts: Mapping[str, Any]) -> Decoder:
        namespace = facts.get("namespace") or self._history.namespace
        if kind.startswith("ActivityTask") or facts.get("local"):
            return self._decoder.within(
                activity_context(
                    self._history.namespace,
                    self._history.workflow_id,
                    self._history.workflow_type,
                    name=facts.get("name", ""),
                    task_queue=facts.get("task_queue", ""),
                    step_id=facts.get("step_id", ""),
                    local=bool(facts.get("local")),
                )
            )
        if other := facts.get("workflow_id"):
            context = WorkflowSerializationContext(namespace=namespace, workflow_id=other)
            return self._decoder.within(context)
        return self._decoder

    async def _metadata_values(
        self, raw: HistoryEvent, kind: str, facts: Mapping[str, Any]
    ) -> list[Value]:
        """The summary and details that the UI shows. SDKs differ in whose context encodes them."""
        values = []
        for field, payload in raw.user_metadata.ListFields():
            value = await self._decoder_for(kind, facts).value("detail", field.name, payload)
            if value.unreadable:
                value = await self._decoder.value("detail", field.name, payload)
            values.append(value)
        return values

    async def _local_activity_values(
        self, marker: MarkerRecordedEventAttributes, facts: Mapping[str, Any]
    ) -> list[Value]:
        decoder = self._decoder_for("MarkerRecorded", facts)
        values = []
        for role in ("input", "result"):
            if role in marker.details:
                values += await decoder.listed(role, marker.details[role].payloads)
        return values + (
            await decoder.failure(marker.failure) if marker.HasField("failure") else []
        )


def _seconds(duration: Any) -> float:
    """A damaged file can hold more seconds than a timedelta does."""
    return float(min(max(duration.seconds + duration.nanos / 1e9, 0), 1e12))


def _name_facts(attributes: Any) -> dict[str, Any]:
    has = attributes.DESCRIPTOR.fields_by_name
    if "marker_name" in has:
        return _marker_facts(attributes)
    names = [getattr(attributes, f).name for f in ("activity_type", "workflow_type") if f in has]
    names += [getattr(attributes, f) for f in ("signal_name", "operation") if f in has]
    names += [
        getattr(attributes, f).input.name for f in ("accepted_request", "request") if f in has
    ]
    return {"name": names[0]} if names and names[0] else {}


def _marker_facts(marker: MarkerRecordedEventAttributes) -> dict[str, Any]:
    if marker.marker_name not in ("core_local_activity", "LocalActivity"):
        patch = marker_data(marker, "patch-data")
        patch_id = patch.get("id") if isinstance(patch, dict) else None
        return {"name": f"patch {patch_id}" if patch_id else marker.marker_name}
    data = marker_data(marker, "data")
    data = data if isinstance(data, dict) else {}
    # The core SDKs, Go and Java each spell it their own way.
    name = data.get("activity_type") or data.get("ActivityType") or marker_data(marker, "type")
    return {
        "name": str(name or marker.marker_name),
        "step_id": str(data.get("activity_id", "")),
        "local": True,
    }


@cache
def _carries_payloads(message: Descriptor) -> bool:
    seen, waiting = set(), [message]
    while waiting:
        current = waiting.pop()
        if current.full_name == _COMMON + "Payload":
            return True
        if current.full_name not in seen:
            seen.add(current.full_name)
            waiting += [field.message_type for field in current.fields if field.message_type]
    return False


async def _values_in(message: Any, decoder: Decoder, role: Role) -> list[Value]:
    """Every payload under a message. Walking the schema also covers event types added later."""
    type_name = message.DESCRIPTOR.full_name
    if type_name == _COMMON + "Payload":
        return [await decoder.value(role, "0", message)]
    if type_name == _COMMON + "Payloads":
        return await decoder.listed(role, message.payloads)
    if type_name == "temporal.api.failure.v1.Failure":
        return await decoder.failure(message)
    if type_name in _PAYLOAD_MAPS:
        role, field_name = _PAYLOAD_MAPS[type_name]
        return await decoder.named(role, getattr(message, field_name))
    values: list[Value] = []
    for field, content in message.ListFields():
        if field.message_type is None or not _carries_payloads(field.message_type):
            continue
        if isinstance(content, Message):
            content = [content]
        for item in content.values() if isinstance(content, Mapping) else content:
            values += await _values_in(item, decoder, _ROLE_OF_FIELD.get(field.name, role))
    return values
