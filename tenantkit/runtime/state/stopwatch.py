"""Real time, less the time spent in a debugger."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import AsyncIterator

from tenantkit.sdk.threads import thread_stacks
from tenantkit.unpatched import asyncio, time

_DEBUGGER_FILES = ("bdb.py", "pdb.py")
_PROMPTS = ("interaction", "user_line", "user_call", "user_return", "user_exception")
_PYDEVD_PAUSE = "do_wait_suspend"
_SAMPLE_SECONDS = 0.2
# The stopwatch is read several times a second, so a longer gap means that all threads stood still.
_LONGEST_GAP_SECONDS = 1.0


class Stopwatch:
    """What every real-time limit is measured with. Any thread may read it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._seconds = 0.0
        self._read_at = self._sampled_at = time.perf_counter()
        self._is_paused = False

    def read(self) -> float:
        """The seconds counted so far."""
        with self._lock:
            now = time.perf_counter()
            if now - self._sampled_at > _SAMPLE_SECONDS:
                self._is_paused, self._sampled_at = _is_debugging(), now
            if not self._is_paused:
                self._seconds += min(now - self._read_at, _LONGEST_GAP_SECONDS)
            self._read_at = now
            return self._seconds

    def since(self, reading: float) -> float:
        """The seconds counted after an earlier reading."""
        return self.read() - reading

    @contextlib.asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[asyncio.Timeout]:
        """`asyncio.timeout`, by this stopwatch."""
        began = self.read()

        async def expire(deadline: asyncio.Timeout) -> None:
            while self.since(began) < seconds:
                await asyncio.sleep(_SAMPLE_SECONDS)
            deadline.reschedule(0)

        async with asyncio.timeout(None) as deadline:
            expiring = asyncio.create_task(expire(deadline))
            try:
                yield deadline
            finally:
                expiring.cancel()


def _is_debugging() -> bool:
    """Whether any thread sits at the prompt of pdb, or is suspended by an IDE's debugger."""
    codes = (frame.f_code for stack in thread_stacks().values() for frame, _ in stack)
    return any(
        code.co_name == _PYDEVD_PAUSE
        or (code.co_name in _PROMPTS and os.path.basename(code.co_filename) in _DEBUGGER_FILES)
        for code in codes
    )
