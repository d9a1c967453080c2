"""Hooks for sqlite3 and aiosqlite. They are on the classes, so any connection is heard."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import re
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tenantkit.runtime.observers.origins import working_for
from tenantkit.runtime.observers.outside.calls import HOOKS, Call, current, hook, if_moved, inside
from tenantkit.runtime.observers.outside.executions import follow
from tenantkit.runtime.observers.outside.files import add_contents
from tenantkit.runtime.observers.outside.sql import begin_statement, database_url, note_parameters
from tenantkit.runtime.observers.patches import Wrapped
from tenantkit.runtime.observers.sql.execution import Execution
from tenantkit.runtime.observers.stores.files import UNNAMED
from tenantkit.runtime.observers.stores.sqlite import SQLite
from tenantkit.runtime.state.outgoing import Outgoing

__tracebackhide__ = True

_SCHEMA = re.compile(r"""\b(?:INTO|UPDATE|DELETE\s+FROM)\s+["`\[]?(\w+)["`\]]?\.""", re.IGNORECASE)
_VACUUM_INTO = re.compile(r"\s*VACUUM\b[^;']*\bINTO\s+(?:'([^']*)')?", re.IGNORECASE)
_TO_SEMICOLON = re.compile(r"""(?:[^;'"/-]++|'[^']*+'|"[^"]*+"|--.*+|/\*(?s:.*?)\*/|[^;])*+;?""")
_numbers = itertools.count()
_blobs: weakref.WeakKeyDictionary[Any, tuple[Outgoing, bytes]] = weakref.WeakKeyDictionary()


def _url(connection: Any, schema: str = "main") -> str:
    """SQLite shows no trace callback a statement that is only explained."""
    sqlite3 = sys.modules["sqlite3"]
    # A statement that is cached does not know of databases that were attached since.
    query = "EXPLAIN PRAGMA database_list"
    if schema != "main":
        query += f" -- {next(_numbers)}"
    factory, cursor = connection.text_factory, sqlite3.Cursor(connection)
    try:
        if factory is not bytes:
            connection.text_factory = str
        program = list(sqlite3.Cursor.execute.__wrapped__(cursor, query))
    finally:
        connection.text_factory = factory
    texts = [os.fsdecode(row[5]) for row in program if os.fsdecode(row[1]).startswith("String")]
    paths = dict(zip(map(str.lower, texts[::2]), texts[1::2], strict=True))
    return database_url("sqlite", "", "", paths.get(schema.lower(), paths["main"]))


def _begin(call: Call, text: str) -> Outgoing:
    schema, connection = _SCHEMA.search(text, 0, 500), _connection_of(call.target)
    try:
        url = _url(connection, schema[1] if schema else "main")
    except sys.modules["sqlite3"].DatabaseError as error:
        if getattr(error, "sqlite_errorname", "") != "SQLITE_AUTH":
            raise
        url = f"sqlite:///{UNNAMED}"  # The platform's authorizer allows no PRAGMA.
    return begin_statement(call, url, text)


def _database(target: Any, url: str) -> SQLite:
    if url.endswith((":memory:", UNNAMED)):
        return SQLite(in_memory=_connection_of(target))
    return SQLite(url.removeprefix("sqlite://"), in_transaction=_is_writing(_connection_of(target)))


class _RowFactory:
    """Sees the rows as they are fetched. No hook could, since iterating goes through a C slot."""

    def __init__(self, cursor: Any, execution: Execution) -> None:
        self.original, self._description = cursor.row_factory, cursor.description
        self._names = [column[0] for column in cursor.description]
        self._execution = weakref.ref(execution)

    def __call__(self, cursor: Any, row: tuple[Any, ...]) -> Any:
        # The cursor may since have run a statement that was not observed.
        if cursor.description is self._description and (execution := self._execution()):
            execution.fetched(self._names, [row])
        return row if self.original is None else self.original(cursor, row)


def _around_row_factory(attribute: Wrapped, _: Any, args: Any, options: Any) -> Any:
    """The platform gets and sets only its own factory."""
    ours = attribute()
    if not isinstance(ours, _RowFactory) or (args and isinstance(args[0], _RowFactory)):
        return attribute(*args)
    if args:
        [ours.original] = args
    return ours.original


def _connection_of(target: Any) -> Any:
    return target.connection if isinstance(target, sys.modules["sqlite3"].Cursor) else target


def _execute(call: Call, *, many: bool = False) -> None:
    above = call.above
    if above and above.library == "sqlite3" and above.args and above.args[0] is call.args[0]:
        return  # In some versions of Python, a connection's method calls its cursor's.
    if vacuum := _VACUUM_INTO.match(call.args[0]):
        path = vacuum[1] or call.args[1][0]
        outgoing = begin_statement(call, database_url("sqlite", "", "", path), "VACUUM")
        outgoing.source = Execution(_database(call.target, outgoing.url))
        call.succeeded = lambda _: add_contents(outgoing, path)
    else:
        outgoing = _begin(call, call.args[0])
        note_parameters(call, 1, "", many=many)
        database, connection = _database(call.target, outgoing.url), _connection_of(call.target)
        execution = follow(call, database, in_transaction=connection.in_transaction)
        if outgoing.turn:
            outgoing.holds_lock = functools.partial(_is_writing, connection)

        def succeeded(cursor: Any) -> None:
            if cursor.description:  # The rows of a RETURNING are counted only as they are fetched.
                cursor.row_factory = _RowFactory(cursor, execution)
            else:
                outgoing.rows = cursor.rowcount

        call.succeeded = succeeded


def _is_writing(connection: Any) -> bool:
    with suppress(sys.modules["sqlite3"].ProgrammingError):  # It has been closed.
        return bool(connection.in_transaction)
    return False


def _statements(script: str) -> Iterator[str]:
    statement = ""
    for part in _TO_SEMICOLON.finditer(script):
        statement += part[0]
        # A trigger has semicolons of its own.
        if not part[0] or sys.modules["sqlite3"].complete_statement(statement):
            if statement.strip():
                yield statement.strip()
            statement = ""


def _executescript(call: Call) -> None:
    for statement in _statements(call.args[0]):
        follow(call, _database(call.target, _begin(call, statement).url), in_transaction=False)


def _backup(call: Call) -> None:
    target = call.argument(0, "target")
    outgoing = begin_statement(call, _url(target), "BACKUP")
    path = outgoing.url.removeprefix("sqlite://")
    outgoing.source = Execution(_database(target, outgoing.url))
    call.succeeded = lambda _: add_contents(outgoing, path, f"{path}-wal")


def _open_blob(call: Call) -> None:
    """Assigning to a slice cannot be hooked, so a blob is read as it is closed."""

    def opened(blob: Any) -> None:
        url = _url(call.target, call.options.get("name", "main"))
        outgoing = begin_statement(call, url, f"UPDATE {call.args[0]} SET {call.args[1]} = ?")
        outgoing.is_read, outgoing.source = False, Execution(_database(call.target, url))
        _blobs[blob] = outgoing, hashlib.sha256(blob[:]).digest()

    if not call.options.get("readonly"):
        call.succeeded = opened


def _close_blob(call: Call) -> None:
    if call.target in _blobs:
        outgoing, before = _blobs.pop(call.target)
        contents = call.target[:]
        outgoing.is_read = not outgoing.unread_because
        if hashlib.sha256(contents).digest() == before:
            outgoing.statement = "SELECT"
        else:
            outgoing.add(contents)


hook(
    "sqlite3",
    {
        "Connection.execute": _execute,
        "Connection.executemany": functools.partial(_execute, many=True),
        "Cursor.execute": _execute,
        "Cursor.executemany": functools.partial(_execute, many=True),
        "Cursor.executescript": _executescript,
        "Connection.backup": _backup,
        "Connection.blobopen": _open_blob,
        "Blob.close": _close_blob,
        "Blob.__exit__": _close_blob,
    },
)
HOOKS["sqlite3"]["Cursor.row_factory"] = _around_row_factory


def _hand_to_thread(call: Call) -> None:
    """An aiosqlite connection has one thread, which works for whoever awaits it."""
    work, origin, above = call.args[0], call.origin, current.get()

    @functools.wraps(work)
    def job(*args: Any, **options: Any) -> Any:
        with working_for(origin), inside(above):
            return work(*args, **options)

    call.replace(0, "", job)


_aiosqlite_if_moved = if_moved("sql", lambda _: f"sqlite:///{UNNAMED}")
hook(
    "aiosqlite",
    {
        f"Connection.{name}": _aiosqlite_if_moved
        for name in ("cursor", "execute", "executemany", "executescript")
    },
    awaited={"Connection._execute": _hand_to_thread},
)
