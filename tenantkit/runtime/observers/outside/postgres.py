"""Hooks for PostgreSQL's drivers: psycopg 3, psycopg2 and asyncpg."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tenantkit.runtime.observers.origins import unobserved
from tenantkit.runtime.observers.outside.calls import (
    Call,
    Recorder,
    cover,
    hook,
    host_and_port,
    if_moved,
)
from tenantkit.runtime.observers.outside.executions import follow_in
from tenantkit.runtime.observers.outside.files import add_contents
from tenantkit.runtime.observers.outside.sql import begin_statement, database_url, note_parameters
from tenantkit.runtime.observers.outside.tees import as_buffer, teed
from tenantkit.runtime.observers.sql.execution import Execution
from tenantkit.runtime.observers.sql.sessions import Session
from tenantkit.runtime.observers.stores.databases import Postgres
from tenantkit.runtime.state.outgoing import Outgoing

_url = functools.partial(database_url, "postgresql")
_IDLE = 0
"""libpq's status of a connection that is in no transaction."""


class _Driver(NamedTuple):
    """How to ask one driver's connection about itself."""

    name: str
    login: Callable[[Any], dict[str, Any]]
    is_idle: Callable[[Any], bool]
    is_closed: Callable[[Any], bool]


_connections: weakref.WeakKeyDictionary[Any, tuple[Postgres, Session]] = weakref.WeakKeyDictionary()
_last_statement: weakref.WeakKeyDictionary[Any, Outgoing] = weakref.WeakKeyDictionary()
"""By connection or cursor, the statement that any rows which come back are from."""


def _follow(call: Call, driver: _Driver, connection: Any) -> Execution:
    assert call.outgoing is not None
    if connection not in _connections:
        alive = weakref.ref(connection)
        _connections[connection] = (
            Postgres(driver.name, tuple(driver.login(connection).items())),
            Session(lambda: alive() is not None and not driver.is_closed(alive())),
        )
    database, session = _connections[connection]
    login = dict(database.login)
    call.outgoing.login = login.get("user", ""), login.get("password") or ""
    return follow_in(call, database, session, functools.partial(driver.is_idle, connection))


def _awaiting_rows(call: Call, source: Any) -> Execution | None:
    """A statement that was not observed may have come since, but not within one attempt."""
    outgoing = _last_statement.get(source) if source is not None else None
    return outgoing.source if outgoing and outgoing.origin.attempt is call.origin.attempt else None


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


# psycopg 3: a cursor knows how a statement ended, and all else is heard as libpq is given it.

_PSYCOPG = _Driver(
    "psycopg",
    lambda pgconn: {one.keyword.decode(): one.val.decode() for one in pgconn.info if one.val},
    lambda pgconn: pgconn.transaction_status == _IDLE,
    lambda pgconn: bool(pgconn.status),
)


def _psycopg_execute(name: str, *, many: bool = False) -> Recorder:
    def record(call: Call) -> None:
        pgconn = call.target.connection.pgconn
        _last_statement[pgconn] = _on_cursor(call, call.argument(0, "query"))
        note_parameters(call, 1, name, many=many)
        _follow(call, _PSYCOPG, pgconn)

    return record


def _psycopg_result(call: Call) -> None:
    """Every kind of cursor hands each result to its transformer. One of our own reads it."""
    result, connection = call.argument(0, "result"), call.target.connection
    execution = _awaiting_rows(call, connection and connection.pgconn)
    if execution and result is not None and result.ntuples:
        with unobserved():
            own = type(call.target)()
            own.set_pgresult(result, format=call.options.get("format"))
            names = [result.fname(at).decode(errors="replace") for at in range(result.nfields)]
            execution.fetched(names, (own.load_row(at, tuple) for at in range(result.ntuples)))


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
        _follow(call, _PSYCOPG, call.target)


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
        "Cursor.execute": _psycopg_execute("params"),
        "Cursor.executemany": _psycopg_execute("params_seq", many=True),
        "pq.PGconn.exec_": _libpq_statement,
        "pq.PGconn.exec_params": _libpq_statement,
        "pq.PGconn.send_query": _libpq_statement,
        "pq.PGconn.send_query_params": _libpq_statement,
        "pq.PGconn.prepare": _libpq_prepare,
        "pq.PGconn.send_prepare": _libpq_prepare,
        "pq.PGconn.exec_prepared": _libpq_prepared,
        "pq.PGconn.send_query_prepared": _libpq_prepared,
        "pq.PGconn.put_copy_data": _libpq_copy_data,
        "adapt.Transformer.set_pgresult": _psycopg_result,
    },
    awaited={
        "AsyncConnection.connect": _psycopg_connect,
        "AsyncCursor.execute": _psycopg_execute("params"),
        "AsyncCursor.executemany": _psycopg_execute("params_seq", many=True),
    },
)


