"""Giving each suite's rule its shard, its time budget and a line of progress."""

from __future__ import annotations

import contextlib
import functools
import sys
import zlib
from collections.abc import Generator

import pytest

from tenantkit.config.reading import parse_shard
from tenantkit.model.errors import UsageError
from tenantkit.plugin.collection import is_suite
from tenantkit.report.text import printable
from tenantkit.suites.engine.pytest_outcomes import PLAN
from tenantkit.suites.engine.sweep_plan import SweepPlan
from tenantkit.unpatched import time

# Some CI services end a job that prints nothing for ten minutes.
QUIET_SECONDS = 30.0


class Sweeps:
    """A pytest plugin for a run that has suites' rules."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._shard = _shard(config.getoption("--tenantkit-shard"))
        self._seconds: float | None = config.getoption("--tenantkit-time-budget")
        if self._seconds is not None and not self._seconds >= 0:
            raise pytest.UsageError("--tenantkit-time-budget takes a number of seconds")
        self._quiet_since = 0.0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """A rule goes to a shard by its name alone, so that no seed or parameter can lose it."""
        if isinstance(item, pytest.Function) and is_suite(item.cls):
            number, count = self._shard
            name = f"{item.cls.__qualname__}.{item.originalname}"
            if zlib.crc32(name.encode()) % count != number - 1:
                pytest.skip("it belongs to another shard")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Leave the plan where a rule looks for it."""
        __tracebackhide__ = True
        show = functools.partial(self._show, item)
        item.stash[PLAN] = SweepPlan(seconds=self._seconds, show=show)
        self._quiet_since = time.monotonic()
        try:
            return (yield)
        finally:
            show("")

    def _show(self, item: pytest.Item, text: str) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        line = printable(text.partition("\n")[0])
        if terminal and terminal.isatty and not hasattr(self._config, "workerinput"):
            with self._uncaptured():
                self._after_the_dots(line)
        elif line and time.monotonic() - self._quiet_since >= QUIET_SECONDS:
            self._quiet_since = time.monotonic()
            # Of an xdist worker's output, only its standard error reaches the user.
            with self._uncaptured():
                print(f"\n{printable(item.name)} is at: {line}", file=sys.stderr, flush=True)

    def _uncaptured(self) -> contextlib.AbstractContextManager[object]:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else contextlib.nullcontext()

    def _after_the_dots(self, line: str) -> None:
        writer = self._config.get_terminal_writer()
        room = max(writer.fullwidth - writer.width_of_current_line % writer.fullwidth - 2, 0)
        # Past the writer, which would count these characters as part of its line.
        writer._file.write(f"\x1b7 {line[:room]}\x1b[K\x1b8")  # noqa: SLF001
        writer.flush()


def _shard(given: str | None) -> tuple[int, int]:
    try:
        return parse_shard(given or "1/1", "--tenantkit-shard")
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
