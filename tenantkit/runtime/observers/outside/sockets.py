"""Hooks for every other connection, which is listed by host and port and not read."""

from __future__ import annotations

import socket
from typing import Any

from tenantkit.runtime.observers.outside.calls import (
    Hooks,
    Wrapped,
    argument,
    begin,
    host_and_port,
    is_observed,
)

# A socket is given only the address, and users declare the name.
_names: dict[tuple[str, int], str] = {}


def _getaddrinfo(look_up: Wrapped, _: Any, args: Any, options: Any) -> Any:
    host, port = argument(args, options, 0, "host"), argument(args, options, 1, "port")
    is_to_listen = (argument(args, options, 5, "flags") or 0) & socket.AI_PASSIVE
    if host and port and not is_to_listen and is_observed():
        begin("connection", f"tcp://{host_and_port(host, port)}", "connect")
    found = look_up(*args, **options)
    if host and port and is_observed():
        _names.update({entry[4][:2]: host for entry in found})
    return found


def _connect(connect: Wrapped, own: socket.socket, args: Any, options: Any) -> Any:
    address = args[0] if args else None
    is_network = own.family in (socket.AF_INET, socket.AF_INET6)
    if is_network and isinstance(address, tuple) and is_observed():
        scheme = "udp" if own.type == socket.SOCK_DGRAM else "tcp"
        host = _names.get(address[:2], address[0])
        begin("connection", f"{scheme}://{host_and_port(host, address[1])}", "connect")
    return connect(*args, **options)


HOOKS: Hooks = {
    "socket": {
        "getaddrinfo": _getaddrinfo,
        "socket.connect": _connect,
        "socket.connect_ex": _connect,
    }
}
