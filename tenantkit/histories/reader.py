"""Reading exported histories of any shape. Content decides, never a file's name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from google.protobuf.message import DecodeError
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.config.reading import decode_text
from tenantkit.histories.binary_export import binary_entries, layers_of
from tenantkit.histories.entry import Entry
from tenantkit.histories.history import History
from tenantkit.histories.json_events import EventParser
from tenantkit.histories.json_export import json_entries
from tenantkit.histories.problem import ReadError, Unreadable
from tenantkit.histories.runs import reset_in, status_of
from tenantkit.histories.sources import Paths, Source, find_sources
from tenantkit.histories.structure import check_structure

MAX_EVENTS = 200_000
"""For one history. Temporal ends a run at 51,200."""

_ARCHIVES = {
    (0, b"PK\x03\x04"): "zip",
    (0, b"\x28\xb5\x2f\xfd"): "zstd",
    (0, b"BZh"): "bzip2",
    (0, b"\xfd7zXZ"): "xz",
    (257, b"ustar\x00"): "tar",
    (257, b"ustar  \x00"): "tar",
}


def read_histories(
    paths: Paths, *, on_skip: Callable[[str], None] | None = None
) -> Iterator[History | Unreadable]:
    """Each history in the given files and folders (`-` is standard input), sorted by file.

    Bad input never raises: it is yielded as an `Unreadable`, and reading continues. `on_skip` is
    called with the path of each skipped file, such as a note or a script.
    """
    for source in find_sources(paths, on_skip):
        for _, history in read_source(source):
            yield history


def read_source(
    source: Source, wanted: Callable[[int], bool] = lambda index: True
) -> Iterator[tuple[int, History | Unreadable]]:
    """The wanted histories of one file, each with its index there."""
    for index, entry in enumerate(entries_of(source)):
        if not wanted(index):
            continue
        if isinstance(entry, ReadError):
            yield index, Unreadable.because(entry, source.name)
        else:
            yield index, _history(entry, source.name, index)


def entries_of(source: Source) -> Iterator[Entry | ReadError]:
    """Each history of a file with its events still unparsed, or why it cannot be read."""
    try:
        data = source.read()
        _refuse_archive(data)
        entries = binary_entries(data) if layers_of(data) else json_entries(_json_text(data))
        del data
        yield from entries
    except ReadError as error:
        yield error
    except MemoryError:
        yield ReadError("too-large", "it does not fit in this machine's memory")


def _refuse_archive(data: bytes) -> None:
    for (offset, magic), name in _ARCHIVES.items():
        if data.startswith(magic, offset):
            raise ReadError("not-a-history", f"it is a {name} archive; unpack it first")


def _json_text(data: bytes) -> str:
    text = decode_text(data)
    begins = text.lstrip()[:1]
    if not begins:
        raise ReadError("empty", "the file is empty")
    if begins == "<":
        raise ReadError("web-page", "it is an HTML or XML page, from line 1 on")
    if begins not in "{[":
        raise ReadError("not-a-history", "it begins with neither JSON nor a protobuf history")
    return text


def _history(entry: Entry, source: str, index: int) -> History | Unreadable:
    parser = EventParser()
    events: list[HistoryEvent] = []
    problem = None
    try:
        if len(entry.events) > MAX_EVENTS:
            raise ReadError("too-large", f"it has more than the limit of {MAX_EVENTS:,} events")
        for position, raw in enumerate(entry.events, 1):
            parse = _parse_binary if isinstance(raw, bytes) else parser.parse
            events.append(parse(raw, position))
        if len(events) > 1 and events[0].event_id > events[1].event_id:
            events.reverse()
        if entry.more_pages:
            message = f"it is one page of {len(events)} events, with a token for more"
            raise ReadError("more-pages", message, events[-1].event_id if events else None)
        check_structure(events)
    except ReadError as error:
        problem = error
    except RecursionError:
        problem = ReadError("too-deep", f"the event at position {len(events) + 1} nests too deeply")
    start = (events[0] if events else HistoryEvent()).workflow_execution_started_event_attributes
    workflow_id = start.workflow_id or entry.about.get("workflowid", "")
    if problem is not None:
        return replace(
            Unreadable.because(problem, source),
            message=f"history {index + 1} of the file: {problem}" if index else str(problem),
            events=len(entry.events),
            workflow_id=workflow_id,
            workflow_type=start.workflow_type.name,
        )
    history = History(
        events=events,
        source=source,
        workflow_id=workflow_id,
        run_id=entry.about.get("runid") or reset_in(events)[1] or start.original_execution_run_id,
        namespace=entry.about.get("namespace", ""),
        lossy=parser.lossy or entry.lossy,
    )
    return replace(history, whole=entry.saved_by_us or status_of(history) != "running")


def _parse_binary(raw: bytes, position: int) -> HistoryEvent:
    try:
        return HistoryEvent.FromString(raw)
    except DecodeError:
        raise ReadError("malformed", f"the event at position {position} is damaged") from None
