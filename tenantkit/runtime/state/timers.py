"""What the test and the platform have asked the event loop to do later."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tenantkit.runtime.state.background import runs_a_test
from tenantkit.sdk.private import awaited_frames
from tenantkit.sdk.source_lines import is_users
from tenantkit.unpatched import asyncio

# What `asyncio.timeout`, `asyncio.wait_for` and anyio's scopes schedule.
_DEADLINES = ("_on_timeout", "_release_waiter", "_timeout")


@dataclass(frozen=True)
class Timer:
    """A sleep, a timeout or a `call_later`."""

    seconds: float
    """How long it has left."""
    task: asyncio.Task[Any] | None = None
    """The task that it will wake, if it is not a plain callback."""
    is_deadline: bool = False
    """Whether it only cuts a wait short."""


def users_timers() -> list[Timer]:
    """Those of the running loop, less ours and the SDK's. uvloop does not show its timers."""
    loop: Any = asyncio.get_running_loop()
    if not hasattr(loop, "_scheduled"):
        return []
    tasks = asyncio.all_tasks()
    by_future = {id(getattr(task, "_fut_waiter", None)): task for task in tasks}
    timers = []
    for handle in (handle for handle in loop._scheduled if not handle.cancelled()):
        callback = handle._callback
        name = getattr(callback, "__name__", "")
        if isinstance(timeout := getattr(callback, "__self__", None), asyncio.Timeout):
            task = vars(timeout)["_task"]
            counts = task in tasks and runs_a_test(task)
        elif name.startswith("_") and _is_in(callback, "asyncio"):
            task = by_future.get(id(handle._args[0])) if handle._args else None
            counts = task is not None and _was_put_to_sleep_by_user(task)
        else:
            task, counts = None, not _is_in(callback, "tenantkit", "temporalio")
        if counts:
            timers.append(Timer(handle.when() - loop.time(), task, name in _DEADLINES))
    return timers


def _is_in(function: object, *packages: str) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] in packages


def _was_put_to_sleep_by_user(task: asyncio.Task[Any]) -> bool:
    callers = [f for f in awaited_frames(task) if f.f_globals.get("__package__") != "asyncio"]
    return is_users(callers[-1].f_code.co_filename) if callers else True
