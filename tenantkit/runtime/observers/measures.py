"""What a real server measures of each request, command and result, counted as it counts.

Where the SDK's core wraps something after we see it, the figure leaves the wrapping out, so that
it is never more than the server's.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload

Fields = Mapping[str, Payload]


class Measure(NamedTuple):
    """One size, and the field of `ServerLimits` that it is held to."""

    limit: str
    size: int
    part: str = ""
    """Empty for the arguments or the result."""


class _Limited(NamedTuple):
    """The paths of a message's limited fields. Headers, for one, have no limit of their own."""

    ids: str = ""
    lists: str = ""
    """Arguments or results, which are measured as one list."""
    blobs: str = ""
    """What is measured as it stands."""
    has_options: bool = False
    """Whether a memo, search attributes or a priority may be there."""


_WORKFLOW = "workflow_id workflow_type.name task_queue.name"
_LIMITED = {
    "StartWorkflowExecutionRequest": _Limited(_WORKFLOW, blobs="input", has_options=True),
    "SignalWithStartWorkflowExecutionRequest": _Limited(
        f"{_WORKFLOW} signal_name", blobs="input signal_input", has_options=True
    ),
    "NewWorkflowExecutionInfo": _Limited(_WORKFLOW, blobs="input"),  # A schedule's action.
    "StartActivityExecutionRequest": _Limited(
        "activity_id activity_type.name task_queue.name", blobs="input", has_options=True
    ),
    "SignalWorkflowExecutionRequest": _Limited("signal_name", blobs="input"),
    "QueryWorkflowRequest": _Limited(blobs="query.query_args"),
    "UpdateWorkflowExecutionRequest": _Limited(
        "request.meta.update_id", blobs="request.input.args"
    ),
    **{
        f"{call}{by}Request": _Limited(blobs=field)
        for call, field in (
            ("RespondActivityTaskCompleted", "result"),
            ("RespondActivityTaskCanceled", "details"),
            ("RecordActivityTaskHeartbeat", "details"),
        )
        for by in ("", "ById")
    },
    "ScheduleActivity": _Limited(
        "activity_id activity_type task_queue", "arguments", has_options=True
    ),
    "StartChildWorkflowExecution": _Limited(
        "workflow_id workflow_type task_queue", "input", has_options=True
    ),
    "ContinueAsNewWorkflowExecution": _Limited(
        "workflow_type task_queue", "arguments", has_options=True
    ),
    "SignalExternalWorkflowExecution": _Limited("workflow_execution.workflow_id", "args"),
    "RequestCancelExternalWorkflowExecution": _Limited("workflow_execution.workflow_id"),
    "ScheduleNexusOperation": _Limited("service operation", blobs="input"),
    "CompleteWorkflowExecution": _Limited(lists="result"),
    "FailWorkflowExecution": _Limited(blobs="failure"),
    "QueryResult": _Limited(lists="succeeded.response"),
    "UpdateResponse": _Limited(lists="completed", blobs="rejected"),
    # The server cuts an activity's long failure short, and takes it.
    "ActivityTaskCompletion": _Limited(lists="result.completed.result"),
    "ActivityHeartbeat": _Limited(lists="details"),
    "NexusTaskCompletion": _Limited(blobs="completed.start_operation.sync_success.payload"),
}
_REMOVES = (b"", b"null", b"[]")
"""The values that take a key out of a memo, or of the search attributes."""


def measures_of(body: Any) -> Iterator[Measure]:
    """All that is limited in one request, command or result."""
    limited = _LIMITED.get(body.DESCRIPTOR.name, _Limited())
    for path in limited.ids.split():
        name = path.removesuffix(".name").rpartition(".")[2].replace("_", " ")
        yield Measure("id_bytes", len(_at(body, path).encode()), f"the {name}")
    for path in limited.lists.split():
        if found := _at(body, path):
            parts = [found] if isinstance(found, Message) else found
            yield Measure("payload_bytes", sum(_framed(part.ByteSize()) for part in parts))
    for path in limited.blobs.split():
        yield Measure("payload_bytes", _at(body, path).ByteSize())
    if limited.has_options:
        if key := _at(body, "priority.fairness_key"):
            yield Measure("fairness_key_bytes", len(key.encode()), "the fairness key")
        yield _memo(_fields(_at(body, "memo")))
        yield from _search_attributes(_fields(_at(body, "search_attributes")))
    for inner in _inner_requests(body):
        yield from measures_of(inner)


def step_of(body: Any) -> str:
    """The name of the activity, signal, workflow or operation that a message is about, if any."""
    for path in ("activity_type", "signal_name", "workflow_type", "operation"):
        field = _at(body, path)
        if name := getattr(field, "name", field):
            return str(name)[:80]
    return next(filter(None, map(step_of, _inner_requests(body))), "")


class Upserts:
    """A run's memo and search attributes. The server measures each as a whole, after a change."""

    def __init__(self, start: Any) -> None:
        self._memo = _merged({}, _fields(start.memo))
        self._attributes = _merged({}, _fields(start.search_attributes))

    def apply(self, command: Any) -> Iterator[Measure]:
        """Take in any command. Most change neither."""
        if command.DESCRIPTOR.name == "ModifyWorkflowProperties":
            self._memo = _merged(self._memo, _fields(command.upserted_memo))
            yield _memo(self._memo)
        elif command.DESCRIPTOR.name == "UpsertWorkflowSearchAttributes":
            self._attributes = _merged(self._attributes, _fields(command.search_attributes))
            yield from _search_attributes(self._attributes)


def _memo(fields: Fields) -> Measure:
    return Measure("memo_bytes", _map_size(fields), "the whole memo")


def _search_attributes(fields: Fields) -> Iterator[Measure]:
    for name, payload in fields.items():
        yield Measure("search_attribute_bytes", len(payload.data), f"the search attribute {name}")
    yield Measure("search_attributes_bytes", _map_size(fields), "the set of search attributes")


def _merged(fields: Fields, changes: Fields) -> Fields:
    # Copies, since the SDK decodes an activation's payloads in place.
    copies = {key: Payload(metadata=one.metadata, data=one.data) for key, one in changes.items()}
    return {key: one for key, one in {**fields, **copies}.items() if one.data not in _REMOVES}


def _fields(holder: Any) -> Fields:
    """Commands hold some of these maps bare, and which ones differs between SDK versions."""
    if isinstance(holder, Mapping):
        return holder
    return _at(holder, "fields") or _at(holder, "indexed_fields") or {}


def _map_size(fields: Fields) -> int:
    entries = (_framed(len(key.encode())) + _framed(one.ByteSize()) for key, one in fields.items())
    return sum(map(_framed, entries))


def _framed(size: int) -> int:
    """A protobuf field's size, with its tag and length."""
    return 1 + max(1, (size.bit_length() + 6) // 7) + size


def _inner_requests(body: Any) -> Iterable[Any]:
    """The two halves of an update-with-start, or what a schedule will start."""
    if body.DESCRIPTOR.name in ("CreateScheduleRequest", "UpdateScheduleRequest"):
        return [body.schedule.action.start_workflow]
    if body.DESCRIPTOR.name == "ExecuteMultiOperationRequest":
        return [request for one in body.operations for _, request in one.ListFields()]
    return ()


def _at(message: Any, path: str) -> Any:
    for name in path.split("."):
        message = getattr(message, name, None)
    return message
