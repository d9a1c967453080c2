"""A pytest plugin for tenantkit's own commands: it fails a test that has stopped making progress.

A scenario's watchdog needs a running event loop. This also reaches blocked code, fixtures, imports
and tests that have no scenario.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Generator
from pathlib import Path

import pytest

from tenantkit.model.files import open_log
from tenantkit.runtime.state.limits import Limits
from tenantkit.runtime.state.progress import PULSE
from tenantkit.unpatched import time
from tenantkit.upgrade.deadline import ADVICE, PULSE_FILE

_TICK_SECONDS = 0.25
_INTERRUPTIONS = 3
# pytest-timeout has SIGALRM, and applications have SIGUSR1 and SIGUSR2.
_SIGNAL = getattr(signal, "SIGVTALRM", None)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Start before any of the project's code runs."""
    options = early_config.known_args_namespace
    limits = Limits(getattr(options, "tenantkit_timeout", Limits().timeout))
    early_config.pluginmanager.register(_Timer(options.tenantkit_exchange, limits))
    return (yield)


class _Timer:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self._limits = limits
        self._pulse = open_log(folder / PULSE_FILE)
        self._is_interruptible = self._is_worker = False
        self._session: pytest.Session | None = None
        self._has_ended = False
        threading.Thread(target=self._watch, name="tenantkit-deadline", daemon=True).start()

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session, self._is_worker = session, hasattr(session.config, "workerinput")
        if _SIGNAL and threading.current_thread() is threading.main_thread():
            signal.signal(_SIGNAL, self._fail)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        """Each of these hooks makes a report of an exception, and pytest carries on."""
        PULSE.beat()
        self._is_interruptible = True
        try:
            return (yield)
        finally:
            self._is_interruptible = False
            PULSE.beat()

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call
    pytest_make_collect_report = pytest_runtest_call

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        PULSE.beat()
        self._has_ended = True

    def _fail(self, *_: object) -> None:
        __tracebackhide__ = True
        if self._is_interruptible:
            pytest.fail(f"made no progress for {self._limits.silent_test:g} s. {ADVICE}")

    def _watch(self) -> None:
        limit, seen, since, tries = self._limits.silent_test, -1, 0.0, 0
        while True:
            if PULSE.beats != seen:
                seen, since, tries = PULSE.beats, time.monotonic(), 0
                self._pulse.write(b"%f\n" % limit)
            time.sleep(_TICK_SECONDS)
            silence = time.monotonic() - since if PULSE.beats == seen else 0
            if self._has_ended and self._session and silence > self._limits.patience:
                # All is reported, and a thread that a test left behind keeps Python from exiting.
                sys.stdout.flush()
                os._exit(self._session.exitstatus)
            # The test's own clean-up may hang as well, so there are several tries.
            if self._is_interruptible and silence > limit * (1 + tries / (_INTERRUPTIONS + 1)):
                tries += 1
                self._interrupt(is_futile=tries > _INTERRUPTIONS)

    def _interrupt(self, *, is_futile: bool) -> None:
        if is_futile and self._is_worker:
            os._exit(1)  # xdist fails the test, and starts another worker for the rest.
        if _SIGNAL and signal.getsignal(_SIGNAL) == self._fail:
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
