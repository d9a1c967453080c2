"""Code that blocks the event loop, and the watchdog with it."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.hangs.interrupting import interruptible
from tenantkit.runtime.hangs.spinning import stop_spinning
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.source_lines import users_frames
from tenantkit.sdk.threads import thread_stacks
from tenantkit.unpatched import asyncio

_LIKELY = "blocking work in an async activity or test: await it, or use a thread"


@contextmanager
def interrupting_blocked_loop(state: ScenarioState, likely: str = _LIKELY) -> Iterator[None]:
    """Warn of an activity that blocks the loop, and raise inside whatever does for the timeout."""
    own = threading.get_ident()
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
            state.alarm.soon(state.alarm.wake)
            stop_spinning(state)
            suspect = None if answered.wait(0.05) else asyncio.current_task(loop)
            # A fixture's loop stands still between tests, which is no fault.
            while loop.is_running() and not answered.wait(0.05) and not finished.is_set():
                if suspect and state.stopwatch.since(asked) > state.limits.grace:
                    _warn_if_activity(state, suspect, own)
                    suspect = None
                if state.stopwatch.since(asked) > timeout:
                    run_there(interrupt)
                    break

    with interruptible() as run_there:
        thread = threading.Thread(target=watch, name="tenantkit-blocked-loop", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


def _warn_if_activity(state: ScenarioState, task: asyncio.Task[Any], thread: int) -> None:
    stack = traceback.StackSummary.extract(reversed(thread_stacks().get(thread, [])))
    if asyncio.current_task(state.alarm.loop) is not task:
        return
    for call in (a.call for a in state.attempts.live() if a.task is task and not a.call.stubbed):
        finding = Finding(
            "activity/blocks-loop",
            f"the async activity {call.name} blocked the event loop for over "
            f"{state.limits.grace:g} seconds, and with it all else on its worker",
            severity="warning",
            places=(Place("found", call.workflow_id, call.run_id, None, call.name),),
            location=users_frames("".join(stack.format()))[0],
            step=call.name,
        )
        state.recorder.warnings.append(finding)
