"""Telling workflow code that spins or blocks from code that a starved machine holds up.

The SDK takes both for a deadlock. But a spin uses its thread's CPU time, and blocked code uses none
while the rest of the process runs. Starved code creeps on, or stands still with all the rest.
Heavy code that is starved looks like a spin, so it may run on until it ends or its CPU time tells.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

from tenantkit.sdk.private import DEADLOCK_SECONDS, interruption_in
from tenantkit.sdk.source_lines import Line, line_in_stack
from tenantkit.sdk.threads import thread_stacks
from tenantkit.unpatched import asyncio, time

# Between looks that are further apart, the whole process may have stood still.
_LONGEST_GAP_SECONDS = 0.2
# With less of a core than this, code is more likely to sleep in a loop than to be starved.
_LEAST_SHARE = 1 / 25
_HAS_THREAD_CLOCKS = hasattr(time, "pthread_getcpuclockid")


class Activating:
    """One activation, while it runs. Make it on the activation's thread."""

    def __init__(self, began: float) -> None:
        self.began = began
        """The stopwatch's reading."""
        self.thread = threading.get_ident()
        self.blocked = 0.0
        """The most seconds on end that it was seen to stand still in the user's code."""
        self._clock = time.pthread_getcpuclockid(self.thread) if _HAS_THREAD_CLOCKS else None
        self._real_start, self._own_cpu_at_first = time.monotonic(), time.thread_time()
        self._cpu = self._cpu_at_first = self._read_cpu()
        self._looked, self._still = began, 0.0

    def own_cpu(self) -> float:
        """The CPU time that it has used. Only its own thread may ask."""
        return time.thread_time() - self._own_cpu_at_first

    @property
    def cpu_seen(self) -> float:
        """The same as of the last look. Where threads have no clocks, it is the process's."""
        return self._cpu - self._cpu_at_first

    def is_at_fault(self, cpu: float) -> bool:
        """Whether the code caused a stall in which it used this much CPU time."""
        return cpu > DEADLOCK_SECONDS * 0.75 or self.blocked > DEADLOCK_SECONDS / 2

    def may_be_starved(self) -> bool:
        """Whether it is at work, and would still be within the SDK's limit on a free machine."""
        cpu, took = self._read_cpu() - self._cpu_at_first, time.monotonic() - self._real_start
        return took * _LEAST_SHARE < cpu < DEADLOCK_SECONDS and not self.is_at_fault(0)

    def look(self, now: float) -> None:
        """Call it several times a second, from another thread."""
        cpu = self._read_cpu()
        is_still = cpu == self._cpu and self.line() is not None
        self._still = self._still + min(now - self._looked, _LONGEST_GAP_SECONDS) if is_still else 0
        self._cpu, self._looked, self.blocked = cpu, now, max(self.blocked, self._still)

    def line(self) -> Line | None:
        """Where in the user's code it is now."""
        stack = thread_stacks().get(self.thread)
        return line_in_stack(stack[0][0]) if stack else None

    def _read_cpu(self) -> float:
        try:
            return time.process_time() if self._clock is None else time.clock_gettime(self._clock)
        except OSError:  # Its thread has just ended.
            return self._cpu


def sparing_the_starved(
    get_thread_id: Callable[[], int | None], running: Callable[[], Activating | None]
) -> Callable[[], int | None]:
    """An instance's `get_thread_id` that delays the SDK's interruption. The task still fails."""

    def thread_id() -> int | None:
        interrupt, current = interruption_in(sys._getframe(1)), running()
        if not (interrupt and current and current.may_be_starved()):
            return get_thread_id()
        asyncio.get_running_loop().call_later(0.05, lambda: running() is current and interrupt())
        return None

    return thread_id
