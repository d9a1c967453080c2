"""A last resort for code that blocks the event loop, and the watchdog with it."""

from __future__ import annotations

import asyncio
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from tenantkit.model.verdict import Finding
from tenantkit.runtime.state.diagnostics import users_frames
from tenantkit.runtime.state.recorder import Journal

_LIKELY = "blocking work in an async activity or test: await it, or use a thread"


@contextmanager
def interrupting_blocked_loop(
    journal: Journal, timeout: float, likely: str = _LIKELY
) -> Iterator[None]:
    """Raise inside whatever has blocked the loop for this long. Only a signal can do that."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not hasattr(signal, "pthread_kill"):
        yield
        return
    loop, finished = asyncio.get_running_loop(), threading.Event()

    def interrupt(_: int, frame: FrameType | None) -> None:
        stack = traceback.extract_stack(frame)
        if any(entry.filename.endswith("bdb.py") for entry in stack):
            return  # Someone is sitting in the debugger.
        step = max((i for i, entry in enumerate(stack) if entry.name == "_run"), default=0)
        location, frames = users_frames("".join(traceback.format_list(stack[step:])))
        finding = Finding(
            "hang/blocked-loop",
            f"code has blocked the event loop for {timeout:g} real seconds",
            location=location,
            likely=likely,
            detail=frames,
        )
        journal.fail(finding)
        raise journal.stuck(finding)

    def watch() -> None:
        while not finished.wait(min(timeout / 4, 1.0)):
            answered, asked = threading.Event(), time.monotonic()
            loop.call_soon_threadsafe(answered.set)
            while not answered.wait(0.05) and not finished.is_set():
                if time.monotonic() - asked > timeout and main.ident:
                    signal.pthread_kill(main.ident, signal.SIGUSR2)
                    break

    previous = signal.signal(signal.SIGUSR2, interrupt)
    thread = threading.Thread(target=watch, name="tenantkit-deadman", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        signal.signal(signal.SIGUSR2, previous or signal.SIG_DFL)
