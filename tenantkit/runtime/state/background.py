"""The user's own tasks and threads, which may yet complete an activity or send a signal."""

from __future__ import annotations

import concurrent.futures.thread
import os
import queue
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

from tenantkit.sdk.private import awaited_frames
from tenantkit.sdk.source_lines import is_projects, is_sdks, is_users
from tenantkit.sdk.threads import thread_stacks
from tenantkit.unpatched import asyncio

Background = asyncio.Task[Any] | threading.Thread

_ASYNCIO = os.path.dirname(asyncio.__file__) + os.sep
_ASYNCIO_WAKES_ITSELF = ("sleep", "to_thread", "_wait_for_data", "drain")
_THREAD_WAITS = (threading.__file__, queue.__file__)
_EXECUTOR = concurrent.futures.thread.__file__
_MOVES_TIME = os.path.join(os.path.dirname(os.path.dirname(__file__)), "timing") + os.sep


class Completers:
    """Tells which tasks and threads an activity that hands off may have started or woken."""

    def __init__(self) -> None:
        self._going: set[Background] = set()
        self._hands_off: dict[str, bool] = {}

    def before(self, name: str) -> set[Background]:
        """What is already at work as an attempt begins.

        Looking costs as much as there are workflows, so an activity that has only ever returned
        gets the last look.
        """
        if self._hands_off.get(name, True):
            self._going = active(users_work())
        return self._going

    def returned(self, name: str) -> None:
        """Note that an attempt did not hand off."""
        self._hands_off.setdefault(name, False)

    def after_handoff(self, name: str, before: set[Background]) -> frozenset[Background]:
        """All that may complete the attempt."""
        self._hands_off[name] = True
        return frozenset(users_work() - before)


def users_work() -> set[Background]:
    """The tasks that run the user's code, and the threads other than this one."""
    tasks = (task for task in asyncio.all_tasks() if is_users(_file_of(task)))
    # A thread that `threading` did not start, such as xdist's, turns up here at any later moment.
    started = (t for t in threading.enumerate() if not isinstance(t, threading._DummyThread))
    others = (thread for thread in started if thread is not threading.current_thread())
    return {*tasks, *others}


def active(candidates: set[Background] | frozenset[Background]) -> set[Background]:
    """Those that will go on by themselves, as after a sleep or a reply, and not when woken."""
    stacks = thread_stacks() if any(isinstance(c, threading.Thread) for c in candidates) else {}
    return {
        one
        for one in candidates
        if (
            _is_task_active(one)
            if isinstance(one, asyncio.Task)
            else one.is_alive() and _is_thread_active(one, stacks.get(one.ident or 0, []))
        )
    }


def is_library(work: Background) -> bool:
    """Whether it appears to be a library's own, such as a connection pool's maintenance."""
    return not isinstance(work, asyncio.Task) or "-packages" in _file_of(work)


def runs_a_test(task: asyncio.Task[Any]) -> bool:
    """Whether it may be a test's own task: it began in neither the SDK's code nor ours."""
    return is_users(_file_of(task))


def _file_of(task: asyncio.Task[Any]) -> str:
    code = getattr(task.get_coro(), "cr_code", None)
    return str(code.co_filename) if code else "<unknown>"


def _is_task_active(task: asyncio.Task[Any]) -> bool:
    frames = [] if task.done() or task is asyncio.current_task() else awaited_frames(task)
    if not frames or any(frame.f_code.co_filename.startswith(_MOVES_TIME) for frame in frames):
        return False
    code = frames[-1].f_code
    if code.co_filename.startswith(_ASYNCIO):
        has_timeout = frames[-1].f_locals.get("timeout") is not None
        awaits_program = code.co_filename.endswith("subprocess.py")
        return code.co_name in _ASYNCIO_WAKES_ITSELF or has_timeout or awaits_program
    # The user's own frame is innermost where it awaits other tasks, which speak for themselves.
    return "-packages" in code.co_filename or not is_users(code.co_filename)


def _is_thread_active(thread: threading.Thread, stack: Sequence[tuple[FrameType, int]]) -> bool:
    if isinstance(thread, threading.Timer):
        return True
    files = [frame.f_code.co_filename for frame, _ in stack]
    if not files:
        return False
    innermost = stack[0][0]
    if files[0] == _EXECUTOR:
        return innermost.f_code.co_name == "run"  # It has called a function that is written in C.
    # A library's thread may wake on a timer for ever, with nothing to send.
    wakes_itself = any(map(is_projects, files)) and innermost.f_locals.get("timeout")
    if files[0] in _THREAD_WAITS and not wakes_itself:
        return False
    # A thread that the SDK called into runs an activity or a workflow, which is seen otherwise.
    outermost = next((file for file in reversed(files) if is_users(file) or is_sdks(file)), "<")
    return is_users(outermost) and thread is not threading.main_thread()
