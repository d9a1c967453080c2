"""Giving each suite's rule its shard, its time budget, its jobs and a line of progress."""

from __future__ import annotations

import functools
from collections.abc import Generator

import pytest

from tenantkit.config.pyproject import parse_shard
from tenantkit.model.errors import UsageError
from tenantkit.plugin.jobs import Jobs
from tenantkit.report.text import printable
from tenantkit.suites.engine.suite import PLAN, SweepSuite
from tenantkit.suites.engine.sweep_plan import SweepPlan


class Sweeps:
    """A pytest plugin for a run that has suites' rules."""

    def __init__(self, config: pytest.Config, seed: int) -> None:
        self._config = config
        self._shard = _shard(config.getoption("--tenantkit-shard"))
        self._seconds: float | None = config.getoption("--tenantkit-time-budget")
        if self._seconds is not None and not self._seconds >= 0:
            raise pytest.UsageError("--tenantkit-time-budget takes a number of seconds")
        count = config.getoption("--tenantkit-jobs")
        self._jobs = Jobs(config, count, seed) if count > 1 else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Leave the plan where a rule looks for it."""
        __tracebackhide__ = True
        jobs = self._jobs if isinstance(getattr(item, "instance", None), SweepSuite) else None
        in_jobs = functools.partial(jobs.run, item) if jobs else None
        item.stash[PLAN] = SweepPlan(
            shard=self._shard, seconds=self._seconds, in_jobs=in_jobs, show=self._show
        )
        if jobs:
            jobs.start()  # They collect the tests while this process does the clean runs.
        try:
            return (yield)
        finally:
            if jobs:
                jobs.leave_test()

    def pytest_sessionfinish(self) -> None:
        """Let the jobs tear their fixtures down."""
        if self._jobs:
            self._jobs.close()

    def _show(self, text: str) -> None:
        """Write after pytest's dots, and put the cursor back."""
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is None or not terminal.isatty or hasattr(self._config, "workerinput"):
            return
        writer = self._config.get_terminal_writer()
        room = max(writer.fullwidth - writer.width_of_current_line % writer.fullwidth - 2, 0)
        line = printable(text).partition("\n")[0][:room]
        # Past the writer, which would count these characters as part of its line.
        writer._file.write(f"\x1b7 {line}\x1b[K\x1b8")
        writer.flush()


def _shard(given: str | None) -> tuple[int, int]:
    try:
        return parse_shard(given or "1/1", "--tenantkit-shard")
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