# psycopg2. Every cursor class, and each helper in `extras`, ends in these methods.


_PSYCOPG2 = _Driver(
    "psycopg2",
    lambda connection: {
        name: value
        for name, value in (
            connection.info.dsn_parameters | {"password": connection.info.password}
        ).items()
        if value
    },
    lambda connection: connection.info.transaction_status == _IDLE,
    lambda connection: bool(connection.closed),
)


def _psycopg2_execute(name: str, *, many: bool = False) -> Recorder:
    def record(call: Call) -> None:
        cursor = call.target
        outgoing = _last_statement[cursor] = _on_cursor(call, call.argument(0, "query"))
        note_parameters(call, 1, name, many=many)

        def succeeded(_: object) -> None:
            outgoing.rows = cursor.rowcount
            if cursor.name is None and cursor.description and cursor.rowcount > 0:
                _peek(cursor, outgoing.source)

        call.succeeded = succeeded
        _follow(call, _PSYCOPG2, cursor.connection)

    return record


def _peek(cursor: Any, execution: Execution) -> None:
    """Iterating goes through a C slot. But the whole result is in memory, and can be reread."""
    base, factory = sys.modules["psycopg2"].extensions.cursor, cursor.row_factory
    try:
        cursor.row_factory = None
        with unobserved():
            rows = iter(functools.partial(base.fetchone, cursor), None)
            execution.fetched([column[0] for column in cursor.description], rows)
    finally:
        cursor.row_factory = factory
        base.scroll(cursor, 0, "absolute")


def _psycopg2_fetch(call: Call) -> None:
    """A named cursor's rows are on the server until they are fetched."""
    cursor = call.target
    if cursor.name is not None and (execution := _awaiting_rows(call, cursor)):

        def succeeded(found: Any) -> None:
            rows = found if type(found) is list else [found] * (found is not None)
            values = (row.values() if isinstance(row, dict) else row for row in rows)
            execution.fetched([column[0] for column in cursor.description], values)

        call.succeeded = succeeded


def _psycopg2_end(call: Call, *, commits: bool) -> None:
    if known := _connections.get(call.target):
        call.succeeded = lambda _: known[1].end(commits=commits)


def _psycopg2_reset(call: Call) -> None:
    if known := _connections.get(call.target):
        call.succeeded = lambda _: known[1].forget()


def _psycopg2_connect(call: Call) -> None:
    _libpq_connect(call, sys.modules["psycopg2"].extensions.parse_dsn(call.argument(0, "dsn")))


def _callproc(call: Call) -> None:
    _on_cursor(call, f"SELECT * FROM {call.argument(0, 'procname')}()")
    note_parameters(call, 1, "parameters")
    _follow(call, _PSYCOPG2, call.target.connection)


def _copy_from(call: Call) -> None:
    outgoing = _on_cursor(call, f"COPY {call.argument(1, 'table')} FROM STDIN")
    call.replace(0, "file", teed(call.argument(0, "file"), outgoing))
    _follow(call, _PSYCOPG2, call.target.connection)


