"""What the hooks of PostgreSQL's drivers share."""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tenantkit.runtime.observers.outside.calls import (
    Call,
    host_and_port,
)
from tenantkit.runtime.observers.outside.executions import follow_in
from tenantkit.runtime.observers.outside.sql import begin_statement, database_url
from tenantkit.runtime.observers.sql.execution import Execution
from tenantkit.runtime.observers.sql.sessions import Session
from tenantkit.runtime.observers.stores.postgres import Postgres
from tenantkit.runtime.state.outgoing import Outgoing

postgres_url = functools.partial(database_url, "postgresql")
IDLE = 0
"""libpq's status of a connection that is in no transaction."""


class Driver(NamedTuple):
    """How to ask one driver's connection about itself."""

    name: str
    login: Callable[[Any], dict[str, Any]]
    is_idle: Callable[[Any], bool]
    is_closed: Callable[[Any], bool]


connections: weakref.WeakKeyDictionary[Any, tuple[Postgres, Session]] = weakref.WeakKeyDictionary()
last_statement: weakref.WeakKeyDictionary[Any, Outgoing] = weakref.WeakKeyDictionary()
"""By connection or cursor, the statement that any rows which come back are from."""


def follow_on(call: Call, driver: Driver, connection: Any) -> Execution:
    """Follow a statement, with the login and the settings of its connection."""
    assert call.outgoing is not None
    if connection not in connections:
        alive = weakref.ref(connection)
        connections[connection] = (
            Postgres(driver.name, tuple(driver.login(connection).items())),
            Session(lambda: alive() is not None and not driver.is_closed(alive())),
        )
    database, session = connections[connection]
    login = dict(database.login)
    call.outgoing.login = login.get("user", ""), login.get("password") or ""
    return follow_in(call, database, session, functools.partial(driver.is_idle, connection))


def awaiting_rows(call: Call, source: Any) -> Execution | None:
    """A statement that was not observed may have come since, but not within one attempt."""
    outgoing = last_statement.get(source) if source is not None else None
    return outgoing.source if outgoing and outgoing.origin.attempt is call.origin.attempt else None


def libpq_connect(call: Call, given: Mapping[str, Any]) -> None:
    """libpq opens its own sockets, which the hooks on Python's do not see."""
    call.refusal = sys.modules[call.library].OperationalError
    call.origin.attempt.passwords.add(str(given.get("password") or ""))
    hosts = str(given.get("host") or given.get("hostaddr") or os.getenv("PGHOST", "")).split(",")
    ports = str(given.get("port") or os.getenv("PGPORT", "")).split(",") * len(hosts)
    for host, port in zip(hosts, ports, strict=False):
        if host and not host.startswith("/"):
            call.ask_to_connect(f"tcp://{host_and_port(host, port or 5432)}")
    call.connecting("sql", postgres_url(hosts[0], ports[0], given.get("dbname")))


def connection_url(connection: Any) -> str:
    """For psycopg 3 and psycopg2."""
    info = connection.info
    return postgres_url(info.host, info.port, info.dbname)


def on_cursor(call: Call, query: Any) -> Outgoing:
    """Report a statement of a cursor of psycopg 3 or psycopg2."""
    cursor = call.target
    text = query.as_string(cursor) if hasattr(query, "as_string") else query
    return begin_statement(call, connection_url(cursor.connection), text, cursor)
