"""Hooks for HTTP clients. A body is read as its library sends it."""

from __future__ import annotations

import functools
import json
import re
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from tenantkit.histories.plain import plain
from tenantkit.runtime.observers.outside import responses
from tenantkit.runtime.observers.outside.calls import (
    HOOKS,
    Call,
    awaiting,
    hook,
    host_and_port,
    observed_origin,
)
from tenantkit.runtime.observers.outside.tees import as_buffer, teed
from tenantkit.runtime.observers.patches import Wrapped
from tenantkit.runtime.state.outgoing import Outgoing

__tracebackhide__ = True


def _layer(call: Call, url: str, method: str, status: str, parts: Callable[[], Any]) -> None:
    """`parts` gives the headers and the body, which matter only if nothing below has read them."""
    call.is_layer = True
    outgoing = call.begin("http", url, method)

    def read(response: Any = None) -> None:
        if not outgoing.is_superseded:
            headers, body = parts()
            outgoing.headers = list(plain(headers, str).items())
            outgoing.add(as_buffer(body) if response is None else body)
            outgoing.status = getattr(response, status, None)
            responses.of_mock(outgoing, response)

    call.succeeded = call.failed = read


# http.client, which urllib, urllib3, requests and botocore all send through.

_CHUNK = re.compile(rb"[0-9a-fA-F]+\r\n(.*)\r\n", re.DOTALL)


class _Request:
    def __init__(self, outgoing: Outgoing) -> None:
        self.outgoing = outgoing
        self.has_head = False
        self.is_chunked = False

    def unframed(self, data: Any) -> Any:
        if isinstance(data, bytes) and not self.has_head:
            head, _, data = data.partition(b"\r\n\r\n")
            lines = (line.partition(":") for line in head.decode("latin-1").split("\r\n")[1:])
            self.outgoing.headers = [(name, value.strip()) for name, _, value in lines]
            self.has_head, self.is_chunked = True, b"transfer-encoding: chunked" in head.lower()
        chunk = _CHUNK.fullmatch(data) if self.is_chunked and isinstance(data, bytes) else None
        return chunk[1] if chunk else data


_requests: weakref.WeakKeyDictionary[Any, _Request] = weakref.WeakKeyDictionary()


def _site(connection: Any) -> str:
    host, port = connection._tunnel_host, connection._tunnel_port
    address = host_and_port(host or connection.host, port or connection.port)
    return f"{'https' if connection.default_port == 443 else 'http'}://{address}"


def _connect(call: Call) -> None:
    call.connecting("http", f"{_site(call.target)}/")


def _putrequest(call: Call) -> None:
    _requests.pop(call.target, None)
    url = str(call.argument(1, "url") or "/")
    if url.startswith("/") or "://" not in url:  # For a proxy it is the whole URL.
        url = f"{_site(call.target)}/{url.removeprefix('/')}"
    _requests[call.target] = _Request(call.begin("http", url, str(call.argument(0, "method"))))
    call.answers = None


def _send(call: Call) -> None:
    request = _requests.get(call.target)
    # While it connects, it may send a proxy's CONNECT.
    if request and not (call.above and call.above.covers and call.above.target is call.target):
        call.outgoing, call.covers = request.outgoing, True
        data = call.argument(0, "data")
        if isinstance(data, bytes):
            request.outgoing.add(request.unframed(data))
        else:
            call.replace(0, "data", teed(data, request.outgoing))


def _getresponse(call: Call) -> None:
    if request := _requests.pop(call.target, None):
        call.outgoing = call.answers = request.outgoing
        call.loss = TimeoutError
        call.succeeded = functools.partial(responses.of_http_client, request.outgoing)


def _requests_send(call: Call) -> None:
    request = call.argument(0, "request")
    call.refusal = sys.modules["requests"].ConnectionError
    call.loss = sys.modules["requests"].ReadTimeout
    _layer(
        call, request.url, request.method, "status_code", lambda: (request.headers, request.body)
    )


hook(
    "http.client",
    {
        "HTTPConnection.connect": _connect,
        "HTTPConnection.putrequest": _putrequest,
        "HTTPConnection.send": _send,
        "HTTPConnection.getresponse": _getresponse,
    },
)
hook("urllib3.connection", {f"{c}Connection.connect": _connect for c in ("HTTP", "HTTPS")})
hook("requests", {"Session.send": _requests_send})


# httpx and httpx2: above the transports, and so above the mocks, and once for each redirect.


