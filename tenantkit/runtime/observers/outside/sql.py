"""Hooks for PostgreSQL's drivers, and for SQLAlchemy and Django over any driver."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tenantkit.histories.plain import plain
from tenantkit.runtime.observers.outside.calls import (
    Hook,
    Hooks,
    Wrapped,
    argument,
    begin,
    host_and_port,
    is_observed,
    unless_seen_below,
    watching,
)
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


def begin_statement(url: str, statement: object, *, is_exact: bool = True) -> Outgoing:
    """Report a statement that is about to run."""
    outgoing = begin("sql", url, is_exact=is_exact)
    text = statement.decode(errors="replace") if isinstance(statement, bytes) else str(statement)
    outgoing.statement = text
    return outgoing


def with_parameters(outgoing: Outgoing, given: Any, *, many: bool) -> Any:
    """Note a statement's parameters, and give what to pass on in their place."""

    def noting(rows: Iterable[Any]) -> Iterator[Any]:
        for row in rows:
            outgoing.parameters.append(plain(row, _contents))
            yield row

    if many and isinstance(given, Iterable) and not isinstance(given, Collection):
        return noting(given)
    if given is not None and not isinstance(given, Collection):
        outgoing.is_read = False
    elif given is not None:
        outgoing.parameters += [plain(row, _contents) for row in (given if many else [given])]
    return given


def _contents(value: object) -> object:
    """psycopg's JSON wrapper cuts its own text short."""
    return getattr(value, "obj", None) or str(value)


def replaced(args: Any, options: Any, position: int, name: str, value: Any) -> tuple[Any, Any]:
    """A call's arguments, with another value for one of them if that one was given."""
    if position < len(args):
        return (*args[:position], value, *args[position + 1 :]), options
    return args, options | {name: value} if name in options else options


# psycopg


def _psycopg_url(cursor: Any) -> str:
    connection = cursor.connection
    if connection.closed:
        return database_url("postgresql", "", "", "")
    info = connection.info
    return database_url("postgresql", info.host, info.port, info.dbname)


def _psycopg_statement(cursor: Any, query: Any) -> Outgoing:
    text = query.as_string(cursor) if hasattr(query, "as_string") else query
    return begin_statement(_psycopg_url(cursor), text)


@contextmanager
def _psycopg_call(cursor: Any, args: Any, options: Any, name: str) -> Iterator[tuple[Any, Any]]:
    outgoing = _psycopg_statement(cursor, argument(args, options, 0, "query"))
    given = with_parameters(outgoing, argument(args, options, 1, name), many=name != "params")
    with watching(outgoing):
        yield replaced(args, options, 1, name, given)
    outgoing.rows = cursor.rowcount


def _psycopg_execute(name: str, execute: Wrapped, cursor: Any, args: Any, options: Any) -> Any:
    if not is_observed():
        return execute(*args, **options)
    with _psycopg_call(cursor, args, options, name) as (args, options):
        return execute(*args, **options)


def _psycopg_execute_async(
    name: str, execute: Wrapped, cursor: Any, args: Any, options: Any
) -> Any:
    async def observed() -> Any:
        with _psycopg_call(cursor, args, options, name) as (new_args, new_options):
            return await execute(*new_args, **new_options)

    return observed() if is_observed() else execute(*args, **options)


def _psycopg_stream(stream: Wrapped, cursor: Any, args: Any, options: Any) -> Any:
    if is_observed():
        outgoing = _psycopg_statement(cursor, argument(args, options, 0, "query", "statement"))
        with_parameters(outgoing, argument(args, options, 1, "params"), many=False)
        outgoing.is_read = "STDIN" not in outgoing.statement.upper()  # COPY sends its rows later.
    return stream(*args, **options)


def _psycopg_connect(connect: Wrapped, _: Any, args: Any, options: Any) -> Any:
    """libpq opens its own sockets, which the hook on Python's does not see."""
    if is_observed():
        psycopg = sys.modules["psycopg"]
        given = psycopg.conninfo.conninfo_to_dict(argument(args, options, 0, "conninfo") or "")
        given |= {name: options[name] for name in ("host", "port") if options.get(name)}
        hosts = str(given.get("host") or os.getenv("PGHOST", "")).split(",")
        ports = str(given.get("port") or os.getenv("PGPORT", "")).split(",") * len(hosts)
        for host, port in zip(hosts, ports, strict=False):
            if host and not host.startswith("/"):
                url = f"tcp://{host_and_port(host, port or _PORTS['postgresql'])}"
                begin("connection", url, "connect", psycopg.OperationalError)
    return connect(*args, **options)


# asyncpg


