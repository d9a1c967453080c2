"""What a test writes to SQLite, through whatever library, and the rows that this leaves."""

from __future__ import annotations

import contextlib
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

from temporalio import activity

from tenantkit.draft.calls import Made, line_in_a_test
from tenantkit.draft.stand_ins import subject_of

_SCHEMA = re.compile(r"\s*(CREATE|ALTER|DROP)\b", re.IGNORECASE)
_ROWS = re.compile(r"\s*(INSERT|REPLACE|UPDATE|DELETE)\b", re.IGNORECASE)
_TRANSACTION = re.compile(r"\s*(BEGIN|COMMIT|END|ROLLBACK|SAVEPOINT)\b", re.IGNORECASE)
_SAVEPOINT = re.compile(r".*\b(?:TO|SAVEPOINT)\W+(\w+)", re.IGNORECASE)
_MOST_STATEMENTS = 500
_TRIGGERS = "SELECT 1 FROM sqlite_master WHERE type = 'trigger'"
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
_KEYS = """
SELECT group_concat(name, char(10)) FROM pragma_table_info(:table) WHERE pk UNION
SELECT group_concat(part.name, char(10)) FROM pragma_index_list(:table) AS key,
    pragma_index_info(key.name) AS part WHERE key."unique" GROUP BY key.name
"""


@dataclass(eq=False)
class Row:
    """As it is when the workflow starts, with the values that the database gave it."""

    table: str
    values: dict[str, Any]
    keys: list[list[str]]
    """The columns of each unique key."""
    made: Made
    """The last statement to write it."""
    was_changed: bool = False

    @property
    def content(self) -> tuple[Any, ...]:
        """What two rows have in common if nothing tells them apart."""
        return self.table, *self.values.values()

    def subject_of(self, column: str) -> str:
        """What a column identifies, such as `order` for `order_id` and for the `id` of `orders`."""
        return subject_of(self.table if column == "id" else column)


class _Writes:
    """Those of one connection."""

    def __init__(self) -> None:
        self.all: list[Made] = []
        self._marks: dict[str, int] = {}
        """How many there were at each savepoint. A transaction's start has no name."""

    def undone_by(self, sql: str) -> list[Made]:
        """Follow its transactions. Gives what this statement rolls back."""
        if not (found := _TRANSACTION.match(sql)):
            return []
        verb, savepoint, count = found[1].upper(), _SAVEPOINT.match(sql), len(self.all)
        name = savepoint[1].lower() if savepoint else ""
        undone = self.all[self._marks.get(name, count) :] if verb == "ROLLBACK" else []
        if verb in ("BEGIN", "SAVEPOINT"):
            self._marks = {"": count, **self._marks, name: count}
        elif not savepoint:
            self._marks.clear()
        return undone


@contextlib.contextmanager
def following_sqlite(calls: list[Made]) -> Iterator[None]:
    """Add each write to the list. SQLite puts the values in the text.

    A rollback is added too, with the writes that it undid for its result.
    """
    real = sqlite3.connect

    def connect(database: Any, *args: Any, **options: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = real(database, *args, **options)
        # A connection to a file must close as it would have, when the test lets go of it.
        target = connection if database == ":memory:" else os.fsdecode(database)
        writes = _Writes()

        def on_statement(sql: str) -> None:
            undone = writes.undone_by(sql)
            if (undone or _SCHEMA.match(sql) or _ROWS.match(sql)) and not activity.in_activity():
                # A library's own thread works for the statement that awaits it.
                earlier = (one.line for one in reversed(calls) if one.role == "statement")
                line = line_in_a_test() or next(earlier, None)
                code, given = connect.__code__, {"sql": sql, "database": target}
                calls.append(made := Made(code, "", code, "sql", given, result=undone, line=line))
                writes.all.append(made)

        connection.set_trace_callback(on_statement)
        return connection

    with mock.patch("sqlite3.connect", connect), mock.patch("sqlite3.dbapi2.connect", connect):
        yield


def not_rolled_back(calls: Sequence[Made]) -> list[Made]:
    """The calls, without the rollbacks among them and the writes that those undid."""
    rollbacks = [made for made in calls if made.role == "sql" and made.result]
    gone = {one for made in rollbacks for one in (made, *made.result)}
    return [made for made in calls if made not in gone]


def changes_schema(made: Made) -> bool:
    """Whether the statement is no change of rows."""
    return bool(_SCHEMA.match(made.arguments["sql"]))


def rows_left_by(statements: Sequence[Made]) -> tuple[list[Row], set[Made]]:
    """Runs them again on empty databases. Also gives those that fail there."""
    rows, unclear = list[Row](), set(statements[_MOST_STATEMENTS:])
    for target in dict.fromkeys(made.arguments["database"] for made in statements):
        own, last = list[Row](), ""
        with contextlib.closing(sqlite3.Connection(":memory:", isolation_level=None)) as copy:
            for made in statements[:_MOST_STATEMENTS]:
                sql = made.arguments["sql"]
                # SQLite tells of a statement again for each trigger that it fires.
                is_echo = sql == last and copy.execute(_TRIGGERS).fetchone()
                if made.arguments["database"] == target and not is_echo:
                    try:
                        copy.execute(last := sql)
                    except sqlite3.Error:
                        unclear.add(made)
                    for [table] in copy.execute(_TABLES).fetchall():
                        if table.lower() in sql.lower():
                            own = _updated(own, list(_rows_in(copy, table, made)), table)
        rows += own
    return rows, unclear


def _rows_in(database: sqlite3.Connection, table: str, made: Made) -> Iterator[Row]:
    keys = [key.split("\n") for [key] in database.execute(_KEYS, {"table": table}) if key]
    quoted = table.replace('"', '""')
    found = database.execute(f'SELECT * FROM "{quoted}"')
    columns = [column[0] for column in found.description]
    return (Row(table, dict(zip(columns, values, strict=True)), keys, made) for values in found)


def _updated(rows: Sequence[Row], now: Sequence[Row], table: str) -> list[Row]:
    """A row that changes keeps its place."""
    before, after = (Counter(r.content for r in x if r.table == table) for x in (rows, now))
    new = iter([row for row in now if not _take(before, row)])
    kept = []
    for row in rows:
        if row.table != table or _take(after, row):
            kept.append(row)
        elif changed := next(new, None):
            changed.was_changed = True
            kept.append(changed)
    return [*kept, *new]


def _take(counts: Counter[tuple[Any, ...]], row: Row) -> bool:
    """Whether one more row like this was counted."""
    counts[row.content] -= 1
    return counts[row.content] >= 0
