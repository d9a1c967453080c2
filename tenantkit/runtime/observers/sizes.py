"""Holding what clients and workers send to a real server's limits on size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, Payloads

from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.state.diagnostics import caller
from tenantkit.runtime.state.runs import line_of_step
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import Completion, variants

_IDS = ("workflow_id", "activity_id", "workflow_type", "activity_type", "task_queue", "signal_name")
_ADVICE = {
    "limit/payload": "store the data elsewhere and pass a reference to it, or compress it",
    "limit/message": "begin fewer steps in one workflow task, or pass references to the data",
    "limit/id": "use a hash of the long part",
}


@dataclass(frozen=True)
class _Sent:
    """One request, command or result."""

    body: Message
    what: str
    place: Place
    line: Callable[[], str | None]


def check_request(state: ScenarioState, name: str, request: Any) -> None:
    """For a client's call."""
    if _is_large(state, request):
        execution = getattr(request, "workflow_execution", request)
        step = _step_of(request) or name
        place = Place("found", getattr(execution, "workflow_id", "")[:80], what=step)
        _check(state, [_Sent(request, f"the client's request for {step}", place, caller)], request)


def check_report(state: ScenarioState, report: Any) -> None:
    """For a worker's workflow task, or an activity's result or heartbeat."""
    if _is_large(state, report):
        parts = _commands if isinstance(report, Completion) else _of_activity
        _check(state, list(parts(state, report)), report)


def _is_large(state: ScenarioState, message: Message) -> bool:
    limits = state.server_limits
    sizes = limits.id_bytes, limits.payload_bytes, limits.payload_bytes_warning
    return message.ByteSize() > min(*sizes, limits.message_bytes)


def _commands(state: ScenarioState, completion: Completion) -> Iterator[_Sent]:
    run = state.runs.by_id.get(completion.run_id)
    for kind, body in variants(completion.successful.commands):
        # A local activity's arguments stay in the worker.
        if run is not None and kind != "schedule_local_activity":
            step = _step_of(body) or kind.replace("_", " ")
            yield _Sent(
                body,
                f"{run.workflow_type}'s command for {step}",
                Place("found", run.workflow_id, run.run_id, None, step),
                lambda step=step: line_of_step(run, step) or line_of_step(run, ""),  # type: ignore[misc]
            )


def _of_activity(state: ScenarioState, report: Any) -> Iterator[_Sent]:
    calls = (a.call for a in reversed(state.attempts.all) if a.token == report.task_token)
    if call := next(calls, None):
        yield _Sent(
            report,
            f"the {'result' if hasattr(report, 'result') else 'heartbeat'} of {call.name}",
            Place("found", call.workflow_id, call.run_id, None, call.name),
            lambda: line_of_step(state.runs.by_id.get(call.run_id), call.name),
        )


def _check(state: ScenarioState, parts: list[_Sent], whole: Message) -> None:
    limits = state.server_limits
    for sent in parts:
        size = max(_payload_sizes(sent.body), default=0)
        if size > limits.payload_bytes:
            _report(state, "limit/payload", sent, f"{sent.what} holds", size, "payload_bytes")
        elif size > limits.payload_bytes_warning:
            what = f"{sent.what} holds"
            _report(state, "limit/payload", sent, what, size, "payload_bytes_warning")
        for field, text in _ids(sent.body):
            if (size := len(text.encode())) > limits.id_bytes:
                what = f"the {field.replace('_', ' ')} in {sent.what} has"
                _report(state, "limit/id", sent, what, size, "id_bytes")
    size = sum(sent.body.ByteSize() for sent in parts) if len(parts) != 1 else whole.ByteSize()
    if size > limits.message_bytes:
        largest = max(parts, key=lambda sent: sent.body.ByteSize())
        what = f"the message with {largest.what} and {len(parts) - 1} more has"
        _report(state, "limit/message", largest, what, size, "message_bytes")


def _report(state: ScenarioState, code: str, sent: _Sent, what: str, size: int, limit: str) -> None:
    is_warning = limit.endswith("_warning")
    finding = Finding(
        code,
        f"{what} {size:,} bytes, and a real server {'warns of' if is_warning else 'refuses'} more "
        f"than {getattr(state.server_limits, limit):,} ({limit.replace('_', '-')})",
        severity="warning" if is_warning else "violation",
        places=(sent.place,),
        location=sent.line(),
        likely=_ADVICE[code],
        step=sent.place.what,
    )
    if is_warning:
        state.recorder.warnings.append(finding)
    else:
        state.alarm.fail(finding)


def _step_of(body: Message) -> str:
    ids = dict(_ids(body))
    names = (ids.get(field) for field in ("activity_type", "signal_name", "workflow_type"))
    return (next(filter(None, names), "") or str(getattr(body, "operation", "")))[:80]


def _ids(body: Message) -> Iterator[tuple[str, str]]:
    for field, value in body.ListFields():
        if field.name in _IDS:
            yield field.name, getattr(value, "name", value)
        elif field.name in ("operations", "start_workflow"):  # Update-with-start.
            yield from (found for part in _messages(value) for found in _ids(part))


def _payload_sizes(body: Message) -> Iterator[int]:
    """The server measures a list of arguments as a whole. It cuts a long failure short."""
    for field, value in body.ListFields():
        parts = _messages(value) if field.message_type and field.name != "failure" else []
        if parts and isinstance(parts[0], Payload | Payloads):
            yield sum(part.ByteSize() for part in parts)
        else:
            yield from (size for part in parts for size in _payload_sizes(part))


def _messages(value: Any) -> list[Message]:
    if isinstance(value, Message):
        return [value]
    items = value.values() if isinstance(value, Mapping) else value
    return [item for item in items if isinstance(item, Message)]