def _asyncpg_call(name: str, send: Wrapped, target: Any, args: Any, options: Any) -> Any:
    if not is_observed():
        return send(*args, **options)
    # A prepared statement has its text already, so its first argument is a parameter.
    is_prepared = hasattr(target, "get_query")
    connection, first = (target._connection, 0) if is_prepared else (target, 1)
    address = connection._addr
    host, port = address if isinstance(address, tuple) else ("", address.rpartition(".")[2])
    url = database_url("postgresql", host, port, connection._params.database)
    if name.startswith("copy"):
        outgoing = begin_statement(
            url, f"COPY {argument(args, options, 0, 'table_name')} FROM STDIN"
        )
        outgoing.is_read = "records" in options
        args, options = replaced(
            args,
            options,
            9,
            "records",
            with_parameters(outgoing, options.get("records"), many=True),
        )
    else:
        text = target.get_query() if is_prepared else argument(args, options, 0, "query", "command")
        outgoing = begin_statement(url, text)
        if name.endswith("many"):
            rows = with_parameters(outgoing, argument(args, options, first, "args"), many=True)
            args, options = replaced(args, options, first, "args", rows)
        else:
            with_parameters(outgoing, args[first:] or None, many=False)

    async def observed() -> Any:
        with watching(outgoing):
            result = await send(*args, **options)
        if name == "execute" and (count := str(result).rpartition(" ")[2]).isdecimal():
            outgoing.rows = int(count)
        return result

    return send(*args, **options) if name == "cursor" else observed()


# SQLAlchemy and Django, for drivers that have no hook.


def _layer(url: str, statement: Any, given: Any, cursor: Any, many: bool, run: Wrapped) -> Any:
    outgoing = begin_statement(url, statement, is_exact=False)
    given = with_parameters(outgoing, given, many=many)
    with unless_seen_below(outgoing):
        result = run(given)
    outgoing.rows = getattr(cursor, "rowcount", None)
    return result


def _sqlalchemy_execute(name: str, execute: Wrapped, _: Any, args: Any, options: Any) -> Any:
    has_parameters = not name.endswith("no_params")
    context = argument(args, options, 2 + has_parameters, "context")
    if context is None or not is_observed():
        return execute(*args, **options)
    url = context.root_connection.engine.url
    database = database_url(url.get_backend_name(), url.host, url.port, url.database)
    given, many = args[2] if has_parameters else None, name.endswith("many")
    return _layer(database, args[1], given, args[0], many, lambda _: execute(*args, **options))


def _django_execute(name: str, execute: Wrapped, wrapper: Any, args: Any, options: Any) -> Any:
    if not is_observed():
        return execute(*args, **options)
    settings = wrapper.db.settings_dict
    url = database_url(wrapper.db.vendor, settings["HOST"], settings["PORT"], settings["NAME"])

    def run(given: Any) -> Any:
        return execute(args[0], given, *args[2:], **options)

    return _layer(url, args[0], args[1], wrapper.cursor, name.endswith("many"), run)


def _each(hook: Wrapped, owner: str, *names: str) -> dict[str, Hook]:
    return {f"{owner}.{name}": functools.partial(hook, name) for name in names}


_FETCHES = ("executemany", "fetch", "fetchrow", "fetchval", "fetchmany", "cursor")
HOOKS: Hooks = {
    "psycopg": {
        "connect": _psycopg_connect,
        "Connection.connect": _psycopg_connect,
        "AsyncConnection.connect": _psycopg_connect,
        "Cursor.execute": functools.partial(_psycopg_execute, "params"),
        "Cursor.executemany": functools.partial(_psycopg_execute, "params_seq"),
        "ServerCursor.execute": functools.partial(_psycopg_execute, "params"),
        "AsyncCursor.execute": functools.partial(_psycopg_execute_async, "params"),
        "AsyncCursor.executemany": functools.partial(_psycopg_execute_async, "params_seq"),
        "AsyncServerCursor.execute": functools.partial(_psycopg_execute_async, "params"),
        **{
            f"{c}.{m}": _psycopg_stream
            for c in ("Cursor", "AsyncCursor")
            for m in ("stream", "copy")
        },
    },
    "asyncpg.connection": _each(
        _asyncpg_call, "Connection", "execute", "copy_records_to_table", "copy_to_table", *_FETCHES
    ),
    "asyncpg.prepared_stmt": _each(_asyncpg_call, "PreparedStatement", *_FETCHES),
    "sqlalchemy.engine.default": _each(
        _sqlalchemy_execute,
        "DefaultDialect",
        "do_execute",
        "do_executemany",
        "do_execute_no_params",
    ),
    "django.db.backends.utils": _each(_django_execute, "CursorWrapper", "_execute", "_executemany"),
}
