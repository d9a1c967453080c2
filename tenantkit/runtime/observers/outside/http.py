"""Hooks for HTTP clients. A body is read as its library sends it, and a response never is."""

from __future__ import annotations

import functools
import json
import re
import sys
import weakref
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

import wrapt

from tenantkit.histories.plain import plain
from tenantkit.runtime.observers.outside.calls import (
    Hooks,
    Wrapped,
    argument,
    begin,
    host_and_port,
    is_observed,
    unless_seen_below,
    watching,
)
from tenantkit.runtime.state.outgoing import Outgoing

# http.client, which urllib, urllib3, requests and botocore all send through.

_CHUNK = re.compile(rb"[0-9a-fA-F]+\r\n(.*)\r\n", re.DOTALL)


class _Request:
    def __init__(self, outgoing: Outgoing) -> None:
        self.outgoing = outgoing
        self.has_head = False
        self.is_chunked = False

    def add(self, data: Any) -> None:
        if isinstance(data, bytes) and not self.has_head:
            head, _, data = data.partition(b"\r\n\r\n")
            lines = (line.partition(":") for line in head.decode("latin-1").split("\r\n")[1:])
            self.outgoing.headers = [(name, value.strip()) for name, _, value in lines]
            self.has_head, self.is_chunked = True, b"transfer-encoding: chunked" in head.lower()
        chunk = _CHUNK.fullmatch(data) if self.is_chunked and isinstance(data, bytes) else None
        self.outgoing.add(chunk[1] if chunk else data)


_requests: weakref.WeakKeyDictionary[Any, _Request] = weakref.WeakKeyDictionary()


def _putrequest(put: Wrapped, connection: Any, args: Any, options: Any) -> Any:
    _requests.pop(connection, None)
    if is_observed():
        url = str(argument(args, options, 1, "url") or "/")
        if url.startswith("/") or "://" not in url:  # For a proxy it is the whole URL.
            host, port = connection._tunnel_host, connection._tunnel_port
            address = host_and_port(host or connection.host, port or connection.port)
            url = f"{'https' if connection.default_port == 443 else 'http'}://{address}{url}"
        _requests[connection] = _Request(begin("http", url, argument(args, options, 0, "method")))
    return put(*args, **options)


def _send(send: Wrapped, connection: Any, args: Any, options: Any) -> Any:
    # It is out of the table meanwhile, since connecting may send a proxy's CONNECT.
    request = _requests.pop(connection, None)
    if request is None:
        return send(*args, **options)
    request.add(argument(args, options, 0, "data"))
    try:
        with watching(request.outgoing):
            return send(*args, **options)
    finally:
        _requests[connection] = request


def _getresponse(get: Wrapped, connection: Any, args: Any, options: Any) -> Any:
    request = _requests.pop(connection, None)
    if request is None:
        return get(*args, **options)
    with watching(request.outgoing):
        response = get(*args, **options)
    request.outgoing.status = response.status
    return response


# requests, for the mocks that answer in place of http.client.


def _requests_send(send: Wrapped, _: Any, args: Any, options: Any) -> Any:
    if not is_observed():
        return send(*args, **options)
    request, refusal = (
        argument(args, options, 0, "request"),
        sys.modules["requests"].ConnectionError,
    )
    outgoing = begin("http", request.url, request.method, refusal, is_exact=False)
    outgoing.headers = list(plain(request.headers, str).items())
    outgoing.add(request.body)
    with unless_seen_below(outgoing):
        response = send(*args, **options)
    outgoing.status = response.status_code
    return response


# httpx, above its transports and so above its mocks, and once for each redirect.


