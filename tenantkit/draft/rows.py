"""Repeating what a test wrote to SQLite, as rows that fit the draft's tenants and cases."""

from __future__ import annotations

import itertools
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from tenantkit.draft.calls import Made
from tenantkit.draft.code import (
    FOLDER,
    Code,
    called,
    fill,
    indented,
    joined,
    listing,
    literal,
    unknown,
)
from tenantkit.draft.expressions import Expressions
from tenantkit.draft.sqlite_writes import Row, changes_schema, rows_left_by
from tenantkit.draft.stand_ins import Scope, StandIns


class Rows:
    """There is a gap unless each scenario has a database of its own."""

    def __init__(self, statements: Sequence[Made], code: Expressions, stand_ins: StandIns) -> None:
        self._code, self._stand_ins, self._names = code, stand_ins, stand_ins.names
        self._rows, self._unclear = rows_left_by(statements)
        self._schema = "".join(made.arguments["sql"] for made in filter(changes_schema, statements))
        self._counts = Counter(value for row in self._rows for value in row.values.values())
        alike = defaultdict[object, Iterator[int]](lambda: itertools.count(1))
        self._copies = {row: next(alike[row.content]) for row in self._rows}
        self._texts: dict[str, Code] = {}
        self._own_keys: dict[tuple[str, object], Code] = {}
        self._files: dict[str, Code] = {}

    def unique_values(self) -> Iterator[object]:
        """Those that no two rows may have, whoever's they are."""
        return (row.values[key[0]] for row in self._rows for key in row.keys if len(key) == 1)

    def written(self, made: Made) -> Iterator[Code]:
        """A change of the schema, or the rows that it was the last to write."""
        database, rows = self._database(made), [row for row in self._rows if row.made is made]
        if made in self._unclear or database.uses("unknown"):
            values = (code for row in rows for code in self._values[row])
            yield joined([unknown("a row"), *values])
        elif changes_schema(made):
            yield self._executed(database, literal(made.arguments["sql"].strip()))
        else:
            for row in rows:
                marks = ", ".join("?" * len(row.values))
                how = "REPLACE" if row.was_changed else "IGNORE"
                insert = literal(f"INSERT OR {how} INTO [{row.table}] VALUES ({marks})")
                code = self._executed(database, insert, listing("[", self._values[row], "]"))
                # A draft drops a statement that it has already.
                nth = self._copies[row]
                yield fill("{}  # copy {}", code, literal(nth)) if nth > 1 else code

    def _executed(self, database: Code, *given: Code) -> Code:
        execute = called(fill("{}.execute", database), *given)
        if database in self._files.values():
            return execute
        return fill("with {}:\n{}", database, indented(execute))

    def _database(self, made: Made) -> Code:
        target = made.arguments["database"]
        if isinstance(target, sqlite3.Connection):
            return self._code.of(target, "database", Scope.WORLD)
        path = self._code.of(target, "path", Scope.WORLD)
        if FOLDER.text not in path.text:
            return unknown("a database")
        if path.text not in self._files:
            own, imported = Code(f"self.{self._names.new('database')}"), self._names.imported
            commits = [("isolation_level", literal(None))]
            opened = called(imported("sqlite3", "connect"), path, named=commits)
            closing = called(imported("contextlib", "closing"), opened)
            line = fill("{} = stack.enter_context({})", own, closing)
            self._files[path.text] = Code(own.text, line.needs).needing("world", line.text)
        return self._files[path.text]

    @cached_property
    def _values(self) -> dict[Row, list[Code]]:
        """In the order of insertion, since a row's references follow the keys before it."""
        return {row: list(self._values_of(row).values()) for row in self._rows}

    def _values_of(self, row: Row) -> dict[str, Code]:
        codes = {column: self._stand_in(row, column) for column in row.values}
        if joined(codes.values()).uses("case"):
            with self._stand_ins.with_canaries():
                for column, value in row.values.items():
                    if isinstance(value, str) and self._counts[value] == 1:  # Nothing refers to it.
                        codes[column] = self._written(row, column, Scope.SEED)
        whole = joined(codes.values())
        for first, *others in row.keys:
            key = joined(codes[column] for column in (first, *others))
            if any(whole.uses(kind) and not key.uses(kind) for kind in ("tenant", "case")):
                value, label = row.values[first], str(len(self._own_keys))
                codes[first] = self._stand_ins.own(value, codes[first], whole, label)
                self._own_keys[row.subject_of(first), value] = codes[first]
        return codes

    def _stand_in(self, row: Row, column: str) -> Code:
        """Equal texts stay equal. Equal numbers do only where their names agree."""
        value, subject = row.values[column], row.subject_of(column)
        for (other, old), key in self._own_keys.items():
            if old == value and (isinstance(value, str) or other == subject):
                return key
        if isinstance(value, str):
            return self._texts.setdefault(value, self._written(row, column, Scope.SEED))
        sent = self._stand_ins.subjects_sent(value)
        found = (r.subject_of(c) for r in self._rows for c in r.values if r.values[c] == value)
        is_another = bool(sent) and subject not in sent and not sent.isdisjoint(found)
        return self._written(row, column, Scope.WORLD if is_another else Scope.SEED)

    def _written(self, row: Row, column: str, scope: Scope) -> Code:
        value, name = row.values[column], f"{row.table}_id" if column == "id" else column
        if isinstance(value, str) and f"'{value}'" in self._schema:
            return literal(value)  # A default, or a checked value.
        return self._code.of(value, name, scope)
