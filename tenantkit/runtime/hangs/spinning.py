"""Workflow code that never yields, and so keeps its worker from shutting down."""

from __future__ import annotations

import ctypes
import sys
import threading
from dataclasses import replace

from tenantkit.model.verdict import Finding
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import DEADLOCK_SECONDS
from tenantkit.sdk.source_lines import format_line, line_in_stack
from tenantkit.unpatched import time


class _Stopped(BaseException):
    """Raised inside workflow code once its test has failed."""


class Spins:
    """Tells code that never yields from a starved machine, which the SDK takes for the same."""

    def __init__(self, state: ScenarioState) -> None:
        self._state = state
        self._cpu_at: dict[tuple[str, float], float] = {}
        """The process's CPU time when each stalled activation was first seen."""

    def proven(self, now: float) -> Finding | None:
        """A stalled workflow task that has since had CPU time enough, or all our patience."""
        runs, limits, cpu = self._state.runs, self._state.limits, time.process_time()
        for run_id, began in runs.activating.copy().items():
            run = runs.by_id[run_id]
            if stall := run.stall:
                if not stall.location:  # The SDK may have caught it in its own loop.
                    line = line_in_stack(sys._current_frames().get(run.thread))
                    run.stall = stall = replace(stall, location=format_line(line))
                spent = cpu - self._cpu_at.setdefault((run_id, began), cpu)
                is_late = now - began > min(limits.patience, limits.timeout * 0.9)
                if spent > 2 * DEADLOCK_SECONDS or is_late:
                    return stall
        return next(filter(None, (runs.by_id[id].stall for id in runs.spinning.copy())), None)


def stop_spinning(state: ScenarioState) -> None:
    """Call it repeatedly. The SDK interrupts such code once, which its own loop may swallow."""
    for run_id, began in state.runs.activating.copy().items():
        thread = state.runs.by_id[run_id].thread
        is_spinning = state.stopwatch.since(began) > DEADLOCK_SECONDS
        if state.alarm.problem and is_spinning and thread != threading.main_thread().ident:
            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(_Stopped))
