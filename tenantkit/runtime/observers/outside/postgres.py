"""Hooks for PostgreSQL's drivers: psycopg 3, psycopg2 and asyncpg."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from tenantkit.runtime.observers.outside.calls import (
    Call,
    Recorder,
    cover,
    hook,
    host_and_port,
    if_moved,
)
from tenantkit.runtime.observers.outside.files import add_contents
from tenantkit.runtime.observers.outside.sql import begin_statement, database_url, note_parameters
from tenantkit.runtime.observers.outside.tees import as_buffer, teed
from tenantkit.runtime.state.outgoing import Outgoing

_url = functools.partial(database_url, "postgresql")


def _libpq_connect(call: Call, given: Mapping[str, Any]) -> None:
    """libpq opens its own sockets, which the hooks on Python's do not see."""
    call.refusal = sys.modules[call.library].OperationalError
    call.origin.attempt.passwords.add(str(given.get("password") or ""))
    hosts = str(given.get("host") or given.get("hostaddr") or os.getenv("PGHOST", "")).split(",")
    ports = str(given.get("port") or os.getenv("PGPORT", "")).split(",") * len(hosts)
    for host, port in zip(hosts, ports, strict=False):
        if host and not host.startswith("/"):
            call.ask_to_connect(f"tcp://{host_and_port(host, port or 5432)}")
    call.connecting("sql", _url(hosts[0], ports[0], given.get("dbname")))


def _connection_url(connection: Any) -> str:
    info = connection.info
    return _url(info.host, info.port, info.dbname)


def _on_cursor(call: Call, query: Any) -> Outgoing:
    cursor = call.target
    text = query.as_string(cursor) if hasattr(query, "as_string") else query
    return begin_statement(call, _connection_url(cursor.connection), text, cursor)


def _execute(name: str, *, many: bool = False) -> Recorder:
    def record(call: Call) -> None:
        _on_cursor(call, call.argument(0, "query"))
        note_parameters(call, 1, name, many=many)

    return record


# psycopg 3: a cursor knows how a statement ended, and all else is heard as libpq is given it.

_last_statement: weakref.WeakKeyDictionary[Any, Outgoing] = weakref.WeakKeyDictionary()


def _psycopg_connect(call: Call) -> None:
    given = sys.modules["psycopg"].conninfo.conninfo_to_dict(call.argument(0, "conninfo") or "")
    _libpq_connect(call, given | {name: value for name, value in call.options.items() if value})


def _pgconn_url(pgconn: Any) -> str:
    return _url(pgconn.host.decode(), pgconn.port.decode(), pgconn.db.decode())


def _libpq_statement(call: Call, *, is_prepared: bool = False) -> None:
    above = call.above
    if not (above and above.library == "psycopg" and above.outgoing):
        text = call.argument(0, "command", "name")
        text = b"EXECUTE " + text if is_prepared else text
        _last_statement[call.target] = begin_statement(call, _pgconn_url(call.target), text)
        note_parameters(call, 1, "param_values")


def _libpq_prepare(call: Call) -> None:
    above = call.above
    if not (above and above.library == "psycopg" and above.outgoing):
        text = b"PREPARE %s AS %s" % (call.argument(0, "name"), call.argument(1, "command"))
        begin_statement(call, _pgconn_url(call.target), text)


def _libpq_copy_data(call: Call) -> None:
    outgoing = _last_statement.get(call.target)
    if outgoing is None or outgoing.origin.attempt is not call.origin.attempt:
        outgoing = begin_statement(call, _pgconn_url(call.target), "COPY")
        _last_statement[call.target] = outgoing
    call.outgoing, data = outgoing, as_buffer(call.argument(0, "buffer"))
    call.succeeded = lambda is_queued: outgoing.add(data if is_queued else None)


_libpq_prepared = functools.partial(_libpq_statement, is_prepared=True)
hook(
    "psycopg",
    {
        "connect": _psycopg_connect,
        "Connection.connect": _psycopg_connect,
        "Connection.cursor": if_moved("sql", _connection_url),
        "AsyncConnection.cursor": if_moved("sql", _connection_url),
        "Cursor.execute": _execute("params"),
        "Cursor.executemany": _execute("params_seq", many=True),
        "pq.PGconn.exec_": _libpq_statement,
        "pq.PGconn.exec_params": _libpq_statement,
        "pq.PGconn.send_query": _libpq_statement,
        "pq.PGconn.send_query_params": _libpq_statement,
        "pq.PGconn.prepare": _libpq_prepare,
        "pq.PGconn.send_prepare": _libpq_prepare,
        "pq.PGconn.exec_prepared": _libpq_prepared,
        "pq.PGconn.send_query_prepared": _libpq_prepared,
        "pq.PGconn.put_copy_data": _libpq_copy_data,
    },
    awaited={
        "AsyncConnection.connect": _psycopg_connect,
        "AsyncCursor.execute": _execute("params"),
        "AsyncCursor.executemany": _execute("params_seq", many=True),
    },
)


# psycopg2. Every cursor class, and each helper in `extras`, ends in these methods.


def _psycopg2_connect(call: Call) -> None:
    _libpq_connect(call, sys.modules["psycopg2"].extensions.parse_dsn(call.argument(0, "dsn")))


def _callproc(call: Call) -> None:
    _on_cursor(call, f"SELECT * FROM {call.argument(0, 'procname')}()")
    note_parameters(call, 1, "parameters")


