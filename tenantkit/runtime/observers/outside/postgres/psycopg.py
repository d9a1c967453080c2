"""Hooks for psycopg 3. A cursor knows how a statement ended, and libpq is heard for the rest."""

from __future__ import annotations

import functools
import sys
from typing import Any

from tenantkit.runtime.observers.origins import unobserved
from tenantkit.runtime.observers.outside.calls import (
    Call,
    Recorder,
    hook,
    if_moved,
)
from tenantkit.runtime.observers.outside.postgres.connections import (
    IDLE,
    Driver,
    awaiting_rows,
    connection_url,
    follow_on,
    last_statement,
    libpq_connect,
    on_cursor,
    postgres_url,
)
from tenantkit.runtime.observers.outside.sql import begin_statement, note_parameters
from tenantkit.runtime.observers.outside.tees import as_buffer

_PSYCOPG = Driver(
    "psycopg",
    lambda pgconn: {one.keyword.decode(): one.val.decode() for one in pgconn.info if one.val},
    lambda pgconn: pgconn.transaction_status == IDLE,
    lambda pgconn: bool(pgconn.status),
)


def _psycopg_execute(name: str, *, many: bool = False) -> Recorder:
    def record(call: Call) -> None:
        pgconn = call.target.connection.pgconn
        last_statement[pgconn] = on_cursor(call, call.argument(0, "query"))
        note_parameters(call, 1, name, many=many)
        follow_on(call, _PSYCOPG, pgconn)

    return record


def _psycopg_result(call: Call) -> None:
    """Every kind of cursor hands each result to its transformer. One of our own reads it."""
    result, connection = call.argument(0, "result"), call.target.connection
    execution = awaiting_rows(call, connection and connection.pgconn)
    if execution and result is not None and result.ntuples:
        with unobserved():
            own = type(call.target)()
            own.set_pgresult(result, format=call.options.get("format"))
            names = [result.fname(at).decode(errors="replace") for at in range(result.nfields)]
            execution.fetched(names, (own.load_row(at, tuple) for at in range(result.ntuples)))


def _psycopg_connect(call: Call) -> None:
    given = sys.modules["psycopg"].conninfo.conninfo_to_dict(call.argument(0, "conninfo") or "")
    libpq_connect(call, given | {name: value for name, value in call.options.items() if value})


def _pgconn_url(pgconn: Any) -> str:
    return postgres_url(pgconn.host.decode(), pgconn.port.decode(), pgconn.db.decode())


def _libpq_statement(call: Call, *, is_prepared: bool = False) -> None:
    above = call.above
    if not (above and above.library == "psycopg" and above.outgoing):
        text = call.argument(0, "command", "name")
        text = b"EXECUTE " + text if is_prepared else text
        last_statement[call.target] = begin_statement(call, _pgconn_url(call.target), text)
        note_parameters(call, 1, "param_values")
        follow_on(call, _PSYCOPG, call.target)


def _libpq_prepare(call: Call) -> None:
    above = call.above
    if not (above and above.library == "psycopg" and above.outgoing):
        text = b"PREPARE %s AS %s" % (call.argument(0, "name"), call.argument(1, "command"))
        begin_statement(call, _pgconn_url(call.target), text)


def _libpq_copy_data(call: Call) -> None:
    outgoing = last_statement.get(call.target)
    if outgoing is None or outgoing.origin.attempt is not call.origin.attempt:
        outgoing = begin_statement(call, _pgconn_url(call.target), "COPY")
        last_statement[call.target] = outgoing
    call.outgoing, data = outgoing, as_buffer(call.argument(0, "buffer"))
    call.succeeded = lambda is_queued: outgoing.add(data if is_queued else None)


_libpq_prepared = functools.partial(_libpq_statement, is_prepared=True)
hook(
    "psycopg",
    {
        "connect": _psycopg_connect,
        "Connection.connect": _psycopg_connect,
        "Connection.cursor": if_moved("sql", connection_url),
        "AsyncConnection.cursor": if_moved("sql", connection_url),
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