def _copy_expert(call: Call) -> None:
    outgoing, file = _on_cursor(call, call.argument(0, "sql")), call.argument(1, "file")
    if "STDIN" in outgoing.statement.upper():
        call.replace(1, "file", teed(file, outgoing))
    _follow(call, _PSYCOPG2, call.target.connection)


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
        "extensions.cursor.execute": _psycopg2_execute("vars"),
        "extensions.cursor.executemany": _psycopg2_execute("vars_list", many=True),
        **{f"extensions.cursor.fetch{n}": _psycopg2_fetch for n in ("one", "many", "all")},
        "extensions.connection.commit": functools.partial(_psycopg2_end, commits=True),
        "extensions.connection.rollback": functools.partial(_psycopg2_end, commits=False),
        "extensions.connection.reset": _psycopg2_reset,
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


def _asyncpg_login(connection: Any) -> dict[str, Any]:
    address, given = connection._addr, connection._params
    is_tcp = isinstance(address, tuple)
    host, port = address if is_tcp else (os.path.dirname(address), address.rpartition(".")[2])
    is_encrypted = connection._transport.get_extra_info("ssl_object") is not None
    return {
        "host": host,
        "port": int(port),
        "user": given.user,
        "password": given.password if isinstance(given.password, str) else None,
        "database": given.database,
        "ssl": is_encrypted and given.ssl,
        "server_settings": tuple((given.server_settings or {}).items()),
    }


_ASYNCPG = _Driver(
    "asyncpg",
    _asyncpg_login,
    lambda connection: not connection.is_in_transaction(),
    lambda connection: connection.is_closed(),
)


def _asyncpg_statement(call: Call, text: str, note: Recorder | None = None) -> Outgoing:
    """`note` records its parameters."""
    connection, call.covers = getattr(call.target, "_connection", call.target), True
    outgoing = begin_statement(call, _asyncpg_url(connection._addr, connection._params), text)

    def succeeded(result: Any) -> None:
        rows, status = result[:2] if isinstance(result, tuple) else (result, result)
        status = status.decode() if isinstance(status, bytes) else status
        if isinstance(status, str) and (count := status.rpartition(" ")[2]).isdecimal():
            outgoing.rows = int(count)
        _keep_records(outgoing.source, rows)

    call.succeeded = succeeded
    if note:
        note(call)
    _follow(call, _ASYNCPG, connection)
    return outgoing


def _keep_records(execution: Execution, records: Any) -> None:
    if isinstance(records, list) and records:
        # The platform's own class of record may override how it is read.
        base = sys.modules["asyncpg"].Record
        execution.fetched(list(base.keys(records[0])), map(base.values, records))


def _asyncpg_simple(call: Call) -> None:
    if len(call.args) < 2:  # With parameters, it calls `_execute`.
        _asyncpg_statement(call, call.argument(0, "query"))


def _asyncpg_execute(call: Call, *, many: bool = False) -> None:
    if call.options.get("ignore_custom_codec"):  # It is looking up a type.
        cover(call)
    else:
        note = functools.partial(note_parameters, position=1, name="args", many=many)
        _asyncpg_statement(call, call.argument(0, "query"), note)


def _asyncpg_prepared(call: Call, *, many: bool = False) -> None:
    note = functools.partial(note_parameters, position=0, name="args", many=many)
    _asyncpg_statement(call, call.target._query, note)


def _asyncpg_cursor(call: Call) -> None:
    cursor = call.target

    def note(_: Call) -> None:
        assert call.outgoing is not None
        call.outgoing.add_row(cursor._args)

    _last_statement[cursor._connection] = _asyncpg_statement(call, cursor._query, note)


def _asyncpg_cursor_fetch(call: Call) -> None:
    cover(call)
    if execution := _awaiting_rows(call, call.target._connection):
        call.succeeded = functools.partial(_keep_records, execution)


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
        "cursor.BaseCursor._exec": _asyncpg_cursor_fetch,
        "cursor.BaseCursor._close_portal": cover,
        "cursor.Cursor.forward": cover,
        "Connection._get_statement": cover,
        "Connection._cancel": cover,
        "Connection.close": cover,
    },
)
