"""Finding the histories in JSON text, whichever tool wrapped them."""

from __future__ import annotations

import binascii
import json
import re
from collections.abc import Iterator
from typing import Any

from tenantkit.histories.binary_export import binary_entries
from tenantkit.histories.entry import Entry, split_runs
from tenantkit.histories.json_events import plain_key
from tenantkit.histories.problem import ReadError
from tenantkit.histories.store import FORMAT
from tenantkit.model import store

_SPACE = re.compile("[ \t\r\n\ufeff\x1e]*")
_NEXT_LINE = re.compile(r"[^\r\n]*[\r\n]+(\{[^\r\n]*)")
_MAX_WRAPPERS = 5
_MAX_PROBLEMS = 100
_ABOUT = ("workflowid", "runid", "namespace")
_DECODER = json.JSONDecoder()


def json_entries(text: str) -> Iterator[Entry | ReadError]:
    """Each history, and each problem, in the order of the file."""
    held: Entry | None = None
    problems = 0
    for item in _unpaged_entries(text):
        # Pages saved one after another make one history.
        if held and isinstance(item, Entry) and item.events and not _is_first(item.events[0]):
            held.events += item.events
            held.more_pages = item.more_pages
            item, held = held, None
        if held:
            yield held
            held = None
        if isinstance(item, Entry) and item.more_pages:
            held = item
            continue
        yield item
        problems += isinstance(item, ReadError) or not item.events
        if problems == _MAX_PROBLEMS:
            yield ReadError("malformed", f"stopped reading the file after {problems} problems")
            return
    if held:
        yield held


def _unpaged_entries(text: str) -> Iterator[Entry | ReadError]:
    loose: list[Any] = []
    for document, position in _documents(text):
        if _is_event(document):
            loose.append(document)
            continue
        before = list(split_runs(loose, _is_first))
        loose = []
        if isinstance(document, ReadError):
            # The events just before a broken line are only part of their history.
            yield from before[:-1]
            yield document
            continue
        yield from before
        if isinstance(document, dict) and document.get("format") == store.FORMAT:
            yield ReadError("not-a-history", "it is a saved trace, which `tenantkit show` reads")
            continue
        found = False
        for entry in _entries_in(document, {}, _MAX_WRAPPERS):
            found = True
            yield entry
        if not found:
            line = text.count("\n", 0, position) + 1
            yield ReadError("not-a-history", f"the JSON at line {line} holds no list of events")
    yield from split_runs(loose, _is_first)


def _documents(text: str) -> Iterator[tuple[Any, int]]:
    position = 0
    while (position := _after_space(text, position)) < len(text):
        try:
            document, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            yield _describe(error, text), position
            # In JSON Lines, one broken line says nothing about the next.
            following = _NEXT_LINE.match(text, position)
            if not following or not _is_json(following[1]):
                return
            position = following.start(1)
        else:
            yield document, position
            position = end


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _describe(error: Exception, text: str) -> ReadError:
    if isinstance(error, RecursionError):
        return ReadError("too-deep", "the JSON nests deeper than Python's parser allows")
    if not isinstance(error, json.JSONDecodeError):
        return ReadError("malformed", "the JSON holds a number with thousands of digits")
    place = f"line {error.lineno}, column {error.colno}"
    # What is left after the error is at most one unfinished word, number or escape.
    unfinished = re.fullmatch(r"[\w\\.+\-\ufffd]{0,6}\s*", text[error.pos :])
    if unfinished or error.msg.startswith("Unterminated string"):
        return ReadError("cut-off", f"the JSON is cut off at {place}")
    return ReadError("malformed", f"invalid JSON at {place}: {error.msg.removesuffix(' at')}")


def _entries_in(value: Any, about: dict[str, str], depth: int) -> Iterator[Entry | ReadError]:
    if depth == 0:
        return
    if isinstance(value, list):
        if any(map(_is_event, value[:3])):
            yield Entry(value, about)
            return
        yield from _entries_in_each(value, about, depth)
    elif isinstance(value, dict):
        parts = {plain_key(key): item for key, item in value.items()}
        ours = parts.get("tenantkit")
        ours = ours if isinstance(ours, dict) else {}
        if ours.get("format", FORMAT) != FORMAT:
            yield ReadError("newer-format", f"this tenantkit reads only format {FORMAT}")
            return
        about = about | _about(parts)
        entries: Any
        if isinstance(parts.get("events"), list):
            lossy = ours.get("lossy") is True
            entries = [Entry(parts["events"], about, lossy=lossy, saved_by_us=bool(ours))]
        elif isinstance(parts.get("rawhistory"), list) and parts["rawhistory"]:
            entries = _raw_entries(parts["rawhistory"], about)
        elif "history" in parts:
            entries = _entries_in(parts["history"], about, depth - 1)
        else:
            entries = (e for part in parts.values() for e in _entries_in(part, about, depth - 1))
        for entry in entries:
            if isinstance(entry, Entry) and parts.get("nextpagetoken"):
                entry.more_pages = True
            yield entry


def _entries_in_each(
    items: list[Any], about: dict[str, str], depth: int
) -> Iterator[Entry | ReadError]:
    """The histories in a list, with an error for each item that is not one."""
    barren: list[int] = []
    found = False
    for number, item in enumerate(items, 1):
        entries = list(_entries_in(item, about, depth - 1)) if item else []
        found |= bool(entries)
        yield from entries
        barren += [] if entries else [number]
        if not found and number == _MAX_PROBLEMS:
            return
    for number in barren if found else ():
        yield ReadError("not-a-history", f"item {number} of the list holds no events")


def _about(parts: dict[str, Any]) -> dict[str, str]:
    about = {}
    for holder in (parts, *(parts.get(k) for k in ("execution", "workflowexecution", "tenantkit"))):
        for key, value in holder.items() if isinstance(holder, dict) else ():
            if plain_key(key) in _ABOUT and isinstance(value, str) and value:
                about[plain_key(key)] = value.encode(errors="replace").decode()
    return about


def _raw_entries(blobs: list[Any], about: dict[str, str]) -> Iterator[Entry | ReadError]:
    """The API can send batches of events still serialised."""
    try:
        data = b"".join(binascii.a2b_base64(blob["data"]) for blob in blobs)
    except (LookupError, TypeError, ValueError):
        yield ReadError("malformed", "a rawHistory batch has no base64 data")
        return
    for entry in binary_entries(data):
        if isinstance(entry, Entry):
            entry.about = about
        yield entry


def _is_event(value: Any) -> bool:
    return isinstance(value, dict) and any(plain_key(k) in ("eventid", "eventtype") for k in value)


def _is_first(event: Any) -> bool:
    keys = event if isinstance(event, dict) else ()
    return any(plain_key(key) == "eventid" and event[key] in (1, "1") for key in keys)
