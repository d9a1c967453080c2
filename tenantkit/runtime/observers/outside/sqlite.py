"""Hooks for sqlite3, whose classes are written in C and cannot be patched."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from typing import Any

from tenantkit.runtime.observers.outside.calls import (
    Hooks,
    Wrapped,
    argument,
    is_observed,
    watching,
)
from tenantkit.runtime.observers.outside.sql import (
    begin_statement,
    database_url,
    replaced,
    with_parameters,
)

_METHODS = ("execute", "executemany", "executescript")
_FACTORY_POSITION = 5


def _connect(connect: Wrapped, _: Any, args: Any, options: Any) -> Any:
    base = argument(args, options, _FACTORY_POSITION, "factory") or _plain_connection()
    if not isinstance(base, type) or hasattr(base, "_tenantkit_url"):
        return connect(*args, **options)
    options = options if len(args) > _FACTORY_POSITION else options | {"factory": base}
    args, options = replaced(args, options, _FACTORY_POSITION, "factory", _connection_class(base))
    connection = connect(*args, **options)
    connection._tenantkit_url = database_url(
        "sqlite", "", "", argument(args, options, 0, "database")
    )
    return connection


def _plain_connection() -> Any:
    return sys.modules["_sqlite3"].Connection


def _statement_method(base: Any, name: str) -> Wrapped:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        run = getattr(base, name)
        if not args or not is_observed():
            return run(self, *args, **options)
        connection = self if hasattr(self, "_tenantkit_url") else self.connection
        outgoing = begin_statement(connection._tenantkit_url, args[0])
        if len(args) > 1:
            given = with_parameters(outgoing, args[1], many=name == "executemany")
            args = (args[0], given, *args[2:])
        with watching(outgoing):
            cursor = run(self, *args, **options)
        # With RETURNING, rows are counted only as they are fetched.
        if "RETURNING" not in outgoing.statement.upper():
            outgoing.rows = getattr(cursor, "rowcount", None)
        return cursor

    return method


def _subclass(base: type, **members: Any) -> type:
    methods = {name: _statement_method(base, name) for name in _METHODS}
    return type(base.__name__, (base,), {"__module__": base.__module__, **methods, **members})


_cursor_class = functools.cache(_subclass)


@functools.cache
def _connection_class(base: Any) -> type:
    def cursor(self: Any, factory: Any = None) -> Any:
        if factory is None and base.cursor is not _plain_connection().cursor:
            return base.cursor(self)  # The platform's own class chooses its cursors.
        factory = factory or sys.modules["_sqlite3"].Cursor
        return base.cursor(self, _cursor_class(factory) if isinstance(factory, type) else factory)

    def on_a_new_cursor(name: str) -> Wrapped:
        kind = _cursor_class(sys.modules["_sqlite3"].Cursor)
        return lambda self, *args: getattr(_plain_connection().cursor(self, kind), name)(*args)

    # These give back their cursor, on which more statements may be run.
    inherited = [n for n in _METHODS if getattr(base, n) is getattr(_plain_connection(), n)]
    shortcuts = {name: on_a_new_cursor(name) for name in inherited}
    return _subclass(base, cursor=cursor, _tenantkit_url="", **shortcuts)


def trace_open_connections() -> None:
    """Those opened before the hook only show their statements, and not what came of them."""
    if "_sqlite3" not in sys.modules:
        return
    kind = _plain_connection()
    for connection in [one for one in gc.get_referrers(kind) if type(one) is kind]:
        with contextlib.suppress(sys.modules["_sqlite3"].Error):  # Closed, or another thread's.
            cursor = connection.cursor()
            cursor.row_factory = None
            url = database_url(
                "sqlite", "", "", cursor.execute("PRAGMA database_list").fetchall()[0][2]
            )
            connection.set_trace_callback(functools.partial(_traced, url))


def _traced(url: str, statement: str) -> None:
    if is_observed():
        begin_statement(url, statement, is_exact=False)


HOOKS: Hooks = {"sqlite3": {"connect": _connect}, "sqlite3.dbapi2": {"connect": _connect}}
