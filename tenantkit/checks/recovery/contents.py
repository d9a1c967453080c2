"""What a scenario's stores held at one moment, in a form that scenarios can be compared in."""

from __future__ import annotations

import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenantkit.model.outside import OutsideCall
from tenantkit.model.stored import Item, Part
from tenantkit.model.trace import Trace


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


class Contents:
    """Records are not matched by key, since a serial number depends on who came first."""

    def __init__(self, trace: Trace, moment: str = "end") -> None:
        taken = [one for one in trace.inventories if one.moment == moment]
        whole = [one for one in taken if not one.unread_because]
        self.unread = {one.store: one.unread_because for one in taken if one.unread_because}
        self.schemes = Counter(scheme_of(one.store) for one in whole)
        """How many stores of each kind were read."""
        self.shelves: dict[Shelf, list[Record]] = defaultdict(list)
        self._stores = {one.store for one in whole}
        for item in (item for one in whole for item in one.items):
            for part in item.parts:
                shelf = _shelf_of(item)._replace(path=part.path)
                self.shelves[shelf].append(Record(part, item.label, item.owner))

    def on(self, shelf: Shelf) -> Sequence[Record]:
        """The records there."""
        return self.shelves.get(shelf, ())

    def values(self, shelf: Shelf) -> Counter[str]:
        """How often each field has each value there."""
        return Counter(value for record in self.on(shelf) for value in record.part.fields)

    def shows(self, write: OutsideCall) -> bool:
        """Whether the store that a call wrote to was read."""
        return stores_of(write) <= self._stores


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
