"""The control that crashes a hook halfway, as if its process had died.

The points are the calls that the project's code makes into a library. There, an exception is one
that the code must expect anyway, so it leaves no lock of this process held.
"""

from __future__ import annotations

import inspect
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

from tenantkit.model.tenant import Tenant
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.workers.stepping import Stepped
from tenantkit.sdk.source_lines import is_projects, is_users

__tracebackhide__ = True

# Twice, so that a loop is also cut after it has done some of its work.
_CRASHES_AT_A_POINT = 2
_MOST_CRASHES = 200
_CLEAN_UPS = frozenset({"release", "close", "aclose", "rollback"})


class _Crash(BaseException):
    """It is no `Exception`, so that the hook does not handle it."""


class Crashes:
    """Calls a hook again and again. Each call gets one point further than the last."""

    def __init__(self) -> None:
        self.count = 0
        self._tried: set[object] = set()
        self._visits: Counter[object] = Counter()
        self._frames: set[FrameType] = set()
        self._is_armed = False

    async def call(self, kit: Harness, tenant: Tenant, hook: str, *args: Any) -> None:
        """As `call_with_client` does, until a call ends by itself."""
        scenario, method = kit._scenario, getattr(kit.adapter, hook)
        scenario.context.hops.meddled_with.add(tenant.name)
        while True:
            self._visits.clear()
            self._frames.clear()
            # A profiler that is already there could not be put back.
            self._is_armed = self.count < _MOST_CRASHES and sys.getprofile() is None
            with scenario.acting_as(tenant):
                async with scenario.watchdog.waiting(f"the adapter's {hook}()"):
                    try:
                        client = scenario.client(tenant)
                        await scenario.hooks.call(self._begin, method, client, *args)
                        return
                    except _Crash as crash:
                        self._frames.clear()
                        # As a dead process does, let go of its connections and its coroutines.
                        with warnings.catch_warnings(action="ignore"):
                            traceback.clear_frames(crash.__traceback__)

    def _begin(self, method: Callable[..., Any], *args: Any) -> Any:
        result = self._watched(method, *args)
        return Stepped(result.__await__(), self._watched) if inspect.isawaitable(result) else result

    def _watched(self, function: Callable[..., Any], *args: Any) -> Any:
        if not self._is_armed:
            return function(*args)
        sys.setprofile(self._on_event)
        try:
            return function(*args)
        finally:
            sys.setprofile(None)

    def _on_event(self, frame: FrameType, event: str, function: Any) -> None:
        caller = frame if event == "c_call" else frame.f_back if event == "call" else None
        if caller is None or not is_projects(caller.f_code.co_filename):
            return
        if event == "c_call":
            name, module = function.__name__, function.__module__
            module = module or type(function.__self__).__module__
        elif frame in self._frames or is_projects(frame.f_code.co_filename):
            return
        else:
            self._frames.add(frame)  # A coroutine is called again whenever it resumes.
            name, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
        if _may_act(module, name) and (point := _stack_in_hook(caller)):
            self._reach(point)

    def _reach(self, point: object) -> None:
        self._visits[point] += 1
        visit = point, min(self._visits[point], _CRASHES_AT_A_POINT)
        if visit not in self._tried:
            self._tried.add(visit)
            self.count += 1
            self._is_armed = False
            raise _Crash


def _may_act(module: str, name: str) -> bool:
    """Whether a library's function may change something outside the process."""
    if module.partition(".")[0] in ("builtins", "asyncio", "_asyncio"):
        return name in ("to_thread", "run_in_executor", "gather")
    return name[0].isalpha() and name not in _CLEAN_UPS


def _stack_in_hook(frame: FrameType | None) -> tuple[object, ...]:
    """Empty for the project's interceptors, and for other hooks that a wait calls."""
    stack = []
    while frame is not None and is_users(frame.f_code.co_filename):
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(stack) if frame and frame.f_code is Crashes._watched.__code__ else ()
