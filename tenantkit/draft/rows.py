"""Repeating what a test wrote to SQLite, through whatever library."""

from __future__ import annotations

import contextlib
import json
import re
import sqlite3
from collections.abc import Iterator
from typing import Any
from unittest import mock

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from temporalio import activity

from tenantkit.draft.calls import Made, line_in_a_test
from tenantkit.draft.code import (
    FOLDER,
    Code,
    Names,
    called,
    fill,
    indented,
    joined,
    listing,
    literal,
    text_of,
    unknown,
)
from tenantkit.draft.expressions import Expressions
from tenantkit.draft.stand_ins import KEY, TENANT, Scope

_SCHEMA = re.compile(r"\s*(CREATE|ALTER|DROP)\b", re.IGNORECASE)
_ROWS = re.compile(r"\s*(INSERT|REPLACE|UPDATE|DELETE)\b", re.IGNORECASE)


@contextlib.contextmanager
def following_sqlite(calls: list[Made]) -> Iterator[None]:
    """Add each write to the list. SQLite puts the values in the text."""
    real = sqlite3.connect

    def connect(database: Any, *args: Any, **options: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = real(database, *args, **options)
        if activity.in_activity():
            return connection

        # A connection to a file must close as it would have, when the test lets go of it.
        target = connection if str(database) == ":memory:" else database

        def on_statement(sql: str) -> None:
            if (_SCHEMA.match(sql) or _ROWS.match(sql)) and not activity.in_activity():
                code, given = connect.__code__, {"sql": sql, "database": target}
                calls.append(Made(code, "", code, "sql", given, line=line_in_a_test()))

        connection.set_trace_callback(on_statement)
        return connection

    with mock.patch("sqlite3.connect", connect), mock.patch("sqlite3.dbapi2.connect", connect):
        yield


class Rows:
    """Each value becomes a parameter, so that a row fits the draft's tenants and cases."""

    def __init__(self, code: Expressions, names: Names) -> None:
        self._code, self._names = code, names
        self._columns: dict[str, list[str]] = {}
        self._values: dict[object, Code] = {}
        self._keys: dict[tuple[str, object], Code] = {}
        self._files: dict[str, Code] = {}

    def written(self, made: Made) -> Code:
        """It has a gap unless each scenario has a database of its own."""
        sql, database = made.arguments["sql"], self._database(made)
        given = [literal(" ".join(sql.split()) if "--" not in sql else sql)]
        with contextlib.suppress(SqlglotError):
            tree = sqlglot.parse_one(sql, dialect="sqlite")
            if isinstance(tree, exp.Create) and isinstance(tree.this, exp.Schema):
                self._columns[tree.this.this.name] = [one.name for one in tree.this.expressions]
            elif isinstance(tree, exp.Insert | exp.Update | exp.Delete):
                return self._executed(database, *self._with_parameters(tree))
        return self._executed(database, *given) if _SCHEMA.match(sql) else unknown("a row")

    def _executed(self, database: Code, *given: Code) -> Code:
        execute = called(fill("{}.execute", database), *given)
        if database in self._files.values():
            return execute
        return fill("with {}:\n{}", database, indented(execute))

    def _database(self, made: Made) -> Code:
        target = made.arguments["database"]
        if isinstance(target, sqlite3.Connection):
            return self._code.of(target, "database", Scope.WORLD)
        path = self._code.of(str(target), "path", Scope.WORLD)
        if FOLDER.text not in path.text:
            return unknown("a database")
        if path.text not in self._files:
            own = Code(f"self.{self._names.new('database')}")
            opened = called(
                fill("{}.connect", self._names.imported("sqlite3")),
                path,
                named=[("isolation_level", literal(None))],
            )
            closing = called(self._names.imported("contextlib", "closing"), opened)
            line = fill("{} = stack.enter_context({})", own, closing)
            self._files[path.text] = Code(own.text, line.needs).needing("world", line.text)
        return self._files[path.text]

    def _with_parameters(self, tree: Any) -> tuple[Code, Code]:
        parameters: dict[str, Code] = {}
        key = None
        for node in list(tree.find_all(exp.Literal, exp.HexString)):
            value = bytes.fromhex(node.this) if isinstance(node, exp.HexString) else _value_of(node)
            if value != "now":
                column = self._column_of(node, tree)
                name = re.sub(r"\W", "_", column, flags=re.ASCII)
                name += f"_{len(parameters)}" * (name in parameters)
                parameters[name] = self._stand_in(value, column)
                node.replace(exp.var(f":{name}"))
                key = value if name == "id" else key
        if isinstance(tree, exp.Insert) and key is not None:
            parameters["id"] = self._key(next(tree.find_all(exp.Table)).name, key, parameters)
        # Another tenant's turn, or a second start of the case, may have put the row there.
        if isinstance(tree, exp.Insert) and not tree.args.get("alternative"):
            tree.set("alternative", "IGNORE")
        pairs = (fill("{}: {}", literal(name), code) for name, code in parameters.items())
        return literal(tree.sql(dialect="sqlite")), listing("{", pairs, "}")

    def _key(self, table: str, value: object, row: dict[str, Code]) -> Code:
        """A row that each tenant or case gets needs a key for each, and references follow it."""
        whole = joined(row.values())
        if row["id"].uses("tenant", "case") or not whole.uses("tenant", "case"):
            return row["id"]
        owner: list[Code | str] = [TENANT, "-", KEY] if whole.uses("case") else [TENANT]
        key = text_of(*owner, f"-{len(self._keys)}")
        if isinstance(value, int):
            key = fill("{}({}.encode())", self._names.imported("zlib", "crc32"), key)
        self._keys[table, value] = key
        return key

    def _stand_in(self, value: Any, column: str) -> Code:
        """Equal values stay equal, as the keys of related tables must."""
        for (table, old), key in self._keys.items():
            names_it = column.endswith("_id") and table.startswith(column[:-4] or column)
            if old == value and (names_it or isinstance(value, str)):
                return key
        if isinstance(value, str) and value[:1] in ("{", "["):
            with contextlib.suppress(ValueError):
                data = self._code.of(json.loads(value), column, Scope.SEED)
                return called(fill("{}.dumps", self._names.imported("json")), data)
        if not isinstance(value, str):
            return self._code.of(value, column, Scope.SEED)
        return self._values.setdefault(value, self._code.of(value, column, Scope.SEED))

    def _column_of(self, node: Any, tree: Any) -> str:
        node = node.parent if isinstance(node.parent, exp.Neg) else node
        if isinstance(node.parent, exp.EQ) and isinstance(node.parent.left, exp.Column):
            return str(node.parent.left.name)
        if isinstance(tree, exp.Insert) and isinstance(node.parent, exp.Tuple):
            listed = [one.name for one in tree.this.expressions]
            columns = listed or self._columns.get(tree.this.name, [])
            return str([*columns[node.index :], "value"][0])
        return "value"


def _value_of(node: Any) -> str | int | float:
    if node.is_string:
        return str(node.this)
    return int(node.this) if node.this.isdecimal() else float(node.this)
