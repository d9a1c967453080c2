"""What the hooks for SQL share, and those for SQLAlchemy and Django, over any driver."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from tenantkit.runtime.observers.outside.calls import (
    Call,
    around,
    cover,
    hook,
    host_and_port,
    if_moved,
    patches,
)
from tenantkit.runtime.observers.outside.tees import teed
from tenantkit.runtime.state.outgoing import Outgoing

_PORTS = {"postgresql": 5432, "mysql": 3306}


def database_url(vendor: str, host: object, port: object, name: object) -> str:
    """One form for a database, whichever library names it."""
    if vendor == "sqlite":
        path = os.fsdecode(name or ":memory:")  # type: ignore[arg-type]
        is_file = path != ":memory:" and "mode=memory" not in path
        path = (
            os.path.abspath(path.removeprefix("file:").partition("?")[0]) if is_file else ":memory:"
        )
        return f"sqlite:///{path.replace(os.sep, '/').lstrip('/')}"
    host = host if host and not str(host).startswith("/") else "localhost"
    return f"{vendor}://{host_and_port(host, port or _PORTS.get(vendor))}/{name or ''}"


def begin_statement(call: Call, url: str, statement: object, cursor: Any = None) -> Outgoing:
    """Report a statement that is about to run. The cursor will say how many rows it changed."""
    call.refusal = functools.partial(_error_of, call.library, call.target)
    call.loss = None if url.startswith("sqlite") else call.refusal
    text = statement.decode(errors="replace") if isinstance(statement, bytes) else str(statement)
    outgoing = call.begin("sql", url, statement=text)
    if cursor is not None:
        call.succeeded = lambda _: setattr(outgoing, "rows", getattr(cursor, "rowcount", None))
    return outgoing


def _error_of(library: str, target: Any, message: str) -> Exception:
    """What the library raises when its database is away or locked."""
    if library == "sqlalchemy":
        module = getattr(target, "dialect", target).dbapi
    else:
        module = sys.modules["django.db" if "django" in library else library.partition(".")[0]]
    error: Exception = (
        module.ConnectionDoesNotExistError if library == "asyncpg" else module.OperationalError
    )(message)
    return error


def note_parameters(call: Call, position: int, name: str, *, many: bool = False) -> None:
    """Record the argument that holds a statement's parameters, or many sets of them."""
    given = call.argument(position, name)
    assert call.outgoing is not None
    if many:
        call.after_row = []
        source = teed(given, call.outgoing, is_rows=True, then=call.after_row)
        call.replace(position, name, source)
        if source is given:
            call.after_row = None
    elif given is not None:
        # A driver takes any object that can be indexed.
        is_sequence = hasattr(given, "__getitem__") and hasattr(given, "__len__")
        is_plain = isinstance(given, list | tuple) or hasattr(given, "keys") or not is_sequence
        call.outgoing.add_row(given if is_plain else [given[i] for i in range(len(given))])


def _layer(call: Call, url: str, statement: Any, cursor: Any) -> Outgoing:
    """The driver's traffic is what the layer has read, even where the driver has no hook."""
    call.is_layer = call.covers = True
    return begin_statement(call, url, statement, cursor)


# SQLAlchemy


def _engine_url(owner: Any) -> str:
    url = owner.engine.url
    return database_url(url.get_backend_name(), url.host, url.port, url.database)


def _dialect_execute(name: str, call: Call) -> None:
    has_parameters = not name.endswith("no_params")
    if context := call.argument(2 + has_parameters, "context"):
        url = _engine_url(context.root_connection)
        login = context.root_connection.engine.url
        outgoing = _layer(call, url, call.argument(1, "statement"), call.argument(0, "cursor"))
        outgoing.login = login.username or "", login.password or ""
        if has_parameters:
            note_parameters(call, 2, "parameters", many=name.endswith("many"))


_DIALECT_HOOKS = {
    name: around("sqlalchemy", functools.partial(_dialect_execute, name))
    for name in ("do_execute", "do_executemany", "do_execute_no_params")
}


def _hook_dialect(call: Call) -> None:
    """Any dialect may override the methods that call its driver."""
    dialect = type(call.target.dialect)
    for name, one in _DIALECT_HOOKS.items():
        patches.add(next(c for c in dialect.__mro__ if name in vars(c)), name, one)


# A driver in pure Python also uses its socket to connect and to end transactions.
hook(
    "sqlalchemy",
    {
        "engine.Connection._execute_context": _hook_dialect,
        "engine.Connection.execute": if_moved("sql", _engine_url),
        "engine.Connection.exec_driver_sql": if_moved("sql", _engine_url),
        "engine.Connection._commit_impl?": cover,
        "engine.Connection._rollback_impl?": cover,
        "engine.Connection.close": cover,
        "engine.Engine.raw_connection": lambda c: c.connecting("sql", _engine_url(c.target)),
        "engine.Engine.dispose": cover,
    },
)


# Django


def _django_url(database: Any) -> str:
    settings = database.settings_dict
    return database_url(database.vendor, settings["HOST"], settings["PORT"], settings["NAME"])


def _django_execute(call: Call, *, many: bool = False) -> None:
    database = call.target.db
    outgoing = _layer(call, _django_url(database), call.argument(0, "sql"), call.target.cursor)
    outgoing.login = database.settings_dict["USER"], database.settings_dict["PASSWORD"]
    note_parameters(call, 1, "param_list" if many else "params", many=many)


hook(
    "django.db.backends.utils",
    {
        "CursorWrapper._execute": _django_execute,
        "CursorWrapper._executemany": functools.partial(_django_execute, many=True),
        "CursorWrapper.execute": if_moved("sql", lambda cursor: _django_url(cursor.db)),
        "CursorWrapper.executemany": if_moved("sql", lambda cursor: _django_url(cursor.db)),
    },
)
hook(
    "django.db.backends.base.base",
    {
        "BaseDatabaseWrapper.connect": lambda c: c.connecting("sql", _django_url(c.target)),
        **{
            f"BaseDatabaseWrapper.{name}": cover
            for name in ("commit", "rollback", "close", "set_autocommit")
        },
    },
)
