"""Tearing down the workflows that stopped workers leave in memory.

The SDK does not evict at shutdown. Left to the garbage collector, such a workflow's `finally`
blocks run at any moment and on any thread, and so can start activities in another test's workflow.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Protocol

from tenantkit.unpatched import asyncio


class Cached(Protocol):
    """A workflow's instance that a worker has not evicted."""

    def evict(self) -> bool:
        """Tear it down, and say whether that worked."""


_kept_from_the_collector: set[Cached] = set()


async def evict_all(instances: Iterable[Cached], seconds: float) -> None:
    """Evict them within a deadline. One that resists is kept in memory, so that it never runs."""
    left = list(instances)
    _kept_from_the_collector.update(left)
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        for instance in left:
            with contextlib.suppress(BaseException):
                if instance.evict():
                    _kept_from_the_collector.discard(instance)
        done.set_result(None)

    if left:
        # Workflow code may never yield, and an executor's thread would then block Python's exit.
        threading.Thread(target=work, name="tenantkit-eviction", daemon=True).start()
        await asyncio.wait([asyncio.wrap_future(done)], timeout=seconds)
