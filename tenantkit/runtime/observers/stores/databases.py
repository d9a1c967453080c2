"""Asking a platform's SQL database what it holds, read-only and on a connection of our own."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from tenantkit.model.stored import MOST_ITEMS, Entry, Store, Unreadable
from tenantkit.runtime.observers.origins import unobserved
from tenantkit.runtime.observers.stores.inventory import FINDERS, at_most
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.unpatched import asyncio

Query = Callable[[str], list[tuple[Any, ...]]]

_PATIENCE = 2
"""The real seconds that a database gets for a connection, a lock or a query of ours."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """What a database's catalogue says of a table or a view."""

    schema: str = ""
    """Empty for the default one."""
    name: str
    columns: Sequence[str]
    keys: Sequence[Sequence[str]] = ()
    """The columns of each unique key, the primary one first."""
    references: Sequence[tuple[Sequence[str], tuple[str, str]]] = ()
    """The columns of each foreign key, with the schema and name of the table that it refers to."""
    policies: str | None = None
    """The text of its policies, if row-level security applies to the platform's role."""

    @property
    def collection(self) -> str:
        """Its name in a trace."""
        return f"{self.schema}.{self.name}" if self.schema else self.name

    def entry(self, row: Mapping[str, Any]) -> Entry:
        """One of its rows, of which some columns may be missing."""
        key = self.keys[0] if self.keys and row.keys() >= {*self.keys[0]} else ()
        return Entry(self.collection, {name: row[name] for name in key} or None, row)


@dataclass(frozen=True)
class Database:
    """The way to a database that a statement went to."""

    dialect: ClassVar[str]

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
    """A name as SQL has it, or a text if the mark is `'`."""
    return mark + name.replace(mark, mark * 2) + mark


def _text(value: str) -> str:
    return quoted(value, "'")


@dataclass(frozen=True)
class SQLite(Database):
    """A database in memory can only be read through the platform's own connection."""

    dialect = "sqlite"
    path: str = ""
    in_memory: Any = None

    @contextmanager
    def connected(self, *, waits: bool = True) -> Iterator[Query]:
        """A SELECT on a cursor of its own begins no transaction, and ends none."""
        sqlite3 = sys.modules["sqlite3"]

        def query(connection: Any, text: str) -> list[tuple[Any, ...]]:
            with closing(sqlite3.Cursor(connection)) as cursor:
                return list(cursor.execute(text))

        if self.in_memory is not None:
            yield functools.partial(query, self.in_memory)
            return
        # With `mode=ro` it could not remove the -wal and -shm files that opening it creates.
        address = f"{Path(self.path).as_uri()}?mode=rw"
        with closing(sqlite3.connect(address, _PATIENCE * waits, uri=True)) as own:
            own.text_factory = lambda data: data.decode(errors="replace")
            own.execute("PRAGMA query_only = ON")
            yield functools.partial(query, own)

    def describe(self, query: Query, schema: str, name: str) -> Table | None:
        """Names are in lower case, since SQLite ignores their case."""
        table = _text(name)
        columns = query(f"SELECT lower(name), pk FROM pragma_table_info({table}) ORDER BY cid")
        unique = query(
            f"SELECT l.name, lower(i.name) FROM pragma_index_list({table}) l,"
            ' pragma_index_info(l.name) i WHERE l."unique" AND NOT l.partial ORDER BY 1, i.seqno'
        )
        foreign = query(
            f'SELECT id, lower("table"), lower("from") FROM pragma_foreign_key_list({table})'
        )
        keys = [[column for column, is_key in columns if is_key]]
        keys += [[row[1] for row in rows] for _, rows in itertools.groupby(unique, lambda r: r[0])]
        references = [
            ([row[2] for row in rows], ("", parent))
            for (_, parent), rows in itertools.groupby(foreign, lambda row: row[:2])
        ]
        found = Table(
            name=name.lower(),
            columns=[column for column, _ in columns],
            keys=[key for key in keys if key and all(key)],
            references=references,
        )
        return found if columns else None

    def names(self, query: Query) -> list[tuple[str, str]]:
        """A virtual table is listed, and not the shadow tables that hold its index."""
        rows = query(
            "SELECT name, sql LIKE 'CREATE VIRTUAL%' FROM sqlite_master WHERE type='table'"
        )
        hidden = ("sqlite_", *(f"{name}_" for name, is_virtual in rows if is_virtual))
        shadows = ("data", "idx", "content", "docsize", "config", "segments", "segdir", "stat")
        shadowed = {prefix + end for prefix in hidden for end in shadows}
        return [
            ("main", name)
            for name, _ in rows
            if not name.startswith("sqlite_") and name not in shadowed
        ]

    def entries(self) -> Iterator[Entry]:
        """A file that has been removed holds nothing, and nor does a closed connection."""
        try:
            if self.in_memory is not None or Path(self.path).exists():
                yield from super().entries()
        except sys.modules["sqlite3"].ProgrammingError as error:
            if "closed" not in str(error):
                raise Unreadable("it is in memory, and only one thread may use it") from None