class _Tee(wrapt.ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    def __init__(self, stream: Any, outgoing: Outgoing) -> None:
        super().__init__(stream)
        self._self_outgoing = outgoing

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self.__wrapped__:
            self._self_outgoing.add(chunk)
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self.__wrapped__:
            self._self_outgoing.add(chunk)
            yield chunk


@contextmanager
def _httpx_request(request: Any) -> Iterator[Outgoing]:
    httpx = sys.modules["httpx"]
    refusal = functools.partial(httpx.ConnectError, request=request)
    outgoing, stream = begin("http", str(request.url), request.method, refusal), request.stream
    outgoing.headers = request.headers.multi_items()
    if isinstance(stream, httpx.ByteStream):
        outgoing.add(b"".join(stream))
    else:
        request.stream = _Tee(stream, outgoing)
    try:
        with watching(outgoing):
            yield outgoing
    finally:
        if type(request.stream) is _Tee:
            request.stream = stream
        if not outgoing.body and not isinstance(stream, httpx.ByteStream):
            outgoing.is_read = False


def _httpx_send(send: Wrapped, _: Any, args: Any, options: Any) -> Any:
    if not is_observed():
        return send(*args, **options)
    with _httpx_request(argument(args, options, 0, "request")) as outgoing:
        response = send(*args, **options)
    outgoing.status = response.status_code
    return response


def _httpx_send_async(send: Wrapped, _: Any, args: Any, options: Any) -> Any:
    async def observed() -> Any:
        with _httpx_request(argument(args, options, 0, "request")) as outgoing:
            response = await send(*args, **options)
        outgoing.status = response.status_code
        return response

    return observed() if is_observed() else send(*args, **options)


# aiohttp: its tracing shows what is really sent, and its methods what a mock is asked.


@functools.cache
def _aiohttp_tracing() -> Any:
    aiohttp = sys.modules["aiohttp"]

    async def headers_sent(_: Any, context: Any, sent: Any) -> None:
        if is_observed():
            context.outgoing = begin("http", str(sent.url), sent.method, aiohttp.ClientOSError)
            context.outgoing.headers = [(str(k), str(v)) for k, v in sent.headers.items()]

    async def chunk_sent(_: Any, context: Any, sent: Any) -> None:
        if hasattr(context, "outgoing"):
            context.outgoing.add(sent.chunk)

    async def answered(_: Any, context: Any, answer: Any) -> None:
        if hasattr(context, "outgoing"):
            context.outgoing.status = answer.response.status

    tracing = aiohttp.TraceConfig()
    tracing.on_request_headers_sent.append(headers_sent)
    tracing.on_request_chunk_sent.append(chunk_sent)
    tracing.on_request_redirect.append(answered)
    tracing.on_request_end.append(answered)
    tracing.freeze()
    return tracing


def _aiohttp_method(method: str, make: Wrapped, session: Any, args: Any, options: Any) -> Any:
    async def observed(request: Awaitable[Any]) -> Any:
        name = method or argument(args, options, 0, "method")
        url = session._build_url(argument(args, options, 0 if method else 1, "url"))
        url = url.update_query(options["params"]) if options.get("params") else url
        refusal = sys.modules["aiohttp"].ClientOSError
        try:
            outgoing = begin("http", str(url), name.upper(), refusal, is_exact=False)
        except Exception:
            request.close()  # type: ignore[attr-defined]
            raise
        headers = {**session.headers, **dict(options.get("headers") or {})}
        outgoing.headers = list(plain(headers, str).items())
        data = options.get("data")
        outgoing.add(urlencode(data) if isinstance(data, dict) else data)
        if options.get("json") is not None:
            outgoing.add(json.dumps(plain(options["json"], str)))
        with unless_seen_below(outgoing):
            response = await request
        outgoing.status = response.status
        return response

    manager = make(*args, **options)
    if is_observed():
        if _aiohttp_tracing() not in session._trace_configs:
            session._trace_configs = [*session._trace_configs, _aiohttp_tracing()]
        manager._coro = observed(manager._coro)
    return manager


HOOKS: Hooks = {
    "http.client": {
        "HTTPConnection.putrequest": _putrequest,
        "HTTPConnection.send": _send,
        "HTTPConnection.getresponse": _getresponse,
    },
    "requests": {"Session.send": _requests_send},
    "httpx": {
        "Client._send_single_request": _httpx_send,
        "AsyncClient._send_single_request": _httpx_send_async,
    },
    "aiohttp": {
        f"ClientSession.{method or 'request'}": functools.partial(_aiohttp_method, method)
        for method in ("", "get", "head", "options", "post", "put", "patch", "delete")
    },
}
