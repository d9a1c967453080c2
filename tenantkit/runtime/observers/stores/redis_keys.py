"""Listing a Redis database, on a connection of our own and with commands that only read."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from tenantkit.model.stored import MOST_ITEMS, Entry, Store, Unreadable
from tenantkit.runtime.observers.stores.contents import Expiring
from tenantkit.runtime.observers.stores.redis_commands import (
    field_entries,
    key_entry,
    member_entries,
)
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.unpatched import asyncio

_SECONDS = 10
_SETTINGS = ("host", "port", "db", "username", "password", "credential_provider")
_TLS_SETTINGS = ("keyfile", "certfile", "cert_reqs", "ca_certs", "ca_data", "check_hostname")


class Server(NamedTuple):
    """How to reach the database that a connection goes to."""

    settings: dict[str, Any]

    @classmethod
    def of(cls, connection: Any) -> Server:
        """From a connection of redis-py's, plain or asyncio."""
        settings = {n: getattr(connection, n) for n in _SETTINGS if hasattr(connection, n)}
        if hasattr(connection, "path"):
            settings["unix_socket_path"] = connection.path
        if hasattr(connection, "certfile"):
            settings |= {f"ssl_{n}": getattr(connection, n, None) for n in _TLS_SETTINGS}
            settings["ssl"] = True
        return cls(settings)


def redis_stores(calls: Sequence[Outgoing]) -> Iterator[Store]:
    """Each database that was sent a command."""
    servers = {call.url: call.source for call in calls if isinstance(call.source, Server)}
    for url, server in servers.items():
        yield Store(url, functools.partial(asyncio.to_thread, _list, server))


def _list(server: Server) -> list[Entry]:
    limits = {"socket_timeout": _SECONDS, "socket_connect_timeout": _SECONDS}
    with sys.modules["redis"].Redis(**server.settings, **limits, retry=None) as client:
        keys = sorted(set(itertools.islice(client.scan_iter(count=1000), MOST_ITEMS + 1)))
        asking = client.pipeline(transaction=False)
        for key in keys:
            asking.pttl(key)
        entries = (
            _expiring(one, left)
            for key, left in zip(keys, asking.execute(), strict=True)
            for one in _entries(client, key)
        )
        return list(itertools.islice(entries, MOST_ITEMS + 1))


def _expiring(entry: Entry, milliseconds: int) -> Entry:
    """Redis answers with a negative time for what does not expire. The earlier expiry counts."""
    left = timedelta(milliseconds=milliseconds)
    if milliseconds < 0 or (isinstance(entry, Expiring) and entry.left <= left):
        return entry
    return Expiring(entry.collection, entry.key, entry.data, left)


def _fields(client: Any, key: bytes) -> list[Entry]:
    fields = dict(sorted(client.hgetall(key).items()))
    entries = field_entries(key, list(fields.items()))
    try:
        times = client.execute_command("HPTTL", key, "FIELDS", len(fields), *fields)
    except sys.modules["redis"].ResponseError:  # Before Redis 7.4, only whole keys expire.
        return entries
    return list(map(_expiring, entries, times))


def _entries(client: Any, key: bytes) -> list[Entry]:
    match kind := client.type(key).decode():
        case "string":
            return [key_entry(key, client.get(key))]
        case "hash":
            return _fields(client, key)
        case "set":
            return member_entries(key, sorted(client.smembers(key)))
        case "zset":
            return field_entries(key, client.zrange(key, 0, MOST_ITEMS, withscores=True))
        case "list":
            return [key_entry(key, client.lrange(key, 0, -1))]
        case "stream":
            return [key_entry(key, [fields for _, fields in client.xrange(key)])]
        case "ReJSON-RL":
            return [key_entry(key, client.execute_command("JSON.GET", key))]
        case "none":  # It has just expired.
            return []
    raise Unreadable(f"it holds a key of the type {kind}")
