"""Telling apart the code that no activity started: the platform's background work, and the test."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Collection
from types import FrameType
from typing import Any

from tenantkit.runtime.observers.origins import around_submit, current_origin, is_unobserved
from tenantkit.runtime.state.attempts import acting
from tenantkit.runtime.state.outgoing import BACKGROUND, THE_TEST, Origin
from tenantkit.unpatched import asyncio

_HOOKS = "tenantkit.runtime.observers."
_TOOLS = ("tenantkit.", "temporalio.", "_pytest.", "pytest_asyncio.", "execnet.", "unittest.case")
# Its thread only works for whoever awaits it, whose origin it is told.
_HELPERS = ("aiosqlite.",)
# A server in the test's process stands for the other side of a call that has been judged.
_SERVERS = (
    *("socketserver", "aiohttp.web", "uvicorn.", "hypercorn.", "starlette.", "anyio._backends."),
    *("waitress.", "tornado.web", "grpc._server", "grpc.aio._server"),
)
_job = threading.local()


def unowned_origin(tests: Collection[object] = ()) -> Origin | None:
    """Whose the running code is, given that it is no activity's. `tests` are the test's tasks."""
    # The SDK's native threads only wake the event loop.
    if is_unobserved() or isinstance(threading.current_thread(), threading._DummyThread):
        return None
    actor = acting.get()
    if (actor and not actor.attempt) or getattr(_job, "is_the_tests", False):
        return THE_TEST
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    if task and task in tests:
        return THE_TEST
    outermost = getattr(task.get_coro(), "cr_frame", None) if task else None
    frame: FrameType | None = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        is_tool = module.startswith(_TOOLS) and not module.startswith(_HOOKS)
        if (
            is_tool
            or module.startswith(_SERVERS + _HELPERS)
            or frame.f_code.co_name.startswith("test_")
        ):
            return THE_TEST
        frame = None if frame is outermost else frame.f_back
    return BACKGROUND


def around_any_submit(submit: Callable[..., Any], pool: object, args: Any, options: Any) -> Any:
    """A pool's job is whoever's that submitted it, also if that is the test."""
    if not args or current_origin() or unowned_origin() is BACKGROUND:
        return around_submit(submit, pool, args, options)

    def job(*job_args: Any, **job_options: Any) -> Any:
        _job.is_the_tests = True
        try:
            return args[0](*job_args, **job_options)
        finally:
            _job.is_the_tests = False

    return submit(job, *args[1:], **options)
