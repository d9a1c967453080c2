"""A last resort for code that blocks the event loop, and the watchdog with it."""

from __future__ import annotations

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from tenantkit.model.verdict import Finding
from tenantkit.runtime.state.diagnostics import users_frames
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.state.shared import shared

_LIKELY = "blocking work in an async activity or test: await it, or use a thread"
_interruptions: list[Callable[[FrameType | None], None]] = []


@contextmanager
def interrupting_blocked_loop(state: ScenarioState, likely: str = _LIKELY) -> Iterator[None]:
    """Raise inside whatever has blocked the loop for the timeout. Only a signal can do that."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not hasattr(signal, "pthread_kill"):
        yield
        return
    loop, timeout, finished = state.alarm.loop, state.limits.timeout, threading.Event()

    def interrupt(frame: FrameType | None) -> None:
        stack = traceback.extract_stack(frame)
        step = max((i for i, entry in enumerate(stack) if entry.name == "_run"), default=0)
        location, frames = users_frames("".join(traceback.format_list(stack[step:])))
        finding = Finding(
            "hang/blocked-loop",
            f"gave up after code had blocked the event loop for {timeout:g} real seconds",
            severity="inconclusive",
            location=location,
            likely=likely,
            detail=frames,
        )
        state.alarm.fail(finding)
        raise state.alarm.stuck(finding)

    def watch() -> None:
        while not finished.wait(min(timeout / 4, 0.5)):
            answered, asked = threading.Event(), state.stopwatch.read()
            state.alarm.soon(answered.set)
            # A fixture's loop stands still between tests, which is no fault.
            while loop.is_running() and not answered.wait(0.05) and not finished.is_set():
                if state.stopwatch.since(asked) > timeout and main.ident:
                    _interruptions[:] = [interrupt]
                    signal.pthread_kill(main.ident, signal.SIGUSR2)
                    break

    with _handling_the_signal():
        thread = threading.Thread(target=watch, name="tenantkit-blocked-loop", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


@shared
def _handling_the_signal() -> Iterator[None]:
    def handle(_: int, frame: FrameType | None) -> None:
        if _interruptions:
            _interruptions.pop()(frame)

    previous = signal.signal(signal.SIGUSR2, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR2, previous or signal.SIG_DFL)
