"""The hooks below all others: whatever a socket sends that no library's hook has accounted for."""

from __future__ import annotations

import os
import socket
import weakref
from contextlib import suppress
from typing import Any

from tenantkit.runtime.observers.outside.calls import (
    HOOKS,
    Call,
    Recorder,
    around,
    hook,
    host_and_port,
    moved_hooks,
)
from tenantkit.runtime.observers.outside.tees import as_buffer
from tenantkit.runtime.observers.patches import Wrapped, caller
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.state.outgoing import BACKGROUND, Outgoing

__tracebackhide__ = True

_DNS_PORT = 53
_SWITCHING_PROTOCOLS = 101
# A socket is given only the address, and users declare the name.
_names: dict[tuple[str, int], str] = {}
_records: dict[tuple[Attempt, object, str], Outgoing] = {}
# HTTP/2 also sends while a response is read, after the request's hook has returned.
_last_request: weakref.WeakKeyDictionary[Any, Outgoing] = weakref.WeakKeyDictionary()
# Background work sends only on these. On a socket that was accepted, a mock server is answering.
_connected: weakref.WeakSet[Any] = weakref.WeakSet()


def forget() -> None:
    """Drop what was kept for the scenarios that have ended."""
    _records.clear()
    _last_request.clear()


def _url(own: Any, address: Any) -> str | None:
    """None for what reaches no service: a name lookup, or a pair such as asyncio's self-pipe."""
    if own.family == getattr(socket, "AF_UNIX", None):
        path = os.fsdecode(bytes(address) if isinstance(address, bytearray) else address)
        path = f"@{path[1:]}" if path.startswith("\0") else path and os.path.abspath(path)
        return f"unix:///{path.lstrip('/')}" if path else None
    if own.family not in (socket.AF_INET, socket.AF_INET6) or address[1] == _DNS_PORT:
        return None
    host = _names.get(address[:2]) or getattr(own, "server_hostname", None) or address[0]
    scheme = "udp" if own.type == socket.SOCK_DGRAM else "tcp"
    return f"{scheme}://{host_and_port(host, address[1])}"


def covering(call: Call) -> Call | None:
    """The call above this one that accounts for what is sent."""
    above = call.above
    while above and not above.covers:
        above = above.above
    return above


def connection(call: Call, url: str, operation: str) -> Outgoing:
    """The record of what is not read: one for each destination of an attempt."""
    key = (*call.origin, url)
    if key not in _records:
        _records[key] = call.begin("connection", url, operation)
        _records[key].is_read, _records[key].unread_because = False, moved_hooks()
    return _records[key]


def _is_a_clients(own: Any) -> bool:
    """TLS is set up on a new object, which knows its side."""
    is_secure_client = getattr(own, "server_side", None) is False
    return is_secure_client or (isinstance(own, socket.socket) and own in _connected)


def sending(call: Call, own: Any, address: Any = None) -> Outgoing | None:
    """The record for what is about to be sent on a socket, unless that needs none."""
    above, call.covers = covering(call), True
    is_shared = isinstance(own, socket.socket)  # Others cannot be referred to weakly.
    if above:
        if is_shared and above.outgoing and above.library.startswith("httpx"):
            _last_request[own] = above.outgoing
        return None
    if call.origin is BACKGROUND and not address and not _is_a_clients(own):
        return None
    request = _last_request.get(own) if is_shared else None
    if request and request.status != _SWITCHING_PROTOCOLS and request.operation != "CONNECT":
        return None
    try:
        url = _url(own, address or own.getpeername())
    except OSError:  # It is not connected.
        return None
    return connection(call, url, "send") if url else None


def sending_on_descriptor(call: Call, descriptor: int) -> Outgoing | None:
    """As `sending`, for a socket that is written to as a file."""
    was_blocking, own = os.get_blocking(descriptor), socket.socket(fileno=descriptor)
    try:
        return sending(call, own)
    finally:
        os.set_blocking(own.detach(), was_blocking)  # A default timeout would have changed it.


