"""Hooks for asyncpg. What these hooks do not cover shows on its socket, as unread."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from tenantkit.runtime.observers.outside.calls import (
    Call,
    Recorder,
    cover,
    hook,
)
from tenantkit.runtime.observers.outside.files import add_contents
from tenantkit.runtime.observers.outside.postgres.connections import (
    Driver,
    awaiting_rows,
    follow_on,
    last_statement,
    postgres_url,
)
from tenantkit.runtime.observers.outside.sql import begin_statement, note_parameters
from tenantkit.runtime.observers.outside.tees import teed
from tenantkit.runtime.observers.sql.execution import Execution
from tenantkit.runtime.state.outgoing import Outgoing


def _asyncpg_url(address: Any, parameters: Any) -> str:
    host, port = address if isinstance(address, tuple) else ("", address.rpartition(".")[2])
    return postgres_url(host, port, parameters.database)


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


_ASYNCPG = Driver(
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
    follow_on(call, _ASYNCPG, connection)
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

    last_statement[cursor._connection] = _asyncpg_statement(call, cursor._query, note)


def _asyncpg_cursor_fetch(call: Call) -> None:
    cover(call)
    if execution := awaiting_rows(call, call.target._connection):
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
