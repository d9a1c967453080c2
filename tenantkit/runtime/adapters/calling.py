"""Calling an adapter's hooks, whether they are plain, async or generators."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, TypeVar

from tenantkit.model.errors import TenantkitError

T = TypeVar("T")
PROGRAMMING_ERRORS = (AttributeError, ImportError, NameError, TypeError, TenantkitError)
"""Errors from a hook that mean a mistake in it, and must not pass for the platform's refusal."""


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


async def enter_world(world: Any, stack: AsyncExitStack) -> None:
    """Finish setting up what `Adapter.world` gave, and have the stack clean it up."""
    if inspect.isgenerator(world):
        stack.enter_context(contextmanager(lambda: world)())
    elif inspect.isasyncgen(world):
        await stack.enter_async_context(asynccontextmanager(lambda: world)())
    elif isinstance(world, AbstractAsyncContextManager):
        await stack.enter_async_context(world)
    elif isinstance(world, AbstractContextManager):
        stack.enter_context(world)
    else:
        await resolved(world)