def _copy_from(call: Call) -> None:
    outgoing = _on_cursor(call, f"COPY {call.argument(1, 'table')} FROM STDIN")
    call.replace(0, "file", teed(call.argument(0, "file"), outgoing))


def _copy_expert(call: Call) -> None:
    outgoing, file = _on_cursor(call, call.argument(0, "sql")), call.argument(1, "file")
    if "STDIN" in outgoing.statement.upper():
        call.replace(1, "file", teed(file, outgoing))


_large_objects: dict[int, str] = {}


def _open_large_object(call: Call) -> None:
    """A large object does not say which connection it belongs to."""
    url = _connection_url(call.target)
    call.succeeded = lambda opened: _large_objects.update({id(opened): url})
    if path := call.argument(3, "new_file"):
        add_contents(begin_statement(call, url, "SELECT lo_import()"), path)


def _write_large_object(call: Call) -> None:
    url = _large_objects[id(call.target)]
    begin_statement(call, url, "SELECT lowrite()").add(call.argument(0))


hook(
    "psycopg2",
    {
        "_connect": _psycopg2_connect,
        "extensions.connection.cursor": if_moved("sql", _connection_url),
        "extensions.connection.lobject": _open_large_object,
        "extensions.lobject.write": _write_large_object,
        "extensions.cursor.execute": _execute("vars"),
        "extensions.cursor.executemany": _execute("vars_list", many=True),
        "extensions.cursor.callproc": _callproc,
        "extensions.cursor.copy_from": _copy_from,
        "extensions.cursor.copy_expert": _copy_expert,
        "extensions.cursor.copy_to": lambda call: _on_cursor(
            call, f"COPY {call.argument(1, 'table')} TO STDOUT"
        ),
    },
)


# asyncpg. What these hooks do not cover shows on its socket, as unread.


def _asyncpg_url(address: Any, parameters: Any) -> str:
    host, port = address if isinstance(address, tuple) else ("", address.rpartition(".")[2])
    return _url(host, port, parameters.database)


def _asyncpg_connect(call: Call) -> None:
    parameters = call.options["params"]
    if isinstance(parameters.password, str):  # It may be a function.
        call.origin.attempt.passwords.add(parameters.password)
    call.connecting("sql", _asyncpg_url(call.options["addr"], parameters))


def _asyncpg_statement(call: Call, text: str) -> Outgoing:
    connection, call.covers = getattr(call.target, "_connection", call.target), True
    outgoing = begin_statement(call, _asyncpg_url(connection._addr, connection._params), text)

    def count_rows(result: Any) -> None:
        status = result[1].decode() if isinstance(result, tuple) else result
        if isinstance(status, str) and (count := status.rpartition(" ")[2]).isdecimal():
            outgoing.rows = int(count)

    call.succeeded = count_rows
    return outgoing


def _asyncpg_simple(call: Call) -> None:
    if len(call.args) < 2:  # With parameters, it calls `_execute`.
        _asyncpg_statement(call, call.argument(0, "query"))


def _asyncpg_execute(call: Call, *, many: bool = False) -> None:
    if call.options.get("ignore_custom_codec"):  # It is looking up a type.
        return cover(call)
    _asyncpg_statement(call, call.argument(0, "query"))
    return note_parameters(call, 1, "args", many=many)


def _asyncpg_prepared(call: Call, *, many: bool = False) -> None:
    _asyncpg_statement(call, call.target._query)
    note_parameters(call, 0, "args", many=many)


def _asyncpg_cursor(call: Call) -> None:
    _asyncpg_statement(call, call.target._query).add_row(call.target._args)
    call.succeeded = None


def _asyncpg_copy_in(call: Call) -> None:
    outgoing, source = _asyncpg_statement(call, call.args[0]), call.argument(1, "source")
    if isinstance(source, str | os.PathLike) or (type(source) is bytes and os.path.isfile(source)):
        add_contents(outgoing, source)
    else:
        call.replace(1, "source", teed(source, outgoing))


def _asyncpg_copy_records(call: Call) -> None:
    _asyncpg_statement(call, f"COPY {call.argument(0, 'table_name')} FROM STDIN")
    note_parameters(call, 1, "records", many=True)


hook(
    "asyncpg",
    {"Connection.terminate": cover},
    awaited={
        "connect_utils._connect_addr": _asyncpg_connect,
        "Connection.execute": _asyncpg_simple,
        "Connection._execute": _asyncpg_execute,
        "Connection._executemany": functools.partial(_asyncpg_execute, many=True),
        "Connection._copy_in": _asyncpg_copy_in,
        "Connection._copy_out": lambda call: _asyncpg_statement(call, call.args[0]),
        "Connection.copy_records_to_table": _asyncpg_copy_records,
        "prepared_stmt.PreparedStatement._PreparedStatement__bind_execute": _asyncpg_prepared,
        **{
            f"prepared_stmt.PreparedStatement.{name}": functools.partial(
                _asyncpg_prepared, many=True
            )
            for name in ("executemany", "fetchmany?")
        },
        "cursor.BaseCursor._bind": _asyncpg_cursor,
        "cursor.BaseCursor._bind_exec": _asyncpg_cursor,
        "cursor.BaseCursor._exec": cover,
        "cursor.BaseCursor._close_portal": cover,
        "cursor.Cursor.forward": cover,
        "Connection._get_statement": cover,
        "Connection._cancel": cover,
        "Connection.close": cover,
    },
)
