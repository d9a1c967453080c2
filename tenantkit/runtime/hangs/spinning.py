"""Workflow code that never yields, and so keeps its worker from shutting down."""

from __future__ import annotations

import ctypes
import threading
from dataclasses import replace

from tenantkit.model.verdict import Finding
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import DEADLOCK_SECONDS, STALLS_IN_A_ROW
from tenantkit.sdk.source_lines import format_line


class _Stopped(BaseException):
    """Raised inside workflow code once its test has failed."""


def proven_stall(state: ScenarioState, now: float) -> Finding | None:
    """A stalled workflow task whose code is at fault. Call it several times a second."""
    runs, limits = state.runs, state.limits
    for run_id, current in runs.activating.copy().items():
        current.look(now)
        run = runs.by_id[run_id]
        if stall := run.stall:
            if not stall.location:  # The SDK may have caught it in its own loop.
                run.stall = stall = replace(stall, location=format_line(current.line()))
            # One long call, or a garbage collection, may yet end, and the retry pass.
            is_late = now - current.began > min(limits.patience, limits.timeout * 0.9)
            is_at_fault = max(current.cpu_seen, current.blocked) > DEADLOCK_SECONDS
            if current.cpu_seen > STALLS_IN_A_ROW * DEADLOCK_SECONDS or (is_late and is_at_fault):
                return stall
    return next(filter(None, (runs.by_id[id].stall for id in runs.unyielding.copy())), None)


def stop_spinning(state: ScenarioState) -> None:
    """Call it repeatedly. The SDK interrupts such code once, which its own loop may swallow."""
    for current in state.runs.activating.copy().values():
        thread = current.thread
        is_spinning = state.stopwatch.since(current.began) > DEADLOCK_SECONDS
        if state.alarm.problem and is_spinning and thread != threading.main_thread().ident:
            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(_Stopped))
