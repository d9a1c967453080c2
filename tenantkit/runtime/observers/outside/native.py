"""Clients whose sockets are in native code, below which no hook of ours can stand.

Each is recorded as a connection that is not read, and what it is given is searched.
"""

from __future__ import annotations

import os
import re
import weakref
from typing import Any
from urllib.parse import urlsplit

from tenantkit.runtime.observers.outside.calls import Call, feed, hook, host_and_port
from tenantkit.runtime.observers.outside.sockets import connection, covering
from tenantkit.runtime.state.outgoing import Outgoing

__tracebackhide__ = True

_GRPC_RESOLVER = re.compile(r"^(dns|ipv4|ipv6|xds):(//[^/]*/)?")
_PORTS = {"http": 80, "https": 443, "ftp": 21, "sftp": 22}


def _send(call: Call, url: str, *given: Any) -> Outgoing:
    # It may connect at any call, so each may be refused.
    outgoing = call.outgoing = connection(call, url, "connect")
    feed(outgoing, [one for one in given if one is not None], is_row=True)
    return outgoing


# grpcio. A stub knows its channel's target, however long ago that was opened.

_streams: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def _grpc_url(target: str | bytes) -> str:
    address = os.fsdecode(target)
    if address.startswith("unix:"):
        return f"unix:///{os.path.abspath(address.removeprefix('unix:')).lstrip('/')}"
    address = _GRPC_RESOLVER.sub("", address).partition(",")[0]
    return f"tcp://{address}" if re.search(r":\d+$", address) else f"tcp://{address}:443"


def _grpc_call(call: Call) -> None:
    _send(call, _grpc_url(call.target._target), call.argument(2, "metadata"))


def _grpc_aio_call(call: Call) -> None:
    """Made after the channel's interceptors, which may have added to the metadata."""
    given = {type(one).__name__: one for one in call.args}
    url = _streams[call.target] = _grpc_url(given["AioChannel"].target)
    _send(call, url, list(given.get("Metadata", ())))


def _grpc_write(call: Call) -> None:
    _send(call, _streams.get(call.target, "unknown://grpc"))


def _grpc_message(call: Call) -> None:
    """A stream's thread or task has the context of the call that started it."""
    above = call.above if call.above and call.above.library.startswith("grpc") else None
    outgoing = (above and above.outgoing) or _send(call, "unknown://grpc")
    call.succeeded = outgoing.add


hook("grpc._common", {"serialize": _grpc_message})
hook(
    "grpc._channel",
    dict.fromkeys(
        (
            "_UnaryUnaryMultiCallable._prepare",
            "_StreamUnaryMultiCallable._blocking",
            "_StreamUnaryMultiCallable.future",
            "_UnaryStreamMultiCallable.__call__",
            "_SingleThreadedUnaryStreamMultiCallable.__call__",
            "_StreamStreamMultiCallable.__call__",
        ),
        _grpc_call,
    ),
)
hook(
    "grpc.aio._call",
    {
        f"{kind}Call.__init__": _grpc_aio_call
        for kind in ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
    },
    awaited={"_StreamRequestMixin._write": _grpc_write},
)

# pycurl. A handle is given its data before it sends.

_options: weakref.WeakKeyDictionary[Any, dict[int, Any]] = weakref.WeakKeyDictionary()


def _curl_option(call: Call) -> None:
    option, value = call.args
    is_data = isinstance(value, str | bytes | list | tuple)
    _options.setdefault(call.target, {})[option] = value if is_data else None


def _curl(call: Call, handle: Any) -> None:
    whole = handle.getinfo(handle.EFFECTIVE_URL)
    url = urlsplit(whole if "://" in whole else f"http://{whole}")
    if url.hostname:
        address = host_and_port(url.hostname, url.port or _PORTS.get(url.scheme))
        _send(call, f"tcp://{address}", *_options.pop(handle, {}).values())


hook(
    "pycurl",
    {
        **dict.fromkeys(("Curl.setopt", "Curl.setopt_string"), _curl_option),
        **dict.fromkeys(
            ("Curl.perform", "Curl.perform_rb", "Curl.perform_rs"),
            lambda call: _curl(call, call.target),
        ),
        "CurlMulti.add_handle": lambda call: _curl(call, call.args[0]),
    },
)


def _produce(call: Call) -> None:
    """A producer does not tell its brokers, so the topic is the destination."""
    _send(call, f"kafka://{call.argument(0, 'topic')}", *call.args, *call.options.values())


def _mysql_query(call: Call) -> None:
    if not covering(call):  # Or else SQLAlchemy or Django has read it.
        host, _, way = call.target.get_host_info().partition(" via ")
        address = host_and_port(host, call.target.port if "TCP" in way else None)
        _send(call, f"mysql://{address}", *call.args)


hook("confluent_kafka", dict.fromkeys(("Producer.produce", "Producer.produce_batch?"), _produce))
hook("MySQLdb.connections", {"Connection.query": _mysql_query})
