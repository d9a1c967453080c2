"""Asking a platform's SQL database what it holds, read-only and on a connection of our own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenantkit.model.stored import MOST_ITEMS, Entry, Store, Unreadable
from tenantkit.runtime.observers.stores.contents import Document, at_most
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.unpatched import asyncio

Query = Callable[[str], list[tuple[Any, ...]]]

PATIENCE = 2
"""The real seconds that a database gets for a connection, a lock or a query of ours."""


class Reference(NamedTuple):
    """A foreign key."""

    columns: Sequence[str]
    parent: tuple[str, str]
    """The schema and the name of the table that it refers to."""
    targets: Sequence[str]
    """The columns there. Empty for its primary key."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """What a database's catalogue says of a table or a view."""

    schema: str = ""
    """Empty for the default one."""
    name: str
    columns: Sequence[str]
    keys: Sequence[Sequence[str]] = ()
    """The columns of each unique key, the primary one first."""
    references: Sequence[Reference] = ()
    policies: str | None = None
    """The text of its policies, if row-level security applies to the platform's role."""

    @property
    def collection(self) -> str:
        """Its name in a trace."""
        return f"{self.schema}.{self.name}" if self.schema else self.name

    def entry(self, row: Mapping[str, Any]) -> Entry:
        """One of its rows, of which some columns may be missing."""
        key = self.keys[0] if self.keys and row.keys() >= {*self.keys[0]} else ()
        kind = Entry if self.references else Document
        return kind(self.collection, {name: row[name] for name in key} or None, row)


@dataclass(frozen=True)
class Database:
    """The way to a database that a statement went to."""

    def connected(self, *, waits: bool = True) -> AbstractContextManager[Query]:
        """A read-only connection. One that runs within the platform's call must not wait."""
        raise NotImplementedError

    def describe(self, query: Query, schema: str, name: str) -> Table | None:
        """The table that a statement means by this name."""
        raise NotImplementedError

    def names(self, query: Query) -> list[tuple[str, str]]:
        """The schema and the name of each of the platform's tables."""
        raise NotImplementedError

    def entries(self) -> Iterator[Entry]:
        """Every row that the connection can see."""
        with self.connected() as query:
            for schema, name in self.names(query):
                if table := self.describe(query, schema, name):
                    yield from self._rows(query, table, schema)

    def _rows(self, query: Query, table: Table, schema: str) -> Iterator[Entry]:
        columns = ", ".join(map(quoted, table.columns))
        source = f"{quoted(schema)}.{quoted(table.name)}"
        for row in query(f"SELECT {columns} FROM {source} LIMIT {MOST_ITEMS + 1}"):
            yield table.entry(dict(zip(table.columns, row, strict=False)))


def quoted(name: str, mark: str = '"') -> str:
    """A name as SQL has it."""
    return mark + name.replace(mark, mark * 2) + mark


def quoted_text(value: str) -> str:
    """A text as SQL has it."""
    return quoted(value, "'")


def _entries_of(ways: Sequence[Database]) -> Iterator[Entry]:
    """Row-level security shows each tenant its own rows, so each tenant's settings are tried."""
    if not ways:
        raise Unreadable("tenantkit reads only SQLite and PostgreSQL: add it to `outside_stores`")
    seen: set[str] = set()
    hidden: set[str] = set()
    for way in ways:
        entries, why = at_most(way.entries())
        hidden |= {entry.collection for entry in entries if entry.data is None}
        yield from (e for e in entries if e.data is not None and repr(e) not in seen)
        seen.update(map(repr, entries if len(ways) > 1 else ()))
        if why:
            raise Unreadable(why)
    if hidden and not any(getattr(way, "settings", ()) for way in ways):
        raise Unreadable(f"row-level security hides the rows of {', '.join(sorted(hidden))}")


async def _listed(ways: Sequence[Database]) -> Iterator[Entry]:
    # A connection to a database in memory is likely to belong to this thread.
    is_here = any(getattr(way, "in_memory", None) is not None for way in ways)
    work = functools.partial(at_most, _entries_of(ways))
    entries, why = work() if is_here else await asyncio.to_thread(work)

    def replayed() -> Iterator[Entry]:
        yield from entries
        if why:
            raise Unreadable(why)

    return replayed()


def database_stores(calls: Sequence[Outgoing]) -> Iterator[Store]:
    """Each database that was sent a statement."""
    ways: dict[str, dict[Database, None]] = {}
    for call in calls:
        if call.kind == "sql" and call.operation != "CONNECT":
            known = ways.setdefault(call.url, {})
            if call.source:
                known[call.source.database] = None
    for url, known in ways.items():
        yield Store(url, functools.partial(_listed, list(known)))
