"""Hooks for psycopg2. Every cursor class, and each helper in `extras`, ends in these methods."""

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
from tenantkit.runtime.observers.outside.files import add_contents
from tenantkit.runtime.observers.outside.postgres.connections import (
    IDLE,
    Driver,
    awaiting_rows,
    connection_url,
    connections,
    follow_on,
    last_statement,
    libpq_connect,
    on_cursor,
)
from tenantkit.runtime.observers.outside.sql import begin_statement, note_parameters
from tenantkit.runtime.observers.outside.tees import teed
from tenantkit.runtime.observers.sql.execution import Execution

_PSYCOPG2 = Driver(
    "psycopg2",
    lambda connection: {
        name: value
        for name, value in (
            connection.info.dsn_parameters | {"password": connection.info.password}
        ).items()
        if value
    },
    lambda connection: connection.info.transaction_status == IDLE,
    lambda connection: bool(connection.closed),
)


def _psycopg2_execute(name: str, *, many: bool = False) -> Recorder:
    def record(call: Call) -> None:
        cursor = call.target
        outgoing = last_statement[cursor] = on_cursor(call, call.argument(0, "query"))
        note_parameters(call, 1, name, many=many)

        def succeeded(_: object) -> None:
            outgoing.rows = cursor.rowcount
            if cursor.name is None and cursor.description and cursor.rowcount > 0:
                _peek(cursor, outgoing.source)

        call.succeeded = succeeded
        follow_on(call, _PSYCOPG2, cursor.connection)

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
    if cursor.name is not None and (execution := awaiting_rows(call, cursor)):

        def succeeded(found: Any) -> None:
            rows = found if type(found) is list else [found] * (found is not None)
            values = (row.values() if isinstance(row, dict) else row for row in rows)
            execution.fetched([column[0] for column in cursor.description], values)

        call.succeeded = succeeded


def _psycopg2_end(call: Call, *, commits: bool) -> None:
    if known := connections.get(call.target):
        call.succeeded = lambda _: known[1].end(commits=commits)


def _psycopg2_reset(call: Call) -> None:
    if known := connections.get(call.target):
        call.succeeded = lambda _: known[1].forget()


def _psycopg2_connect(call: Call) -> None:
    libpq_connect(call, sys.modules["psycopg2"].extensions.parse_dsn(call.argument(0, "dsn")))


def _callproc(call: Call) -> None:
    on_cursor(call, f"SELECT * FROM {call.argument(0, 'procname')}()")
    note_parameters(call, 1, "parameters")
    follow_on(call, _PSYCOPG2, call.target.connection)


def _copy_from(call: Call) -> None:
    outgoing = on_cursor(call, f"COPY {call.argument(1, 'table')} FROM STDIN")
    call.replace(0, "file", teed(call.argument(0, "file"), outgoing))
    follow_on(call, _PSYCOPG2, call.target.connection)


def _copy_expert(call: Call) -> None:
    outgoing, file = on_cursor(call, call.argument(0, "sql")), call.argument(1, "file")
    if "STDIN" in outgoing.statement.upper():
        call.replace(1, "file", teed(file, outgoing))
    follow_on(call, _PSYCOPG2, call.target.connection)


_large_objects: dict[int, str] = {}


def _open_large_object(call: Call) -> None:
    """A large object does not say which connection it belongs to."""
    url = connection_url(call.target)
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
        "extensions.connection.cursor": if_moved("sql", connection_url),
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
        "extensions.cursor.copy_to": lambda call: on_cursor(
            call, f"COPY {call.argument(1, 'table')} TO STDOUT"
        ),
    },
)