def _send(call: Call, address: Any = None, data: Any = None) -> None:
    # A transport has been heard at `write`, and may send later, in another task's context.
    if caller().f_code.co_qualname.startswith("_Selector"):
        return
    if outgoing := sending(call, call.target, address):
        data = as_buffer(call.argument(0, "data") if data is None else data)
        call.succeeded = lambda count: outgoing.add(data and data[:count])


def _sendmsg(call: Call) -> None:
    buffers = list(call.args[0])
    call.replace(0, "", buffers)
    _send(call, call.argument(3), b"".join(buffers))


def _connect(call: Call) -> None:
    own = call.target
    if own.type != socket.SOCK_DGRAM and (url := _url(own, call.args[0])):
        if covering(call):
            call.ask_to_connect(url)
        else:
            connection(call, url, "connect")
            call.outgoing = None  # Without blocking, it raises even as it goes on to connect.


_observe_connect = around("socket", _connect)


def _any_connect(connect: Wrapped, own: Any, args: Any, options: Any) -> Any:
    """Sockets are noted outside activities too, since `world` connects clients."""
    if isinstance(own, socket.socket):
        _connected.add(own)
    return _observe_connect(connect, own, args, options)


def _look_up(call: Call) -> None:
    """A host that is refused is not even looked up."""
    host, port = call.argument(0, "host"), call.argument(1, "port")
    if host and port and not (call.argument(5, "flags") or 0) & socket.AI_PASSIVE:
        call.ask_to_connect(f"tcp://{host_and_port(host, port)}")


_observe_look_up = around("socket", _look_up)


def _getaddrinfo(look_up: Wrapped, _: Any, args: Any, options: Any) -> Any:
    """Names are noted outside activities too, since `world` connects clients."""
    found = _observe_look_up(look_up, None, args, options)
    with suppress(Exception):
        if host := args[0] if args else options["host"]:
            _names.update({entry[4][:2]: os.fsdecode(host) for entry in found})
    return found


def _transport(*, is_lines: bool = False, is_datagram: bool = False) -> Recorder:
    def record(call: Call) -> None:
        transport = call.target
        own = transport.get_extra_info("socket")
        # Under TLS, this is the handshake, or what has been heard before it was encrypted.
        is_under_tls = type(transport.get_protocol()).__name__ == "SSLProtocol"
        if own is None or is_under_tls:
            call.covers = True
            return
        address = call.argument(1, "addr") if is_datagram else None
        if outgoing := sending(call, getattr(own, "_sock", own), address):
            given = call.argument(0, "data", "list_of_data")
            chunks = list(given) if is_lines else [given]
            if is_lines:
                call.replace(0, "list_of_data", chunks)
            for chunk in chunks:
                outgoing.add(as_buffer(chunk))

    return record


def _streams(*classes: str) -> dict[str, Recorder]:
    methods = {"write": _transport(), "writelines": _transport(is_lines=True)}
    return {f"{owner}.{name}": one for owner in classes for name, one in methods.items()}


hook(
    "socket",
    {
        "SocketType.send": _send,
        "SocketType.sendall": _send,
        "SocketType.sendto": lambda call: _send(call, call.args[-1]),
        "SocketType.sendmsg?": _sendmsg,
    },
)
HOOKS["socket"] |= {
    "getaddrinfo": _getaddrinfo,
    "SocketType.connect": _any_connect,
    "SocketType.connect_ex": _any_connect,
}
hook("ssl", {"SSLSocket.send": _send, "SSLSocket.write": _send})
hook(
    "asyncio",
    {
        **_streams("selector_events._SelectorSocketTransport", "sslproto._SSLProtocolTransport"),
        "selector_events._SelectorDatagramTransport.sendto": _transport(is_datagram=True),
    },
)
hook(
    "uvloop",
    {
        **_streams("loop.UVStream", "loop._SSLProtocolTransport"),
        "loop.UDPTransport.sendto": _transport(is_datagram=True),
    },
)
