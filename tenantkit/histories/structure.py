"""Validating that events form one complete history. The SDK hangs on most that do not."""

from __future__ import annotations

from collections.abc import Sequence

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.problem import ReadError
from tenantkit.histories.runs import CLOSING_KINDS, kind_of

_ATTRIBUTES = {
    number: name.removeprefix("EVENT_TYPE_").lower() + "_event_attributes"
    for name, number in EventType.items()
    if number
}
_TYPE_OF = {attributes: number for number, attributes in _ATTRIBUTES.items()}
_CLOSING = {number for number in _ATTRIBUTES if kind_of(number) in CLOSING_KINDS}
_STARTED = EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED
_YEAR_10000 = 253_402_300_800


def check_structure(events: Sequence[HistoryEvent]) -> None:
    """Raise for the first flaw. A missing event type is filled in from the attributes."""
    if not events:
        raise ReadError("empty", "the list of events is empty")
    for position, event in enumerate(events, 1):
        if event.event_id != position:
            raise _misnumbered(event.event_id, position)
        which = event.WhichOneof("attributes")
        if which is None or _ATTRIBUTES.get(event.event_type) != which:
            _check_type(event, which)
        if (event.event_type == _STARTED) != (position == 1):
            if position == 1:
                message = f"event 1 is {kind_of(event.event_type)}, not the workflow's start"
                raise ReadError("missing-start", message, 1)
            raise ReadError("joined", f"event {position} starts a second history", position)
        if event.event_type in _CLOSING and position < len(events):
            message = f"more events follow event {position}, which closes the run"
            raise ReadError("joined", message, position + 1)
        if not 0 <= event.event_time.seconds < _YEAR_10000 or not 0 <= event.event_time.nanos < 1e9:
            raise ReadError("malformed", f"event {position} has an impossible time", position)
    if not events[0].workflow_execution_started_event_attributes.workflow_type.name:
        raise ReadError("malformed", "event 1 names no workflow type", 1)


def _misnumbered(found: int, position: int) -> ReadError:
    if found == 0:
        return ReadError("malformed", f"the event at position {position} has no id")
    if position == 1:
        return ReadError("missing-start", f"it begins at event {found}, not at event 1", found)
    if found == 1:
        return ReadError("joined", f"a second history starts after event {position - 1}", position)
    return ReadError("gap", f"event {position - 1} is followed by event {found}", position)


def _check_type(event: HistoryEvent, which: str | None) -> None:
    number = event.event_id
    if event.event_type == 0 and which in _TYPE_OF:
        event.event_type = _TYPE_OF[which]
    elif event.event_type not in _ATTRIBUTES:
        if not event.worker_may_ignore:
            message = f"event {number} has a type that this SDK does not know and may not ignore"
            raise ReadError("unknown-event", message, number)
        event.event_type = EventType.EVENT_TYPE_UNSPECIFIED
    elif _ATTRIBUTES[event.event_type] in HistoryEvent.DESCRIPTOR.fields_by_name:
        message = f"event {number} is {kind_of(event.event_type)} but lacks that type's attributes"
        raise ReadError("malformed", message, number)
