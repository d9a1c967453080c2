"""Hooks for HTTP responses. A body is heard as its caller takes it, so a stream stays a stream."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tenantkit.runtime.observers.outside.calls import HOOKS
from tenantkit.runtime.observers.outside.tees import teed_stream
from tenantkit.runtime.observers.patches import Wrapped
from tenantkit.runtime.state.outgoing import Outgoing

__tracebackhide__ = True

_requests: weakref.WeakKeyDictionary[Any, Outgoing] = weakref.WeakKeyDictionary()
"""By its response. A request is taken out while a read is heard, as one may call another."""
_aiohttp_responses: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By the id of its reader, which cannot be referred to weakly."""


def forget() -> None:
    """Drop what was kept for the scenarios that have ended."""
    _requests.clear()
    _aiohttp_responses.clear()


def of_http_client(outgoing: Outgoing, response: Any) -> None:
    """Follow a response of `http.client`."""
    outgoing.status = response.status
    _requests[response] = outgoing


def of_httpx(outgoing: Outgoing, response: Any) -> None:
    """Follow a response of httpx. A mock's has its content already."""
    outgoing.status = response.status_code
    if hasattr(response, "_content"):
        outgoing.receive(response._content)
    else:
        response.stream = teed_stream(response.stream, outgoing.receive)


def of_aiohttp(outgoing: Outgoing, response: Any) -> None:
    """Follow a response of aiohttp."""
    outgoing.status = response.status
    _requests[response] = outgoing
    _aiohttp_responses[id(response.content)] = response


def of_mock(outgoing: Outgoing, response: Any) -> None:
    """Take what a mock has answered to requests or aiohttp."""
    body = getattr(response, "_content", None) or getattr(response, "_body", None)
    if isinstance(body, bytes):
        outgoing.receive(body)


_Note = Callable[[Outgoing, Any, Any], None]


def _returned(outgoing: Outgoing, _: Any, data: bytes) -> None:
    outgoing.receive(data)


def _filled(outgoing: Outgoing, args: Any, count: int) -> None:
    outgoing.receive_into(args[0], count)


def _chunk(outgoing: Outgoing, _: Any, data: bytes) -> None:
    """urllib3 takes chunks apart by itself, and so also reads the line break after each."""
    if data != b"\r\n":
        outgoing.receive(data)


def _read(note: _Note, read: Wrapped, response: Any, args: Any, options: Any) -> Any:
    outgoing = _requests.pop(response, None)
    if outgoing is None:
        return read(*args, **options)
    try:
        result = read(*args, **options)
    finally:
        _requests[response] = outgoing
    with suppress(Exception):
        note(outgoing, args, result)
    return result


def _aiohttp_read(read: Wrapped, reader: Any, args: Any, options: Any) -> Any:
    response = _aiohttp_responses.get(id(reader))
    if response is None:
        return read(*args, **options)
    return _read(_returned, read, response, args, options)


_READS: dict[str, _Note] = {
    **dict.fromkeys(("read", "read1", "readline"), _returned),
    "readinto": _filled,
    "_safe_read": _chunk,
}
HOOKS.setdefault("http.client", {}).update(
    {f"HTTPResponse.{name}": functools.partial(_read, note) for name, note in _READS.items()}
)
HOOKS.setdefault("aiohttp", {})["StreamReader._read_nowait_chunk"] = _aiohttp_read
