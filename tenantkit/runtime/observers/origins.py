"""Which activity attempt the running code works for, also in a task or thread of its own."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tenantkit.runtime.state.attempts import Attempt, current_attempt
from tenantkit.runtime.state.outgoing import Origin
from tenantkit.unpatched import asyncio

# Only the origin is carried to other threads. The rest of the context would change what code does.
_submitted: ContextVar[Origin | None] = ContextVar("tenantkit_submitted", default=None)
_is_ours: ContextVar[bool] = ContextVar("tenantkit_is_ours", default=False)
# An attempt refers to its helpers, so a strong value would keep its own key alive.
_started_by = weakref.WeakKeyDictionary[threading.Thread, weakref.ref[Attempt]]()
_submitting = threading.local()


@contextmanager
def unobserved() -> Iterator[None]:
    """Keep our own reading of a store out of the record."""
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


def is_unobserved() -> bool:
    """Whether the running code is within `unobserved`."""
    return _is_ours.get()


def current_origin() -> Origin | None:
    """None outside any activity."""
    if _is_ours.get():
        return None
    attempt = current_attempt()
    if attempt is None:
        if origin := _submitted.get():
            return origin
        thread = threading.current_thread()
        starter = _started_by.get(thread) if _started_by else None
        attempt = starter() if starter else None
        return _helped_by(attempt, thread) if attempt else None
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    is_own = attempt.task is not None and task in (None, attempt.task)
    return Origin(attempt) if is_own else _helped_by(attempt, task or threading.current_thread())


def _helped_by(attempt: Attempt, helper: object) -> Origin:
    # While the attempt goes on, nothing has outlived it.
    attempt.helpers.setdefault(helper, attempt.task is not None)
    return Origin(attempt, helper)


@contextmanager
def working_for(origin: Origin) -> Iterator[None]:
    """Attribute what a thread that serves many does within."""
    token = _submitted.set(origin)
    try:
        yield
    finally:
        _submitted.reset(token)


def around_submit(submit: Callable[..., Any], _: object, args: Any, options: Any) -> Any:
    """Have a thread pool's job work for whoever submitted it."""
    origin = current_origin()
    if origin is None or not args:
        return submit(*args, **options)

    def job(*job_args: Any, **job_options: Any) -> Any:
        with working_for(origin):
            return args[0](*job_args, **job_options)

    _submitting.now = True  # The pool's own threads are nobody's.
    try:
        return submit(job, *args[1:], **options)
    finally:
        _submitting.now = False


def around_start(
    start: Callable[..., Any], thread: threading.Thread, args: Any, options: Any
) -> Any:
    """Have a thread work for whoever started it."""
    if not getattr(_submitting, "now", False) and (origin := current_origin()):
        _started_by[thread] = weakref.ref(origin.attempt)
    return start(*args, **options)
