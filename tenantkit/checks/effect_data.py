"""Comparing what effects hold with what they hold in reference runs."""

from __future__ import annotations

import contextlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from tenantkit.model.trace import Effect, Trace

_Path = tuple[str | int | None, ...]
"""Field names and list positions. None stands for any position."""
_Fields = dict[_Path, Counter[object]]

_VARIES = "…"
_UUID_OR_TIME = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?"
    r"|\d\d:\d\d:\d\d(\.\d+)?",
    re.IGNORECASE,
)
# These can be the same in all clean runs, and still differ rightly once a step is retried.
_NAMES_AN_ID = re.compile(r"(^|_)(ids?|uuid|guid|pk|rowid|ref|reference|seq|sequence|serial|etag)$")
# A step makes invoices and payments, but it is usually told whose they are.
_NAMES_A_PARTY = re.compile(
    r"(?:^|_)(account|customer|client|user|tenant|org|organi[sz]ation|owner|member|employee|patient"
    r"|payee|payer|recipient|sender|beneficiary|vendor|supplier|merchant|wallet)_[a-z]+$"
)
_CREATES = re.compile(r"creat|open|insert|add|new")
_ENROLS = re.compile(r"regist|provision|onboard|enrol|sign_?up")
_OWN_ID = ("id", "pk", "rowid", "row_id")
_NAMES_A_TIME_OR_TRY = re.compile(
    r"(^|_)(at|time|timestamp|ts|date|created|updated|modified|expires|expiry|elapsed|latency"
    r"|duration|attempts?|retry|retries|tries|worker|pid)(_(ms|s|seconds|utc|count|number))?$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[- ]")
_FIELD_NAME = re.compile(r"[A-Za-z][a-z]{0,15}([_ -]?[A-Za-z][a-z]{1,15}){0,4}_?\d{0,2}")
_NEAR = timedelta(days=400).total_seconds()
_TICKS_A_SECOND = (1, 10**3, 10**6, 10**9)


class UsualData:
    """What the effects under each key hold in all the reference runs that have that key."""

    def __init__(self, references: Sequence[tuple[Trace, Sequence[Effect]]]) -> None:
        self._seen: dict[str, list[_Held]] = defaultdict(list)
        self._serials = {name for reference in references for name in _serials(*reference)}
        for trace, effects in references:
            for key, held in self._by_key(trace, effects).items():
                self._seen[key].append(held)

    @property
    def varies(self) -> bool:
        """Whether the references differ among themselves."""
        return any(one.fields != seen[0].fields for seen in self._seen.values() for one in seen)

    def changes(self, trace: Trace, effects: Sequence[Effect]) -> dict[str, list[str]]:
        """By key, the paths of the fields that differ. Values may be secret, so none is given."""
        changes = {}
        for key, now in self._by_key(trace, effects).items():
            if paths := list(dict.fromkeys(map(_shown, _changed(now, self._seen.get(key, []))))):
                changes[key] = paths
        return changes

    def _by_key(self, trace: Trace, effects: Sequence[Effect]) -> dict[str, _Held]:
        by_key: dict[str, _Held] = defaultdict(_Held)
        for effect in effects:
            held = by_key[effect.key]
            held.effects += 1
            for path, value in _leaves(effect.data, (), trace):
                name = _name(path)
                steady = _VARIES if name in self._serials else _steady_part(value, name, trace)
                for place in dict.fromkeys((path, _unordered(path))):
                    held.fields[place][steady] += 1
        return by_key


class _Held:
    """The values in the data of one scenario's effects under one key."""

    def __init__(self) -> None:
        self.effects = 0
        self.fields: _Fields = defaultdict(Counter)
        """Each value is here twice if it is in a list: at its position, and at any."""

    def agrees(self, usual: _Held, path: _Path) -> bool:
        """Whether it has the usual values. An effect that is doubled or lost is judged as that."""
        own, others = (held.fields.get(path, Counter()) for held in (self, usual))
        if self.effects == usual.effects:
            return own == others
        return own.keys() <= others.keys() and bool(own) == bool(others)


