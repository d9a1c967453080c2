"""Workflow code that never yields, and so keeps its worker from shutting down."""

from __future__ import annotations

import ctypes
import threading

from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import DEADLOCK_SECONDS


class _Stopped(BaseException):
    """Raised inside workflow code once its test has failed."""


def stop_spinning(state: ScenarioState) -> None:
    """Call it repeatedly. The SDK interrupts such code once, which its own loop may swallow."""
    for run_id, began in state.runs.activating.copy().items():
        thread = state.runs.by_id[run_id].thread
        is_spinning = state.stopwatch.since(began) > DEADLOCK_SECONDS
        if state.alarm.problem and is_spinning and thread != threading.main_thread().ident:
            raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(_Stopped))
