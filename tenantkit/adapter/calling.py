"""Calling an adapter's hooks, whether they are plain, async or generators."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from contextvars import Context, copy_context
from pathlib import Path
from typing import Any, TypeVar

from tenantkit.adapter import Adapter
from tenantkit.model.errors import PROGRAMMING_ERRORS, UsageError
from tenantkit.model.tenant import Tenant

T = TypeVar("T")
_ENDED = object()
_ONE_YIELD = "world() must yield once: its set-up comes before that, and its clean-up after"


async def answer_or_refusal(request: Awaitable[T]) -> T | Exception:
    """A request's answer, or the error with which the platform refuses it. A slip is raised."""
    __tracebackhide__ = True
    try:
        return await request
    except PROGRAMMING_ERRORS:
        raise
    except Exception as error:
        return error


async def resolved(value: Any) -> Any:
    """The value, awaited if need be."""
    return await value if inspect.isawaitable(value) else value


def _once(world: Iterator[object]) -> Iterator[None]:
    if next(world, _ENDED) is _ENDED:
        raise UsageError(_ONE_YIELD)
    try:
        yield
    finally:
        if next(world, _ENDED) is not _ENDED:
            raise UsageError(_ONE_YIELD)


async def _once_async(world: AsyncIterator[object]) -> AsyncIterator[None]:
    if await anext(world, _ENDED) is _ENDED:
        raise UsageError(_ONE_YIELD)
    try:
        yield
    finally:
        if await anext(world, _ENDED) is not _ENDED:
            raise UsageError(_ONE_YIELD)


class Hooks:
    """Calls one adapter's hooks, in its own thread if it asks for that."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        # One thread for all, so that world() can close the connections that the others opened.
        self._thread = ThreadPoolExecutor(1) if adapter.hooks_in_thread else None

    async def call(self, hook: Callable[..., Any], *args: Any) -> Any:
        """Its result, awaited if need be."""
        __tracebackhide__ = True
        return await resolved(await self._plain(hook, *args))

    async def listed(self, hook: Callable[..., Any]) -> list[Any]:
        """Its items. A generator or a query set does its work only as it is read."""
        items: list[Any] = await self._plain(list, await self.call(hook))
        return items

    def as_tenant(self, tenant: Tenant | None) -> AbstractContextManager[object]:
        """The adapter's own way of acting as a tenant."""
        entered = tenant and self._adapter.as_tenant(tenant)
        if inspect.isgenerator(entered):
            return contextmanager(lambda: entered)()
        if entered is not None and not isinstance(entered, AbstractContextManager):
            raise UsageError("as_tenant() must be a plain function that yields once")
        return entered or nullcontext()

    async def enter_world(self, folder: Path, stack: AsyncExitStack) -> None:
        """Set the adapter's world up, and have the stack clean it up."""
        if self._thread:
            stack.callback(self._thread.shutdown, wait=False)
        world = await self._plain(self._adapter.world, folder)
        if inspect.isasyncgen(world):
            await stack.enter_async_context(asynccontextmanager(_once_async)(world))
        elif isinstance(world, AbstractAsyncContextManager):
            await stack.enter_async_context(world)
        elif inspect.isgenerator(world) or isinstance(world, AbstractContextManager):
            manager = contextmanager(_once)(world) if inspect.isgenerator(world) else world
            context = copy_context() if self._thread else None
            await self._plain(manager.__enter__, context=context)
            stack.push_async_callback(
                self._plain, manager.__exit__, None, None, None, context=context
            )
        else:
            await resolved(world)

    async def _plain(
        self, function: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> Any:
        __tracebackhide__ = True
        if self._thread is None:
            return function(*args)
        run = (context or copy_context()).run
        return await asyncio.get_running_loop().run_in_executor(self._thread, run, function, *args)