def _httpx_request(call: Call) -> None:
    httpx, request = sys.modules[call.library], call.argument(0, "request")
    call.refusal = functools.partial(httpx.ConnectError, request=request)
    call.loss = functools.partial(httpx.ReadTimeout, request=request)
    outgoing, stream = call.begin("http", str(request.url), request.method), request.stream
    outgoing.headers = request.headers.multi_items()
    if isinstance(stream, httpx.ByteStream):
        for chunk in stream:
            outgoing.add(chunk)
        call.succeeded = functools.partial(responses.of_httpx, outgoing)
        return
    tee = request.stream = teed(stream, outgoing)

    def end(response: Any = None) -> None:
        if request.stream is tee:
            request.stream = stream
            if response is not None and not outgoing.size and not call.covers:
                outgoing.is_read = False  # A mock has answered without taking the body.
        if response is not None:
            responses.of_httpx(outgoing, response)

    call.succeeded = call.failed = end


def _httpx_transport(call: Call) -> None:
    """A transport may be used with no client, or be given another URL by a transport over it."""
    above, url = call.above, str(call.argument(0, "request").url)
    call.covers = True
    if above and above.outgoing and above.outgoing.url == url:
        call.outgoing = above.outgoing
        call.succeeded = lambda _: setattr(above, "covers", True)
    else:
        _httpx_request(call)


for _library in ("httpx", "httpx2"):
    hook(
        _library,
        {
            "Client._send_single_request": _httpx_request,
            "HTTPTransport.handle_request": _httpx_transport,
        },
        awaited={
            "AsyncClient._send_single_request": _httpx_request,
            "AsyncHTTPTransport.handle_async_request": _httpx_transport,
        },
    )


# aiohttp: its requests show what is really sent, and its public functions what a mock is asked.

_responses: weakref.WeakKeyDictionary[Any, Outgoing] = weakref.WeakKeyDictionary()


def _aiohttp_connect(call: Call) -> None:
    call.connecting("http", str(call.argument(0, "req").url))


def _aiohttp_send(call: Call) -> None:
    request, call.covers = call.target, True
    if request.method == "CONNECT" and call.above and call.above.covers:
        return
    call.refusal = sys.modules["aiohttp"].ClientOSError
    outgoing = call.begin("http", str(request.url), request.method)
    outgoing.headers = [(str(name), str(value)) for name, value in request.headers.items()]
    call.succeeded = lambda response: _responses.setdefault(response, outgoing)
    call.answers = None


def _aiohttp_write(call: Call) -> None:
    """The task that writes a body has the context of the request's `send`."""
    above = call.above
    if above and above.library == "aiohttp" and above.covers and above.outgoing:
        above.outgoing.add(call.argument(0, "chunk"))


def _aiohttp_response(call: Call) -> None:
    if outgoing := _responses.pop(call.target, None):
        call.outgoing = call.answers = outgoing
        call.loss = sys.modules["aiohttp"].ServerTimeoutError
        call.succeeded = functools.partial(responses.of_aiohttp, outgoing)


def _aiohttp_asked(method: str, call: Call) -> None:
    session, options = call.target, call.options
    url = call.argument(0 if method else 1, "url")
    url = session._build_url(url) if session else sys.modules["yarl"].URL(url)
    url = url.update_query(options["params"]) if options.get("params") else url
    call.refusal = sys.modules["aiohttp"].ClientOSError
    call.loss = sys.modules["aiohttp"].ServerTimeoutError

    def parts() -> Any:
        body = options.get("data")
        if options.get("json") is not None:
            body = json.dumps(plain(options["json"], str))
        headers = {**(session.headers if session else {}), **dict(options.get("headers") or {})}
        return headers, urlencode(body) if isinstance(body, Mapping) else body

    _layer(call, str(url), (method or call.argument(0, "method")).upper(), "status", parts)


def _aiohttp_method(method: str, make: Wrapped, session: Any, args: Any, options: Any) -> Any:
    async def observed(request: Any) -> Any:
        recorder = functools.partial(_aiohttp_asked, method)
        try:
            return await awaiting("aiohttp", recorder, lambda *_, **__: request, *given)
        finally:
            request.close()  # If it was refused, it has not been awaited.

    manager, given = make(*args, **options), (session, args, options)
    if observed_origin("aiohttp"):
        with suppress(AttributeError):  # What is really sent is still heard below.
            manager._coro = observed(manager._coro)
    return manager


hook(
    "aiohttp",
    awaited={
        "BaseConnector.connect": _aiohttp_connect,
        "ClientRequest.send": _aiohttp_send,
        "http_writer.StreamWriter.write": _aiohttp_write,
        "http_writer.StreamWriter.write_eof": _aiohttp_write,
        "ClientResponse.start": _aiohttp_response,
    },
)
HOOKS["aiohttp"] |= {
    name: functools.partial(_aiohttp_method, name.rpartition(".")[2].removesuffix("request"))
    for name in (
        "request",
        *(f"ClientSession.{m}" for m in ("request", "get", "head", "options")),
        *(f"ClientSession.{m}" for m in ("post", "put", "patch", "delete")),
    )
}
