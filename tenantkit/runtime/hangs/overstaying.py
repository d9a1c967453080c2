"""What a test leaves stuck, such as a blocked thread, must not hold up pytest."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from tenantkit.runtime.hangs.interrupting import Interruption, interruptible
from tenantkit.runtime.state.diagnostics import stacks_of_activity_threads
from tenantkit.sdk.threads import thread_stacks
from tenantkit.unpatched import time

_JOIN = threading.Thread.join.__code__


class Overstayed(Exception):
    """Raised in the main thread, wherever it waits. A selector would swallow an `OSError`."""


class Overstaying:
    """Does nothing until `begin` or `mind_joins` says which waits to end."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._test_ended = threading.Event()
        self._thread: threading.Thread | None = None
        self._interrupt: Callable[[Interruption], None] = lambda _: None
        self._was_needed = False

    @contextmanager
    def around_test(self) -> Iterator[None]:
        """Lasts from a test's set-up to the end of its teardown."""
        self._test_ended, self._thread = threading.Event(), None
        with interruptible() as self._interrupt:
            try:
                yield
            finally:
                self._test_ended.set()
                if self._thread:
                    self._thread.join()

    def begin(self) -> None:
        """From now on, interrupt each wait of the test's that goes on. Any thread may call."""
        self._was_needed = True
        self._insist(lambda: True)

    def mind_joins(self) -> None:
        """Interrupt only a long wait for threads that are still in a step's or workflow's code."""
        own, seen = threading.get_ident(), None

        def is_overdue() -> bool:
            nonlocal seen
            frames = (frame for frame, _ in thread_stacks().get(own, ()))
            before, seen = seen, next((f for f in frames if f.f_code is _JOIN), None)
            return seen is not None and seen is before and bool(stacks_of_activity_threads())

        self._insist(is_overdue)

    def _insist(self, is_due: Callable[[], bool]) -> None:
        ended = self._test_ended

        def give_up(frame: FrameType | None) -> None:
            if frame and not ended.is_set() and _waits_for_leftovers(frame):
                raise Overstayed("the test's workers or threads do not stop: left behind")

        def insist() -> None:
            while not ended.wait(self._seconds):
                if is_due():
                    self._interrupt(give_up)

        if self._thread is None:
            self._thread = threading.Thread(
                target=insist, name="tenantkit-overstaying", daemon=True
            )
            self._thread.start()

    def at_exit(self, status: Callable[[], int]) -> None:
        """Python joins every thread as it exits, also one that is stuck for good."""
        exiting = threading.Event()

        def leave() -> None:
            exiting.wait()
            time.sleep(self._seconds)
            sys.stdout.flush()
            os._exit(status())

        if self._was_needed or stacks_of_activity_threads():
            threading.Thread(target=leave, name="tenantkit-exit", daemon=True).start()
            # Unlike `atexit`'s functions, these run before the threads are joined.
            threading._register_atexit(exiting.set)  # type: ignore[attr-defined]


def _waits_for_leftovers(innermost: FrameType) -> bool:
    """For a thread, or for the tasks of an event loop that the test runs. Not at a debugger."""
    callers = [frame.f_code.co_qualname for frame, _ in traceback.walk_stack(innermost)]
    is_judging = "Watch.finish" in callers
    return "Thread.join" in callers or (callers[0].endswith("Selector.select") and not is_judging)