def _serials(trace: Trace, effects: Sequence[Effect]) -> Iterator[str]:
    """The names of the ids that the run may have generated, and that a retry may so move on."""

    def fields(data: Iterable[Any]) -> set[tuple[str, str]]:
        return {(_name(path), str(v)) for one in data for path, v in _leaves(one, (), trace)}

    cases = {case.run_id for case in trace.cases}
    starts = (event for run in trace.runs if run.run_id in cases for event in run.events[:1])
    given = fields(v.data for start in starts for v in start.values if v.role == "input")
    # Small numbers are equal by chance, so they count only under the same name.
    given_texts = {value for _, value in given if not value.isdigit()}
    held = fields(effect.data for effect in effects)
    results = fields(v.data for call in trace.calls for v in call.values if v.role == "result")
    made = {value for _, value in results} | {value for name, value in held if name in _OWN_ID}
    subjects = " ".join([*(e.key for e in effects), *(call.name for call in trace.calls)]).lower()
    for name, value in held:
        if _NAMES_AN_ID.search(name) and re.search(r"\d", value):
            party = _NAMES_A_PARTY.search(name)
            is_told = party and value not in made and not _creates(subjects, party[1])
            if not (is_told or (name, value) in given or value in given_texts):
                yield name


def _creates(subjects: str, party: str) -> bool:
    """Whether a step or an effect is named as `open_account`, `user/created` or `sign_up` is."""
    is_created = any(party in one and _CREATES.search(one) for one in subjects.split())
    return is_created or bool(_ENROLS.search(subjects))


def _changed(now: _Held, seen: Sequence[_Held]) -> Iterator[_Path]:
    if not seen:
        return
    first = seen[0]
    has_one_shape = all(one.fields.keys() == first.fields.keys() for one in seen)

    named = set()
    paths = dict.fromkeys([*first.fields, *(now.fields if has_one_shape else ())])
    for path in sorted(paths, key=lambda path: None in path):
        anywhere = _unordered(path)
        is_steady = all(one.agrees(first, path) for one in seen)
        if is_steady and anywhere not in named and not now.agrees(first, path):
            named.add(anywhere)
            # Parallel steps may fill a list in either order.
            if not any(now.agrees(one, anywhere) for one in seen):
                yield path


def _unordered(path: _Path) -> _Path:
    return tuple(None if isinstance(part, int) else part for part in path)


def _leaves(data: Any, path: _Path, trace: Trace) -> Iterator[tuple[_Path, object]]:
    if isinstance(data, str) and data.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            data = json.loads(data)
    if isinstance(data, dict) and data:
        for name, item in data.items():
            yield from _leaves(item, (*path, _masked(str(name), trace)), trace)
    elif isinstance(data, list | tuple) and data:
        for position, item in enumerate(data):
            yield from _leaves(item, (*path, position), trace)
    else:
        yield path, data


def _name(path: _Path) -> str:
    name = next((part for part in reversed(path) if isinstance(part, str)), "")
    return _WORD_BREAK.sub("_", name).lower()


def _steady_part(value: Any, name: str, trace: Trace) -> object:
    if _NAMES_A_TIME_OR_TRY.search(name):
        return _VARIES
    if not isinstance(value, int | float):
        return _masked(value if isinstance(value, str) else repr(value), trace)
    starts = (case.started.timestamp() for case in trace.cases[:1])
    is_time = any(
        (start - _NEAR) * ticks < value < (start + _NEAR) * ticks
        for start in starts
        for ticks in _TICKS_A_SECOND
    )
    return _VARIES if is_time or value != value else value


def _masked(text: str, trace: Trace) -> str:
    for canary in trace.canaries.values():
        text = text.replace(canary, _VARIES)
    return _UUID_OR_TIME.sub(_VARIES, text)


def _shown(path: _Path) -> str:
    """A key that does not read as a field's name is data itself, and may be a token."""
    parts = (
        f".{part if _FIELD_NAME.fullmatch(part) else '*'}"
        if isinstance(part, str)
        else f"[{'*' if part is None else part}]"
        for part in path
    )
    return "data" + "".join(parts)
