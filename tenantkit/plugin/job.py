"""One process of `--tenantkit-jobs`: a pytest run whose tests run the units that they are sent."""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from tenantkit.adapter import Adapter
from tenantkit.model.errors import TenantkitError, UsageError
from tenantkit.model.store import with_arguments, without_arguments
from tenantkit.plugin import SCENARIOS
from tenantkit.plugin.failures import Finished, trace_of
from tenantkit.suites.engine.suite import SERVE
from tenantkit.suites.engine.sweep import Outcome, Unit

__tracebackhide__ = True

_CANNOT_PICKLE = (pickle.PicklingError, AttributeError, TypeError)


@dataclass(frozen=True)
class Report:
    """A job's answer to a unit: an outcome with its scenarios, pickled, or an error."""

    data: bytes = b""
    error: Exception | None = None

    def opened(self, adapter: Adapter) -> tuple[Outcome, list[Finished]]:
        """In the process that sent the unit."""
        if self.error is not None:
            raise self.error
        outcome, finished = pickle.loads(self.data)
        scenarios = [replace(one, trace=with_arguments(one.trace)) for one in outcome.scenarios]
        return replace(outcome, scenarios=scenarios), [Finished(adapter, *one) for one in finished]


def serve(
    parent: Connection,
    number: int,
    folder: Path,
    given: list[str],
    own: Sequence[str],
    output: Path,
) -> None:
    """Run pytest with the parent's arguments, until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["TENANTKIT_JOB"] = str(number)
    os.chdir(folder)
    with output.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    end = given.index("--") if "--" in given else len(given)
    pytest.main([*given[:end], *own, *given[end:]], plugins=[_Job(parent)])


class _Job:
    def __init__(self, parent: Connection) -> None:
        self._parent = parent

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        items = {item.nodeid: item for item in session.items}
        # Each sandbox makes much garbage, and collections need not walk the modules again.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        with contextlib.suppress(EOFError, OSError):
            while True:
                if message := self._parent.recv():
                    self._run_test(session, items.get(message[0]), message[1])
        session._setupstate.teardown_exact(None)
        sys.stdout.flush()
        os._exit(0)  # Before plugins write their reports over the parent's.

    def _run_test(self, session: Any, item: pytest.Item | None, first: bytes) -> None:
        waiting, why = [first], "it did not collect the test"

        def run_units(run: Callable[[Unit], Outcome]) -> None:
            assert item is not None
            self._parent.send(_report(item, run, waiting.pop()))
            while message := self._parent.recv():
                self._parent.send(_report(item, run, message[1]))

        if item is not None:
            item.stash[SERVE] = run_units
            reports = runtestprotocol(item, log=False, nextitem=session)
            why = "\n".join(report.longreprtext for report in reports)
        if waiting:
            number = os.environ["TENANTKIT_JOB"]
            error = TenantkitError(f"job {number} could not set the test up: {why}")
            self._parent.send(Report(error=error))


def _report(item: pytest.Item, run: Callable[[Unit], Outcome], unit: bytes) -> Report:
    harnesses = item.stash[SCENARIOS]
    harnesses.clear()
    try:
        outcome = run(pickle.loads(unit))
    except Exception as error:
        return Report(error=_sendable(error))
    # A call's live arguments may be anything. Pickle sends a trace once, though it occurs twice.
    traces = {id(t): without_arguments(t) for h in harnesses if (t := trace_of(h))}
    scenarios = [replace(one, trace=traces[id(one.trace)]) for one in outcome.scenarios]
    own = {id(one.trace) for one in outcome.scenarios}
    records = item.config.getoption("--tenantkit-record")
    finished = [
        (h.settings, traces[id(h.trace)], h.verdicts, h.registered, h.histories if records else [])
        for h in harnesses
        if id(trace_of(h)) in own
    ]
    try:
        return Report(pickle.dumps((replace(outcome, scenarios=scenarios), finished)))
    except _CANNOT_PICKLE as error:
        return Report(error=UsageError(f"--tenantkit-jobs cannot pickle a step's result: {error}"))


def _sendable(error: Exception) -> Exception:
    text = "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return TenantkitError(text)
    if not isinstance(copy, TenantkitError):
        copy.add_note(text)
    return copy
