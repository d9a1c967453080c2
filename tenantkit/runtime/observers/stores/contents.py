"""Bodies, files and replies as the data of entries."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from tenantkit.model.ownership import Ownership
from tenantkit.model.stored import MOST_ITEMS, Entry, Unreadable
from tenantkit.runtime.state.sent import Sent

MOST_KEPT = 1024 * 1024
"""The size up to which content is held whole, and so can have fields."""
_MOST_RECORDS = 100
"""Of one tenant in one file, so that a long file does not use up a store's items."""


@dataclass(frozen=True)
class Expiring(Entry):
    """An entry that its store will remove, by a clock that tests cannot move."""

    left: timedelta = timedelta(0)


class Document(Entry):
    """A row of a table with no parent, so that a JSON column may be all that names its owner."""


def content_of(sent: Sent) -> Any:
    """Its fields or its bytes. Of a large one, only its hash and its canaries."""
    if (whole := sent.whole(MOST_KEPT)) is not None:
        return decoded(whole)
    tenants, digest, _ = sent.searched()
    return " ".join([digest, *(sent.backlog.canaries.of[tenant] for tenant in tenants)])


def decoded(data: Any) -> Any:
    """The value of a JSON object or array. Anything else stays as it is."""
    if isinstance(data, str | bytes) and data[:1] in ("{", "[", b"{", b"["):
        with suppress(ValueError, RecursionError):
            return json.loads(data)
    return data


def with_records(entry: Entry, ownership: Ownership) -> list[Entry]:
    """An entry that was read, and a record inside it for each further tenant that owns one."""
    records: dict[str | None, Entry] = {}
    for record in _records_in(entry.data):
        owner, _ = ownership.of_fields(record)
        if owner and owner not in records:
            records[owner] = Entry(entry.collection, entry.key, record)
    return [entry, *(one for one in records.values() if one.data is not entry.data)]


def records_by_tenant(entry: Entry, ownership: Ownership) -> Iterator[Entry]:
    """Each tenant's records in JSON or JSON Lines.

    A record is its own key, so one that a deletion adds is told from one that it leaves.
    """
    lines = entry.data.splitlines() if isinstance(entry.data, bytes) else [entry.data]
    counts = Counter[str]()
    for owner, record in _owned([decoded(line) for line in lines], ownership):
        counts[owner] += 1
        if counts[owner] <= _MOST_RECORDS:
            yield Entry(entry.collection, [entry.key, record], record, tenant=owner)


def _owned(data: Any, ownership: Ownership) -> Iterator[tuple[str, Any]]:
    """The outermost records that name a tenant in a field, or are filed under its id."""
    waiting = [data]
    for one in waiting:
        if isinstance(one, list):
            waiting += one
        elif isinstance(one, dict) and (owner := ownership.of_fields(one)[0]):
            yield owner, one
        elif isinstance(one, dict):
            for name, value in one.items():
                if owner := ownership.of_key(name):
                    values = value if isinstance(value, list) else [value]
                    yield from ((owner, {name: each}) for each in values if each)
                else:
                    waiting.append(value)


def _records_in(data: Any) -> Iterator[dict[str, Any]]:
    waiting = [data]
    while waiting:
        if isinstance(one := waiting.pop(), dict):
            yield one
            waiting += one.values()
        elif isinstance(one, list):
            waiting += one


def at_most(entries: Iterable[Entry]) -> tuple[list[Entry], str]:
    """The entries up to the limit or an `Unreadable`, and why they are not all."""
    listed: list[Entry] = []
    try:
        for entry in itertools.islice(entries, MOST_ITEMS + 1):
            listed.append(entry)
    except Unreadable as error:
        return listed, str(error)
    is_cut = len(listed) > MOST_ITEMS
    return listed[:MOST_ITEMS], f"it holds over {MOST_ITEMS:,} items" if is_cut else ""
