"""Reading an SQLite database's catalogue and rows."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenantkit.model.stored import Entry, Unreadable
from tenantkit.runtime.observers.stores.databases import (
    PATIENCE,
    Database,
    Query,
    Reference,
    Table,
    quoted_text,
)


@dataclass(frozen=True)
class SQLite(Database):
    """A database in memory can only be read through the platform's own connection."""

    path: str = ""
    in_memory: Any = None
    in_transaction: bool = field(default=False, compare=False)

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

        def despite_a_lock(text: str) -> list[tuple[Any, ...]]:
            try:
                return query(own, text)
            except sqlite3.OperationalError as error:
                is_held = error.sqlite_errorname == "SQLITE_BUSY" and self.in_transaction
                if waits or not is_held or Path(f"{self.path}-wal").exists():
                    raise
            # BEGIN EXCLUSIVE shuts out readers, but the file is still while its holder waits for
            # us. An immutable connection takes no lock, and ignores a journal or a -wal file.
            with self._opened("mode=ro&immutable=1", 0) as unlocked:
                return query(unlocked, text)

        # With `mode=ro` it could not remove the -wal and -shm files that opening it creates.
        with self._opened("mode=rw", PATIENCE * waits) as own:
            yield despite_a_lock

    @contextmanager
    def _opened(self, options: str, patience: float) -> Iterator[Any]:
        address = f"{Path(self.path).as_uri()}?{options}"
        with closing(sys.modules["sqlite3"].connect(address, patience, uri=True)) as own:
            own.text_factory = lambda data: data.decode(errors="replace")
            own.execute("PRAGMA query_only = ON")
            yield own

    def describe(self, query: Query, schema: str, name: str) -> Table | None:
        """Names are in lower case, since SQLite ignores their case."""
        table = quoted_text(name)
        columns = query(f"SELECT lower(name), pk FROM pragma_table_info({table}) ORDER BY cid")
        unique = query(
            f"SELECT l.name, lower(i.name) FROM pragma_index_list({table}) l,"
            ' pragma_index_info(l.name) i WHERE l."unique" AND NOT l.partial ORDER BY 1, i.seqno'
        )
        foreign = query(
            'SELECT id, lower("table"), lower("from"), lower("to")'
            f" FROM pragma_foreign_key_list({table})"
        )
        keys = [[column for column, is_key in columns if is_key]]
        keys += [[row[1] for row in rows] for _, rows in itertools.groupby(unique, lambda r: r[0])]
        references = [
            Reference([row[2] for row in rows], ("", rows[0][1]), [r[3] for r in rows if r[3]])
            for rows in (list(group) for _, group in itertools.groupby(foreign, lambda r: r[0]))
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
        shadows = ("data", "idx", "content", "docsize", "config", "segments", "segdir", "stat")
        shadowed = {f"{name}_{end}" for name, is_virtual in rows if is_virtual for end in shadows}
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
