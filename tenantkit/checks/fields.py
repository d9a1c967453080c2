"""Taking stored data apart into fields, without the ids and times that differ in every run."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from tenantkit.model.trace import Trace

FieldPath = tuple[str | int | None, ...]
"""Field names and list positions. None stands for any position."""

VARIES = "…"
_UUID_OR_TIME = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?"
    r"|\d\d:\d\d:\d\d(\.\d+)?",
    re.IGNORECASE,
)
# These can be the same in all clean runs, and still differ rightly once a step is retried.
NAMES_AN_ID = re.compile(r"(^|_)(ids?|uuid|guid|pk|rowid|ref|reference|seq|sequence|serial|etag)$")
# A step makes invoices and payments, but it is usually told whose they are.
NAMES_A_PARTY = re.compile(
    r"(?:^|_)(account|customer|client|user|tenant|org|organi[sz]ation|owner|member|employee|patient"
    r"|payee|payer|recipient|sender|beneficiary|vendor|supplier|merchant|wallet)_[a-z]+$"
)
_NAMES_A_TIME_OR_TRY = re.compile(
    r"(^|_)(at|time|timestamp|ts|date|created|updated|modified|expires|expiry|elapsed|latency"
    r"|duration|attempts?|retry|retries|tries|worker|pid)(_(ms|s|seconds|utc|count|number))?$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[- ]")
_FIELD_NAME = re.compile(r"[A-Za-z][a-z]{0,15}([_ -]?[A-Za-z][a-z]{1,15}){0,4}_?\d{0,2}")
_NEAR = timedelta(days=400).total_seconds()
_TICKS_A_SECOND = (1, 10**3, 10**6, 10**9)


def unordered(path: FieldPath) -> FieldPath:
    """The path, at any position of each list."""
    return tuple(None if isinstance(part, int) else part for part in path)


def leaves_of(data: Any, path: FieldPath, trace: Trace) -> Iterator[tuple[FieldPath, object]]:
    """Each value with its path, also inside a text that is JSON."""
    if isinstance(data, str) and data.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            data = json.loads(data)
    if isinstance(data, dict) and data:
        for name, item in data.items():
            yield from leaves_of(item, (*path, _masked(str(name), trace)), trace)
    elif isinstance(data, list | tuple) and data:
        for position, item in enumerate(data):
            yield from leaves_of(item, (*path, position), trace)
    else:
        yield path, data


def name_of(path: FieldPath) -> str:
    """The field's own name, in snake case."""
    name = next((part for part in reversed(path) if isinstance(part, str)), "")
    return _WORD_BREAK.sub("_", name).lower()


def steady_part(value: Any, name: str, trace: Trace) -> object:
    """A value without the canaries, UUIDs and times in it."""
    if _NAMES_A_TIME_OR_TRY.search(name):
        return VARIES
    if not isinstance(value, int | float):
        return _masked(value if isinstance(value, str) else repr(value), trace)
    starts = (case.started.timestamp() for case in trace.cases[:1])
    is_time = any(
        (start - _NEAR) * ticks < value < (start + _NEAR) * ticks
        for start in starts
        for ticks in _TICKS_A_SECOND
    )
    return VARIES if is_time or value != value else value


def _masked(text: str, trace: Trace) -> str:
    for canary in trace.canaries.values():
        text = text.replace(canary, VARIES)
    return _UUID_OR_TIME.sub(VARIES, text)


def shown_path(path: FieldPath) -> str:
    """A key that does not read as a field's name is data itself, and may be a token."""
    parts = (
        f".{part if _FIELD_NAME.fullmatch(part) else '*'}"
        if isinstance(part, str)
        else f"[{'*' if part is None else part}]"
        for part in path
    )
    return "data" + "".join(parts)
