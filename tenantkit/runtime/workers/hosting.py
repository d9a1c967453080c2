"""Running what an adapter's `workers` gives: workers, objects that wrap them, or a `main()`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any

from temporalio.worker import Worker

from tenantkit.model.errors import UsageError
from tenantkit.unpatched import asyncio


async def parts_of(made: Any, *, has_run_workers: Callable[[], bool]) -> list[Any]:
    """What `workers` returned, as a list. If it is a `main()` itself, it ends with its workers."""
    made = await made if inspect.isawaitable(made) else made
    if made is None and has_run_workers():
        return []
    parts = list(made) if isinstance(made, Iterable) and not isinstance(made, str) else [made]
    if not all(isinstance(part, Worker) or _can_run(part) for part in parts):
        raise UsageError(
            "workers() must return a Worker, an object with `async def run` or `async with`, an "
            f"async function such as your main, or a list of them; not {made!r}"
        )
    return parts


async def host(part: Any) -> None:
    """Run something that starts workers by itself, until it is cancelled."""
    if isinstance(part, AbstractAsyncContextManager):
        async with part:
            await asyncio.Event().wait()
    else:
        await (part if inspect.isawaitable(part) else getattr(part, "run", part)())


def _can_run(part: Any) -> bool:
    is_function = inspect.iscoroutinefunction(getattr(part, "run", part))
    return is_function or inspect.isawaitable(part) or isinstance(part, AbstractAsyncContextManager)
