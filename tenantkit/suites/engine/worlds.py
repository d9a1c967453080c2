"""Keeping a rule to one scenario at a time, since a `world` may set what the process shares."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextvars import ContextVar
from typing import Any

from tenantkit.model.errors import UsageError
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_is_inside = ContextVar("is_inside_a_scenario", default=False)


class _Postponed(BaseException):
    """Unwinds a rule. It is no `Exception`, so that no rule takes it for the platform's."""


class Worlds:
    """Shared by all the labs of one rule."""

    def __init__(self) -> None:
        self.hide: Callable[[str], str] = str
        """Takes out of a text what was sent in the last scenario that ended in an error."""
        self._lock = asyncio.Lock()
        self._wanted: dict[Hashable, Callable[[], Awaitable[Any]]] = {}
        self._done: dict[Hashable, Any] = {}

    @contextlib.asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        """Wrap a scenario. One that another task opens meanwhile waits for its turn."""
        if _is_inside.get():
            raise UsageError(
                "a rule cannot open a scenario inside another, since both would run the "
                "adapter's world(): end the first `async with` block before the second"
            )
        async with self._lock:
            token = _is_inside.set(True)
            try:
                yield
            finally:
                _is_inside.reset(token)

    async def outside(self, key: Hashable, work: Callable[[], Awaitable[Any]]) -> Any:
        """The result of work that opens scenarios. Inside one, `run` has to start over."""
        if key in self._done:
            return self._done[key]
        if not _is_inside.get():
            return await work()
        self._wanted[key] = work
        raise _Postponed

    async def run(self, rule: Callable[[], Awaitable[None]], forget: Callable[[], None]) -> None:
        """Run the rule. If it asks for work inside a scenario, do that first and run it again."""
        while True:
            try:
                await rule()
            except* _Postponed:
                forget()
            if not self._wanted:
                return
            while self._wanted:
                key, work = self._wanted.popitem()
                self._done[key] = await work()
