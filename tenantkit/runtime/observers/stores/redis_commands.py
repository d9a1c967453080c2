"""What Redis's commands do to which keys.

A hash's fields and a set's members are entries of their own, `KEY/NAME`, since tenants may share
one without ever meeting.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tenantkit.model.outside import Write
from tenantkit.model.stored import Entry
from tenantkit.runtime.observers.stores.contents import decoded
from tenantkit.runtime.state.outgoing import Outgoing


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


HOUSEKEEPING = _names(
    "ACL AUTH CLIENT CLUSTER COMMAND CONFIG DBSIZE DISCARD EXEC FUNCTION HELLO INFO MULTI PING "
    "PSUBSCRIBE PUNSUBSCRIBE QUIT READONLY SCRIPT SELECT SENTINEL SUBSCRIBE TIME UNSUBSCRIBE "
    "UNWATCH WAIT WATCH"
)
_SCRIPTS = _names("EVAL EVALSHA FCALL")
_WITHOUT_A_KEY = _names("ECHO FLUSHALL FLUSHDB MESSAGE PUBLISH SPUBLISH")
_VALUE_AT = {"SET": 1, "SETNX": 1, "GETSET": 1, "SETEX": 2, "PSETEX": 2, "JSON.SET": 2}
_ADDS = _names(
    "APPEND DECR DECRBY INCR INCRBY INCRBYFLOAT LINSERT LPUSH LPUSHX RPUSH RPUSHX XADD "
    "HINCRBY HINCRBYFLOAT ZINCRBY PUBLISH SPUBLISH"
)
# Repeating one changes no more, and it leaves the rest of the key as it was.
_ADJUSTS = _SCRIPTS | _names(
    "EXPIRE EXPIREAT PEXPIRE PEXPIREAT PERSIST GEOADD LREM LSET LTRIM PFADD SETBIT SETRANGE XACK "
    "XDEL XTRIM ZREMRANGEBYRANK ZREMRANGEBYSCORE"
)
_FROM_FIRST_TO_SECOND = _names("COPY RENAME RENAMENX")
_ZADD_OPTIONS = {b"NX", b"XX", b"GT", b"LT", b"CH", b"INCR"}
_STATUSES = (b"OK", "OK")


def key_entry(key: Any, data: Any = None) -> Entry:
    """The entry of a whole key."""
    return Entry("", _text(key), _decoded(data))


def field_entries(key: Any, pairs: Iterable[Sequence[Any]]) -> list[Entry]:
    """The entries of a hash's fields, or of a sorted set's members."""
    entries = []
    for name, value in pairs:
        data = _decoded(value)
        fields = data if isinstance(data, dict) or data is None else {_text(name): data}
        entries.append(Entry("", f"{_text(key)}/{_text(name)}", fields))
    return entries


def member_entries(key: Any, members: Iterable[Any]) -> list[Entry]:
    """The entries of a set's members, or of fields whose values are not known."""
    return field_entries(key, ((member, None) for member in members))


def write_of(name: str, args: Sequence[bytes]) -> Write:
    """Whether repeating the command would add to its effect or replace it."""
    if name in _ADDS:
        return "adds"
    return "replaces" if _written(name, args) or _deleted(name, args) else ""


def describe(outgoing: Outgoing, args: Sequence[bytes], reply: Any) -> None:
    """Note what a command has done, given its reply."""
    name = outgoing.operation
    outgoing.written = _written(name, args)
    outgoing.deleted = _deleted(name, args) if reply else []
    outgoing.read = _read(name, args, reply)
    is_refused = name in ("SET", "SETNX", "MSETNX", "HSETNX") and not reply
    outgoing.rows = 0 if is_refused else len(outgoing.written) + len(outgoing.deleted)


def _written(name: str, args: Sequence[bytes]) -> list[Entry]:
    if name in _WITHOUT_A_KEY or not args:
        return []
    if name in _VALUE_AT:
        return [key_entry(args[0], *args[_VALUE_AT[name] :][:1])]
    if name in ("MSET", "MSETNX"):
        return [key_entry(*pair) for pair in _pairs(args)]
    if name in ("HSET", "HMSET", "HSETNX"):
        return field_entries(args[0], _pairs(args[1:]))
    if name in ("HINCRBY", "HINCRBYFLOAT"):
        return member_entries(args[0], args[1:2])
    if name == "SADD":
        return member_entries(args[0], args[1:])
    if name in ("ZADD", "ZINCRBY"):
        scored = [one for one in args[1:] if one not in _ZADD_OPTIONS]
        return member_entries(args[0], scored[1::2])
    if name in _FROM_FIRST_TO_SECOND:
        return [key_entry(key) for key in args[1:2]]
    if name in _ADDS:
        return [key_entry(args[0], list(args[1:]))]
    return [key_entry(key) for key in _keys(name, args)] if name in _ADJUSTS else []


def _deleted(name: str, args: Sequence[bytes]) -> list[Entry]:
    if name in ("HDEL", "SREM", "ZREM") and args:
        return member_entries(args[0], args[1:])
    if name in ("GETDEL", "RENAME", "RENAMENX"):
        return [key_entry(key) for key in args[:1]]
    return [key_entry(key) for key in args] if name in ("DEL", "UNLINK") else []


def _read(name: str, args: Sequence[bytes], reply: Any) -> list[Entry]:
    if name in _FROM_FIRST_TO_SECOND:
        return [key_entry(args[0])] if reply else []
    is_count = isinstance(reply, int | float)
    if not reply or reply in _STATUSES or (is_count and write_of(name, args)):
        return []
    if name in ("KEYS", "SCAN"):
        return [key_entry(key) for key in (reply[1] if name == "SCAN" else reply)]
    if name == "MGET":
        return [key_entry(*pair) for pair in zip(args, reply, strict=False) if pair[1] is not None]
    if name in ("HGET", "HMGET"):
        pairs = zip(args[1:], reply if name == "HMGET" else [reply], strict=False)
        return field_entries(args[0], (pair for pair in pairs if pair[1] is not None))
    if name in ("HGETALL", "HSCAN"):
        fields = reply[1] if name == "HSCAN" else reply
        return field_entries(
            args[0], fields.items() if isinstance(fields, dict) else _pairs(fields)
        )
    keys = _keys(name, args)
    # Of a command with several keys, it is not known which one the reply came from.
    return [key_entry(keys[0], reply) if len(keys) == 1 else Entry("", None, _decoded(reply))]


def _keys(name: str, args: Sequence[bytes]) -> Sequence[bytes]:
    if name.removesuffix("_RO") in _SCRIPTS:
        return args[2 : 2 + int(args[1])] if args[1:] and args[1].isdigit() else []
    if name in ("XREAD", "XREADGROUP") and b"STREAMS" in args:
        named = args[args.index(b"STREAMS") + 1 :]
        return named[: len(named) // 2]
    if name in ("BLPOP", "BRPOP", "BZPOPMIN", "BZPOPMAX"):
        return args[:-1]
    return [] if name in _WITHOUT_A_KEY else args[:1]


def _pairs(items: Sequence[Any]) -> Iterable[Sequence[Any]]:
    return zip(items[::2], items[1::2], strict=False)


def _text(name: Any) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)


def _decoded(data: Any) -> Any:
    """A copy, since the caller may change a reply. Text is the same whether a client decodes it."""
    if isinstance(data, list | tuple | set):
        return [_decoded(item) for item in data]
    if isinstance(data, dict):
        return {_text(name): _decoded(item) for name, item in data.items()}
    return decoded(data.encode(errors="replace") if isinstance(data, str) else data)
