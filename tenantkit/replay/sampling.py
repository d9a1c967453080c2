"""Choosing a few histories for each path through a workflow, for `replay --per-path`."""

from __future__ import annotations

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from typing import Any

from google.protobuf.message import DecodeError
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.entry import Entry
from tenantkit.histories.json_events import EventParser, plain_key
from tenantkit.histories.problem import ReadError
from tenantkit.histories.reader import entries_of
from tenantkit.histories.result import HistoryResult
from tenantkit.histories.runs import attributes_of, step_name
from tenantkit.histories.sources import Source
from tenantkit.model.errors import UsageError
from tenantkit.model.verdict import Finding
from tenantkit.replay.selection import pinned_version

# Most events are of these types. They name no step, so they need not be parsed.
_NAMELESS = ("workflowtask", "activitytaskstarted", "activitytaskcompleted", "timer")
_FILES_AT_ONCE = 64


@dataclass
class Skipped:
    """The histories of one file that are not replayed."""

    total: int
    """How many histories, and problems, the file has."""
    results: dict[int, HistoryResult] = field(default_factory=dict)
    """By their index in the file."""

    @property
    def is_whole(self) -> bool:
        """Whether the file need not be read again."""
        return len(self.results) == self.total


def left_out(
    sources: Sequence[Source], per_path: int, jobs: int, context: Any
) -> dict[int, Skipped]:
    """The histories that are not to be replayed, by the number of their file.

    Those to replay are spread evenly over a path's histories, so the choice is the same each time.
    """
    by_path: dict[bytes, list[tuple[int, int, HistoryResult]]] = defaultdict(list)
    files: dict[int, Skipped] = {}
    try:
        with ProcessPoolExecutor(jobs, context) as pool:
            each = pool.map(_paths_in, sources, chunksize=_FILES_AT_ONCE)
            for file, (total, found) in enumerate(each):
                files[file] = Skipped(total)
                for index, path, result in found:
                    by_path[path].append((file, index, result))
    except BrokenProcessPool:
        raise UsageError("a process died while it read the histories' paths") from None
    finding = Finding(
        "replay/left-out",
        f"left out by --per-path: {per_path} other histories that took the same path are replayed "
        f"({len(by_path)} paths in all)",
        severity="warning",
        likely="a change that depends on a run's data may be missed: drop --per-path to replay all",
    )
    for alike in by_path.values():
        chosen = {n * len(alike) // per_path for n in range(min(per_path, len(alike)))}
        for position, (file, index, result) in enumerate(alike if len(alike) > per_path else ()):
            if position not in chosen:
                files[file].results[index] = replace(result, findings=(finding,))
    return {number: file for number, file in files.items() if file.results}


def _paths_in(source: Source) -> tuple[int, list[tuple[int, bytes, HistoryResult]]]:
    """A history that cannot be read has no path, so it is replayed, and reported."""
    found, index = [], -1
    for index, entry in enumerate(entries_of(source)):
        if isinstance(entry, Entry) and entry.events and not entry.more_pages:
            with contextlib.suppress(ReadError, DecodeError, RecursionError):
                found.append((index, *_path_of(entry, source)))
    return index + 1, found


def _path_of(entry: Entry, source: Source) -> tuple[bytes, HistoryResult]:
    """Each event's type, name and task queue in order, and any pinned version."""
    parser, path, parsed = EventParser(), list[object](), list[HistoryEvent]()
    kinds = [_type_of(raw) for raw in entry.events]
    tasks = [n for n, kind in enumerate(kinds) if kind == "workflowtaskcompleted"]
    for position, (raw, kind) in enumerate(zip(entry.events, kinds, strict=True)):
        if kind.startswith(_NAMELESS) and position not in (*tasks[:1], *tasks[-1:]):
            path.append(kind)
            continue
        is_binary = isinstance(raw, bytes)
        event = HistoryEvent.FromString(raw) if is_binary else parser.parse(raw, position + 1)
        parsed.append(event)
        attributes = attributes_of(event)
        is_sticky = event.HasField("workflow_task_scheduled_event_attributes")
        queue = None if is_sticky else getattr(attributes, "task_queue", None)
        path.append((event.event_id, event.event_type, step_name(event), queue and queue.name))
    parsed.sort(key=lambda event: event.event_id)
    start = (parsed or [HistoryEvent()])[0].workflow_execution_started_event_attributes
    result = HistoryResult(
        source=source.name,
        status="inconclusive",
        workflow_id=start.workflow_id or entry.about.get("workflowid", ""),
        run_id=entry.about.get("runid") or start.original_execution_run_id,
        workflow_type=start.workflow_type.name,
        events=len(entry.events),
        verified=0,
    )
    return hashlib.sha256(ascii([path, pinned_version(parsed)]).encode()).digest(), result


def _type_of(raw: Any) -> str:
    """Empty for an event that has to be parsed to tell."""
    kind = raw.get("eventType") or raw.get("event_type") if isinstance(raw, dict) else None
    return plain_key(kind).removeprefix("eventtype") if isinstance(kind, str) else ""
