"""Comparing what effects hold with what they hold in reference runs."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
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
from tenantkit.model.trace import Effect, Trace

_Fields = dict[FieldPath, Counter[object]]

_CREATES = re.compile(r"creat|open|insert|add|new")
_ENROLS = re.compile(r"regist|provision|onboard|enrol|sign_?up")
_OWN_ID = ("id", "pk", "rowid", "row_id")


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
            if paths := list(
                dict.fromkeys(map(shown_path, _changed(now, self._seen.get(key, []))))
            ):
                changes[key] = paths
        return changes

    def _by_key(self, trace: Trace, effects: Sequence[Effect]) -> dict[str, _Held]:
        by_key: dict[str, _Held] = defaultdict(_Held)
        for effect in effects:
            held = by_key[effect.key]
            held.effects += 1
            for path, value in leaves_of(effect.data, (), trace):
                name = name_of(path)
                steady = VARIES if name in self._serials else steady_part(value, name, trace)
                for place in dict.fromkeys((path, unordered(path))):
                    held.fields[place][steady] += 1
        return by_key


class _Held:
    """The values in the data of one scenario's effects under one key."""

    def __init__(self) -> None:
        self.effects = 0
        self.fields: _Fields = defaultdict(Counter)
        """Each value is here twice if it is in a list: at its position, and at any."""

    def agrees(self, usual: _Held, path: FieldPath) -> bool:
        """Whether it has the usual values. An effect that is doubled or lost is judged as that."""
        own, others = (held.fields.get(path, Counter()) for held in (self, usual))
        if self.effects == usual.effects:
            return own == others
        return own.keys() <= others.keys() and bool(own) == bool(others)


def _serials(trace: Trace, effects: Sequence[Effect]) -> Iterator[str]:
    """The names of the ids that the run may have generated, and that a retry may so move on."""

    def fields(data: Iterable[Any]) -> set[tuple[str, str]]:
        return {(name_of(path), str(v)) for one in data for path, v in leaves_of(one, (), trace)}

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
        if NAMES_AN_ID.search(name) and re.search(r"\d", value):
            party = NAMES_A_PARTY.search(name)
            is_told = party and value not in made and not _creates(subjects, party[1])
            if not (is_told or (name, value) in given or value in given_texts):
                yield name


def _creates(subjects: str, party: str) -> bool:
    """Whether a step or an effect is named as `open_account`, `user/created` or `sign_up` is."""
    is_created = any(party in one and _CREATES.search(one) for one in subjects.split())
    return is_created or bool(_ENROLS.search(subjects))


def _changed(now: _Held, seen: Sequence[_Held]) -> Iterator[FieldPath]:
    if not seen:
        return
    first = seen[0]
    has_one_shape = all(one.fields.keys() == first.fields.keys() for one in seen)

    named = set()
    paths = dict.fromkeys([*first.fields, *(now.fields if has_one_shape else ())])
    for path in sorted(paths, key=lambda path: None in path):
        anywhere = unordered(path)
        is_steady = all(one.agrees(first, path) for one in seen)
        if is_steady and anywhere not in named and not now.agrees(first, path):
            named.add(anywhere)
            # Parallel steps may fill a list in either order.
            if not any(now.agrees(one, anywhere) for one in seen):
                yield path