_DESCRIBE = """
SELECT nullif(n.nspname, 'public')::text, c.relname::text,
  ARRAY(SELECT attname::text FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
  ARRAY(SELECT attnum::text FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
  ARRAY(SELECT array_to_string((indkey::int2[])[0:indnkeyatts - 1], ' ') FROM pg_index
        WHERE indrelid = c.oid AND indisunique AND indpred IS NULL AND indexprs IS NULL
        ORDER BY NOT indisprimary),
  ARRAY(SELECT array_to_string(conkey, ' ') || ':' || s.nspname || ':' || p.relname
        FROM pg_constraint JOIN pg_class p ON p.oid = confrelid
        JOIN pg_namespace s ON s.oid = p.relnamespace WHERE conrelid = c.oid AND contype = 'f'),
  CASE WHEN row_security_active(c.oid) THEN array_to_string(ARRAY(
        SELECT concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
        FROM pg_policy WHERE polrelid = c.oid), ' ') END
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass({})
"""
_NAMES = """
SELECT n.nspname::text, c.relname::text
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'm') AND NOT c.relispartition AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')
  AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
ORDER BY 1, 2
"""


@dataclass(frozen=True)
class Postgres(Database):
    """It is reached with the platform's own driver, login and settings."""

    dialect = "postgres"
    driver: str
    login: tuple[tuple[str, Any], ...] = field(repr=False)
    settings: tuple[tuple[str, str], ...] = ()
    """Such as the role, the search path, and the tenant that policies read."""

    @contextmanager
    def connected(self, *, waits: bool = True) -> Iterator[Query]:
        """The platform's own transaction may hold a lock, which waiting would never outlast."""
        limits = {
            "default_transaction_read_only": "on",
            "standard_conforming_strings": "on",
            "statement_timeout": f"{_PATIENCE}s",
            "lock_timeout": f"{_PATIENCE}s" if waits else "20ms",
        }
        connect = _with_asyncpg if self.driver == "asyncpg" else _with_libpq
        with connect(sys.modules[self.driver], dict(self.login)) as query:
            pairs = (dict(self.settings) | limits).items()
            calls = (f"set_config({_text(name)}, {_text(value)}, false)" for name, value in pairs)
            query(f"SELECT {', '.join(calls)}")
            yield query

    def describe(self, query: Query, schema: str, name: str) -> Table | None:
        """A name with no schema is looked for along the search path."""
        full = ".".join(map(quoted, filter(None, (schema, name))))
        for row in query(_DESCRIBE.format(_text(full))):
            schema, name, columns, numbers, keys, references, policies = row
            named = dict(zip(numbers, columns, strict=True))
            foreign = (reference.split(":", 2) for reference in references)
            return Table(
                schema=schema or "",
                name=name,
                columns=columns,
                keys=[[named[number] for number in key.split()] for key in keys],
                references=[([named[n] for n in key.split()], (s, to)) for key, s, to in foreign],
                policies=policies,
            )
        return None

    def names(self, query: Query) -> list[tuple[str, str]]:
        """Those that the platform's role may read."""
        return [(schema, name) for schema, name in query(_NAMES)]

    def _rows(self, query: Query, table: Table, schema: str) -> Iterator[Entry]:
        if table.policies is None or self.settings:
            yield from super()._rows(query, table, schema)
        else:
            yield Entry(table.collection)  # With no data, it stands for rows that are hidden.


@contextmanager
def _with_libpq(driver: Any, login: dict[str, Any]) -> Iterator[Query]:
    with closing(driver.connect(**login | {"connect_timeout": _PATIENCE})) as own:
        own.autocommit = True

        def query(text: str) -> list[tuple[Any, ...]]:
            with own.cursor() as cursor:
                cursor.execute(text)
                return list(cursor.fetchall())

        yield query


@contextmanager
def _with_asyncpg(driver: Any, login: dict[str, Any]) -> Iterator[Query]:
    """The caller may be on the platform's event loop, so this has its own loop and thread."""
    settings = {"server_settings": dict(login["server_settings"])}
    with ThreadPoolExecutor(1) as thread, closing(asyncio.new_event_loop()) as loop:

        def run(work: Any) -> Any:
            def job() -> Any:
                with unobserved():
                    return loop.run_until_complete(work)

            return thread.submit(job).result()

        own = run(driver.connect(**login | settings, timeout=_PATIENCE))
        try:
            yield lambda text: [tuple(row) for row in run(own.fetch(text))]
        finally:
            run(own.close(timeout=_PATIENCE))


def _entries_of(ways: Sequence[Database]) -> Iterator[Entry]:
    """Row-level security shows each tenant its own rows, so each tenant's settings are tried."""
    if not ways:
        raise Unreadable("tenantkit reads only SQLite and PostgreSQL: add it to `outside_stores`")
    seen: set[str] = set()
    hidden: set[str] = set()
    for way in ways:
        entries = at_most(way.entries())
        hidden |= {entry.collection for entry in entries[0] if entry.data is None}
        yield from (e for e in entries[0] if e.data is not None and repr(e) not in seen)
        seen.update(map(repr, entries[0] if len(ways) > 1 else ()))
        if entries[1]:
            raise Unreadable(entries[1])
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


def _databases(calls: Sequence[Outgoing]) -> Iterator[Store]:
    ways: dict[str, dict[Database, None]] = {}
    for call in calls:
        if call.kind == "sql" and call.operation != "CONNECT":
            known = ways.setdefault(call.url, {})
            if call.source:
                known[call.source.database] = None
    for url, known in ways.items():
        if not known and url.startswith("sqlite:") and not url.endswith((":memory:", ")")):
            known[SQLite(url.removeprefix("sqlite://"))] = None  # Such as a backup.
        yield Store(url, functools.partial(_listed, list(known)))


FINDERS.append(_databases)
