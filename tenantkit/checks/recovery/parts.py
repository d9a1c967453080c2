"""Reducing what is stored to the records that should be the same in every run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from tenantkit.checks.fields import (
    NAMES_A_PARTY,
    NAMES_AN_ID,
    VARIES,
    FieldPath,
    leaves_of,
    name_of,
    shown_path,
    steady_part,
    unordered,
)
from tenantkit.model.stored import Part
from tenantkit.model.trace import Trace


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{words})s?(?![a-z])", re.IGNORECASE)


_TRIES = "attempt|retry|retries|tries"
# A correct platform's table, key or file of such a name does show that a step was retried.
_BOOKKEEPING = _any_word(
    rf"{_TRIES}|audit|audit_?log|error|lock|lease|heartbeat|cache|rate_?limit|seq|sequence"
    r"|tmp$|tmp\w{8}$"
)
_LOG = _any_word("log|event|history|journal|trail|trace|outbox")
_A_TRY = _any_word(_TRIES)
_CHANGES_WITH_A_RETRY = _any_word(
    f"{_TRIES}|version|revision|error|lease|lock|locked|claimed|fence|replayed|duplicate"
)
_SEEN = _any_word("seen")
_SIGHTING = _any_word("last|first|time|deliveries|repeat|copies|second|sec|milli|micro|nano")
_PLURAL = re.compile(r"[a-z]{2}[^_su]s(?![a-z])")
_TRY_OR_TIME_IN_TEXT = re.compile(rf"(?i)(?:{_TRIES})\W{{0,3}}\d+|\b\d{{10,19}}(?:\.\d+)?\b")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def stored_parts(
    collection: str, key: str, data: Any, trace: Trace, digest: Callable[[Any], str]
) -> tuple[Part, ...]:
    """The records in a row, key, object or file. Bookkeeping has none."""
    if _BOOKKEEPING.search(collection) or _BOOKKEEPING.search(key):
        return ()
    if isinstance(data, str) and "\n" in data:
        is_one_document = any(path for path, _ in leaves_of(data, (), trace))
        data = data if is_one_document else data.splitlines()
    may_be_log = bool(_LOG.search(f"{collection} {key}"))
    return tuple(parts_of(key, data, trace, digest, may_be_log=may_be_log))


def parts_of(
    key: str, data: Any, trace: Trace, digest: Callable[[Any], str], *, may_be_log: bool = False
) -> Iterator[Part]:
    """One for the data, and one for each element of its lists, whose order does not count."""
    records: dict[FieldPath, list[tuple[FieldPath, object]]] = defaultdict(list, {(): []})
    for path, value in leaves_of(data, (), trace):
        depth = max((at + 1 for at, step in enumerate(path) if isinstance(step, int)), default=0)
        records[path[:depth]].append((path, value))
    for where, leaves in records.items():
        text = " ".join([key, *(str(value) for _, value in leaves)])
        fields: dict[str, str] = {}
        for path, value in leaves:
            steady, shown = _steady(value, name_of(path), trace), shown_path(unordered(path))
            mark = "#" if _NUMBER.fullmatch(str(steady)) else ""
            fields[mark + digest([unordered(path), str(steady)])] = shown
        yield Part(
            path=shown_path(unordered(where)),
            fields=fields,
            cases=tuple({case.key: None for case in trace.cases if _names(text, case.key)}),
            may_be_log=may_be_log or any(_A_TRY.search(name_of(path)) for path, _ in leaves),
        )


def is_number(value: str) -> bool:
    """Whether this digest, of a part's field, is that of a number."""
    return value.startswith("#")


def _steady(value: object, name: str, trace: Trace) -> object:
    # A sequence moves on when an insert is refused or a row is replaced.
    is_made = isinstance(value, int) or not NAMES_A_PARTY.search(name)
    is_serial = is_made and NAMES_AN_ID.search(name) and re.search(r"\d", str(value))
    if is_serial or _CHANGES_WITH_A_RETRY.search(name) or _is_a_sighting(name):
        return VARIES
    steady = steady_part(value, name, trace)
    return _TRY_OR_TIME_IN_TEXT.sub(VARIES, steady) if isinstance(steady, str) else steady


def _is_a_sighting(name: str) -> bool:
    """`times_seen` is about the record, and a retry moves it. `tokens_seen` is an amount."""
    return bool(_SEEN.search(name) and (_SIGHTING.search(name) or not _PLURAL.search(name)))


def _names(text: str, key: str) -> bool:
    return key in text and bool(re.search(rf"{re.escape(key)}(?!\d)", text))
