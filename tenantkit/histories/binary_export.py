"""Finding the histories in protobuf data: a `History`, or Temporal Cloud's `WorkflowExecutions`.

Both keep their contents in field 1, and protobuf data does not name its type. So the records are
walked here, which also locates a truncation and keeps the histories before it.
"""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.histories.entry import Entry, split_runs
from tenantkit.histories.problem import ReadError

_CONTENTS, _PAGE_TOKEN, _EVENT_ID = 0x0A, 0x1A, 0x08
_FIRST_EVENT = bytes([_EVENT_ID, 1])


def layers_of(data: bytes) -> int:
    """How many messages enclose an event: 1 for a History, 3 for Cloud's export, 0 for neither."""
    position = 0
    for layers in range(4):
        if data[position : position + 1] != bytes([_CONTENTS]):
            return layers if data[position : position + 1] == bytes([_EVENT_ID]) else 0
        try:
            _, position = _varint(data, position + 1, len(data))
        except ReadError:
            break
    return 0


def binary_entries(data: bytes) -> Iterator[Entry | ReadError]:
    """Each history, then the problem that ended the data, if any."""
    layers = layers_of(data)
    if layers == 1:
        yield from _histories(data, 0, len(data))
        return
    try:
        wrappers = _contents(data, 0, len(data)) if layers == 3 else [(0, len(data))]
        for start, end in wrappers:
            records = list(_records(data, start, end))
            more = any(tag == _PAGE_TOKEN and to > begin for tag, begin, to in records)
            found = [
                entry
                for tag, begin, to in records
                if tag == _CONTENTS
                for entry in _histories(data, begin, to)
            ]
            for entry in found or [Entry([])]:
                if isinstance(entry, Entry):
                    entry.more_pages = more
                yield entry
    except ReadError as error:
        yield error


def _histories(data: bytes, start: int, end: int) -> list[Entry | ReadError]:
    events: list[bytes] = []
    problem = None
    try:
        for begin, to in _contents(data, start, end):
            events.append(data[begin:to])
    except ReadError as error:
        problem = error
    # Files joined with `cat` are one valid message, with event ids that start again.
    entries: list[Entry | ReadError] = [*split_runs(events, lambda e: e.startswith(_FIRST_EVENT))]
    return [*entries[:-1], problem] if problem else entries


def _contents(data: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    return ((begin, to) for tag, begin, to in _records(data, start, end) if tag == _CONTENTS)


def _records(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int]]:
    while position < end:
        began = position
        tag, position = _varint(data, position, end)
        if tag & 7 not in (0, 2) or tag < 8:
            raise ReadError("malformed", f"the protobuf data is damaged at byte {began}")
        size, position = _varint(data, position, end)
        if tag & 7 == 2:
            if position + size > end:
                raise ReadError("cut-off", f"the data ends inside the record at byte {began}")
            if tag == _CONTENTS and size == 0:
                raise ReadError("malformed", f"the record at byte {began} is empty")
            yield tag, position, position + size
            position += size


def _varint(data: bytes, position: int, end: int) -> tuple[int, int]:
    value = 0
    for offset, byte in enumerate(data[position : min(position + 10, end)]):
        value |= (byte & 0x7F) << (7 * offset)
        if byte < 0x80:
            return value, position + offset + 1
    raise ReadError("cut-off", f"the data ends inside the number at byte {position}")
