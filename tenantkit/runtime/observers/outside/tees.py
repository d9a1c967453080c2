"""Stand-ins for data that can be read only once. They record it as the library takes it."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Any

import wrapt

from tenantkit.runtime.observers.outside.calls import current, feed, inside
from tenantkit.runtime.state.outgoing import Outgoing

__tracebackhide__ = True

_END = object()


def teed(
    source: Any,
    outgoing: Outgoing,
    *,
    is_rows: bool = False,
    then: Sequence[Callable[[], object]] = (),
) -> Any:
    """What to pass on in place of a file or an iterable. Anything else is recorded at once."""

    def note(item: Any) -> None:
        feed(outgoing, item, is_row=is_rows)
        for follow_up in then:
            follow_up()

    if hasattr(source, "read") and not is_rows:
        return _File(source, note)
    if not is_rows and (data := as_buffer(source)) is not None:
        note(data)
    elif type(source) in (list, tuple):
        for item in source:
            note(item)
    elif isinstance(source, AsyncIterable):
        return (_Both if isinstance(source, Iterable) else _Async)(source, note)
    elif isinstance(source, Iterator):
        return _Iterator(source, note)
    elif isinstance(source, Iterable) or hasattr(type(source), "__getitem__"):
        return _Iterable(source, note)
    return source


def teed_stream(stream: Any, note: Callable[[Any], None]) -> Any:
    """What to pass on in place of a response's stream, plain or async."""
    return (_Async if isinstance(stream, AsyncIterable) else _Iterable)(stream, note)


def as_buffer(data: Any) -> str | bytes | memoryview | None:
    """Text, or anything that holds bytes, such as an array. Otherwise None."""
    try:
        return data if isinstance(data, str | bytes) else memoryview(data)
    except TypeError:
        return None


class _Tee(wrapt.ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    def __init__(self, source: Any, note: Callable[[Any], None]) -> None:
        super().__init__(source)
        self._self_note = note

    def _self_take(self, take: Callable[..., Any], *args: Any) -> Any:
        # The source is the caller's code, and what it sends is no part of this call.
        token = current.set(None)
        try:
            item = take(*args)
        finally:
            current.reset(token)
        if item is not _END:
            self._self_note(item)
        return item


class _File(_Tee):
    def read(self, *args: Any) -> Any:
        return self._self_take(self.__wrapped__.read, *args)


class _Iterable(_Tee):
    def __iter__(self) -> Iterator[Any]:
        items = iter(self.__wrapped__)
        while (item := self._self_take(next, items, _END)) is not _END:
            yield item


class _Iterator(_Iterable):
    def __next__(self) -> Any:
        return self._self_take(next, self.__wrapped__)


class _Async(_Tee):
    async def __aiter__(self) -> AsyncIterator[Any]:
        items = aiter(self.__wrapped__)
        while True:
            with inside(None):
                item = await anext(items, _END)
            if item is _END:
                return
            self._self_note(item)
            yield item


class _Both(_Iterable, _Async):
    pass
