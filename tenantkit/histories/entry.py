"""One history as a file holds it, before its events are parsed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

_Event = TypeVar("_Event")


@dataclass
class Entry:
    """Parsing is most of the work, so it waits until a process claims the entry."""

    events: list[Any]
    """JSON objects, or serialised `HistoryEvent` messages."""
    about: dict[str, str] = field(default_factory=dict)
    """What its wrapper says: `workflowid`, `runid` and `namespace`."""
    more_pages: bool = False
    lossy: bool = False
    saved_by_us: bool = False


def split_runs(events: Sequence[_Event], is_first: Callable[[_Event], bool]) -> Iterator[Entry]:
    """The histories in a stream of loose events, oldest first or newest first."""
    newest_first = bool(events) and not is_first(events[0]) and is_first(events[-1])
    begin = 0
    for position, event in enumerate(events):
        end = position + newest_first
        if is_first(event) and end > begin:
            yield Entry(list(events[begin:end]))
            begin = end
    if begin < len(events):
        yield Entry(list(events[begin:]))
