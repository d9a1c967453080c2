"""Hooks for redis-py, plain and asyncio.

They are on the connection, through which clients, pipelines, locks and clusters all send.
"""

from __future__ import annotations

import io
import os
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tenantkit.runtime.observers.outside.calls import Call, hook, host_and_port
from tenantkit.runtime.observers.stores import redis_commands
from tenantkit.runtime.observers.stores.redis_keys import Server
from tenantkit.runtime.state.outgoing import Outgoing

__tracebackhide__ = True

_MESSAGES = ("message", "pmessage", "smessage")


class _Command(NamedTuple):
    name: str
    args: list[bytes]
    outgoing: Outgoing | None


@dataclass
class _Session:
    """A connection's commands that have no result yet."""

    unanswered: deque[_Command] = field(default_factory=deque)
    queued: list[_Command] | None = None
    """Those since MULTI, whose results all come as the reply to EXEC."""

    def answer(self, reply: Any) -> None:
        command = self.unanswered.popleft()
        if command.name == "MULTI":
            self.queued = []
        elif command.name in ("EXEC", "DISCARD"):
            queued, self.queued = self.queued or [], None
            for one, result in zip(queued, reply if isinstance(reply, list) else (), strict=False):
                _finish(one, result)
        elif self.queued is not None:
            self.queued.append(command)
        else:
            _finish(command, reply)


_sessions: weakref.WeakKeyDictionary[Any, _Session] = weakref.WeakKeyDictionary()


def forget() -> None:
    """Drop what was kept for the scenarios that have ended."""
    _sessions.clear()


def _finish(command: _Command, reply: Any) -> None:
    if command.outgoing and isinstance(reply, BaseException):
        command.outgoing.error = type(reply).__name__
    elif command.outgoing:
        redis_commands.describe(command.outgoing, command.args, reply)


def _url(connection: Any) -> str:
    if path := getattr(connection, "path", None):
        return f"unix:///{os.path.abspath(path).lstrip('/')}/{connection.db}"
    return f"redis://{host_and_port(connection.host, connection.port).lower()}/{connection.db}"


def _is_inner(call: Call) -> bool:
    """A handshake or a health check, which a connection makes within another call."""
    return call.above is not None and call.above.target is call.target


def _commands_in(packed: Any) -> Iterator[list[bytes]]:
    """Each is an array of strings, and each of those has its length before it."""
    stream = io.BytesIO(packed if isinstance(packed, bytes) else b"".join(packed))
    while count := stream.readline():
        yield [stream.read(int(stream.readline()[1:]) + 2)[:-2] for _ in range(int(count[1:]))]


def _begin(call: Call, name: str, args: list[bytes]) -> Outgoing:
    call.refusal = sys.modules["redis"].ConnectionError
    outgoing = call.begin("redis", _url(call.target), name)
    outgoing.source = Server.of(call.target)
    outgoing.write = redis_commands.write_of(name, args)
    outgoing.login = str(call.target.username or ""), str(call.target.password or "")
    outgoing.add_row(args)
    return outgoing


def _connect(call: Call) -> None:
    call.connecting("redis", _url(call.target))


def _send(call: Call) -> None:
    call.covers = True
    if _is_inner(call):
        return
    call.origin.attempt.passwords.add(str(call.target.password or ""))
    # A client reads every reply before it sends again, or else it drops the connection.
    session = _sessions.get(call.target)
    if session is None or session.unanswered:
        session = _sessions[call.target] = _Session()
    for first, *args in _commands_in(call.argument(0, "command")):
        name = first.decode().upper()
        outgoing = None if name in redis_commands.HOUSEKEEPING else _begin(call, name, args)
        session.unanswered.append(_Command(name, args, outgoing))
    call.answers = None


def _receive(call: Call) -> None:
    call.covers, session = True, _sessions.get(call.target)
    if _is_inner(call):
        return

    def succeeded(reply: Any) -> None:
        if session and session.unanswered:
            call.outgoing = call.answers = session.unanswered[0].outgoing
            call.loss = sys.modules["redis"].ConnectionError
            session.answer(reply)
        elif isinstance(reply, list) and reply and os.fsdecode(reply[0]) in _MESSAGES:
            redis_commands.describe(_begin(call, "MESSAGE", []), [], reply[-1])

    def failed() -> None:
        if session and session.unanswered:
            call.outgoing = call.answers = session.unanswered.popleft().outgoing
            if not session.unanswered:
                session.queued = None

    call.succeeded, call.failed = succeeded, failed


_RECORDERS = {
    "AbstractConnection.connect": _connect,
    "AbstractConnection.connect_check_health?": _connect,
    "AbstractConnection.send_packed_command": _send,
    "AbstractConnection.read_response": _receive,
}
hook("redis.connection", _RECORDERS)
hook("redis.asyncio.connection", awaited=_RECORDERS)
