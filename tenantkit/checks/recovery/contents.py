"""What a scenario's stores held at one moment, in a form that scenarios can be compared in."""

from __future__ import annotations

import functools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from tenantkit.checks.fields import steady_part
from tenantkit.checks.recovery.parts import is_number, parts_of
from tenantkit.model.outside import OutsideCall
from tenantkit.model.stored import Item, Part
from tenantkit.model.trace import Effect, Trace


class Shelf(NamedTuple):
    """Where records of one kind are. A store's port or name may be new in each scenario."""

    scheme: str
    collection: str
    path: str = ""


class Record(NamedTuple):
    """A part, with how to name it and whose it is."""

    part: Part
    label: str
    owner: str | None


@dataclass(frozen=True)
class Contents:
    """Records are not matched by key, since a serial number depends on who came first."""

    shelves: Mapping[Shelf, Sequence[Record]]
    stores: Set[str] = frozenset()
    """Those that were read whole."""
    unread: Mapping[str, str] = field(default_factory=dict)
    """The others, each with the reason."""

    @property
    def schemes(self) -> Counter[str]:
        """How many stores of each kind were read."""
        return Counter(map(scheme_of, self.stores))

    def on(self, shelf: Shelf) -> Sequence[Record]:
        """The records there."""
        return self.shelves.get(shelf, ())

    def values(self, shelf: Shelf) -> Counter[str]:
        """How often each field has each value there."""
        return Counter(value for record in self.on(shelf) for value in record.part.fields)

    def loses_amounts(self, later: Contents) -> bool:
        """Whether a number has changed by then, or a record has gone."""
        return any(
            len(later.on(shelf)) < len(records)
            or any(map(is_number, self.values(shelf) - later.values(shelf)))
            for shelf, records in self.shelves.items()
        )

    def shows(self, write: OutsideCall) -> bool:
        """Whether the store that a call wrote to was read."""
        return stores_of(write) <= self.stores


def stored_at(trace: Trace, moment: str = "end") -> Contents:
    """What the inventories of that moment list."""
    taken = [one for one in trace.inventories if one.moment == moment]
    unread = {one.store: one.unread_because for one in taken if one.unread_because}
    shelves = defaultdict(list)
    for item in (item for one in taken if one.store not in unread for item in one.items):
        for part in item.parts:
            shelf = _shelf_of(item)._replace(path=part.path)
            shelves[shelf].append(Record(part, f"{item.label} ({shelf.scheme})", item.owner))
    return Contents(dict(shelves), {one.store for one in taken} - unread.keys(), unread)


def effects_as_contents(effects: Iterable[Effect], trace: Trace) -> Contents:
    """Effects whose keys differ only in their numbers share a shelf."""
    shelves = defaultdict(list)
    for effect in effects:
        kind = re.sub(r"\d+", "", str(steady_part(effect.key, "", trace)))
        for part in parts_of(effect.key, {"key": effect.key, "data": effect.data}, trace, repr):
            shelves[Shelf("", kind, part.path)].append(Record(part, effect.key, None))
    return Contents(dict(shelves))


def usual_values(references: Iterable[Contents], shelf: Shelf) -> Counter[str]:
    """Those that every reference has."""
    return functools.reduce(operator.and_, (one.values(shelf) for one in references))


def scheme_of(url: str) -> str:
    """The kind of store."""
    return url.partition("://")[0]


def stores_of(write: OutsideCall) -> set[str]:
    """The URLs of the stores that a call wrote to."""
    return {item.store for item in _items_of(write)} or {write.destination}


def reaches(write: OutsideCall, shelf: Shelf) -> bool:
    """Whether a call may have written there. One that shows no items may have written anywhere."""
    if items := _items_of(write):
        return any(_shelf_of(item) == shelf._replace(path="") for item in items)
    return scheme_of(write.destination) == shelf.scheme


def _items_of(write: OutsideCall) -> tuple[Item, ...]:
    return (*write.written, *write.changed, *write.deleted)


def _shelf_of(item: Item) -> Shelf:
    return Shelf(scheme_of(item.store), item.collection)
