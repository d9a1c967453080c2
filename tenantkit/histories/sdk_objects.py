"""What an entry point answers with, as plain data, where that holds the SDK's own objects."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import AsyncIterator, Mapping
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.client import (
    AsyncActivityHandle,
    ScheduleHandle,
    WorkflowExecution,
    WorkflowHandle,
    WorkflowHistory,
    WorkflowUpdateHandle,
)
from temporalio.common import RawValue
from temporalio.converter import DataConverter, WorkflowSerializationContext

from tenantkit.histories.history import History
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.plain import plain, text_or_unread
from tenantkit.histories.runs import decode_run
from tenantkit.model.history import UNREAD, Value

_HANDLES = (WorkflowHandle, WorkflowUpdateHandle, ScheduleHandle, AsyncActivityHandle)
_LATER = "tenantkit/later"


async def read_answer(answer: Any, decoder: Decoder, namespace: str, workflow_id: str) -> Any:
    """Payloads are decoded, as those of this workflow, and pages are fetched to their end."""
    later: list[Any] = []

    def convert(value: Any) -> Any:
        value = value.payload if isinstance(value, RawValue) else value
        is_sdks = type(value).__module__.startswith("temporalio.")
        is_paged = is_sdks and isinstance(value, AsyncIterator)
        if is_paged or isinstance(value, Payload | WorkflowExecution | WorkflowHistory):
            later.append(value)
            return {_LATER: len(later) - 1}
        if isinstance(value, Message):
            return _fields_of(value)
        if isinstance(value, _HANDLES):
            return {name: getattr(value, name, None) for name in ("id", "workflow_id", "run_id")}
        if is_sdks and dataclasses.is_dataclass(value) and not isinstance(value, type):
            parts = (
                (field.name, getattr(value, field.name)) for field in dataclasses.fields(value)
            )
            return {name: part for name, part in parts if not isinstance(part, DataConverter)}
        return value

    async def read(value: Any) -> Any:
        if isinstance(value, Payload):
            context = WorkflowSerializationContext(namespace=namespace, workflow_id=workflow_id)
            return _data_of(await decoder.within(context).value("header", "", value))
        if isinstance(value, WorkflowExecution):
            raw = getattr(value, "raw_description", value.raw_info)
            return await read_answer(raw, decoder, namespace, value.id)
        if isinstance(value, WorkflowHistory):
            return await _read_history(value, decoder, namespace)
        # A copy, so that the caller can still go through the pages.
        items = [item async for item in copy.copy(value)]
        return await read_answer(items, decoder, namespace, workflow_id)

    data = plain(answer, text_or_unread, convert)
    return _filled(data, [await read(value) for value in later]) if later else data


def _fields_of(message: Message) -> dict[str, Any]:
    def content(field: Any) -> Any:
        is_single = isinstance(field, Message | Mapping | str | bytes | int | float)
        return field if is_single else list(field)

    return {field.name: content(value) for field, value in message.ListFields()}


async def _read_history(history: WorkflowHistory, decoder: Decoder, namespace: str) -> Any:
    """A codec's key may depend on the step, which only the whole history tells."""
    if not history.events:
        return []
    whole = History(events=history.events, workflow_id=history.workflow_id, namespace=namespace)
    run = await decode_run(whole, decoder)
    return [
        {"event": event.kind, "name": event.name, "values": [*map(_data_of, event.values)]}
        for event in run.events
    ]


def _data_of(value: Value) -> Any:
    return {UNREAD: f"payload ({value.unreadable})"} if value.unreadable else value.data


def _filled(data: Any, parts: list[Any]) -> Any:
    if isinstance(data, dict):
        if _LATER in data:
            return parts[data[_LATER]]
        return {key: _filled(item, parts) for key, item in data.items()}
    return [_filled(item, parts) for item in data] if isinstance(data, list) else data
