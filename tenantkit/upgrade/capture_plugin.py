"""A pytest plugin for `upgrade-check`: it saves every run of every test, or says why it cannot."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from pathlib import Path

import pytest

from tenantkit.plugin.failures import records_of
from tenantkit.upgrade.recording import Recorded
from tenantkit.upgrade.workers import Hosts


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the folder to save into."""
    parser.addoption("--tenantkit-capture", type=Path, help="for tenantkit's own commands")


def pytest_configure(config: pytest.Config) -> None:
    """A file that does not load is a gap, and must not stop the others."""
    config.option.continue_on_collection_errors = True
    config.pluginmanager.register(_Capture(config))


class _Capture:
    def __init__(self, config: pytest.Config) -> None:
        self._folder: Path = config.getoption("--tenantkit-capture")
        self._test = Recorded("")
        self._saved_starts = 0
        self._hosts = Hosts(self._note_start)
        stack = contextlib.ExitStack()
        stack.enter_context(self._hosts.followed())
        config.add_cleanup(stack.close)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            Recorded(report.nodeid, f"does not load: {_error_in(report)}").save(self._folder)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._hosts.end_test()
        self._test = Recorded(item.nodeid)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Save before the main plugin lets go of the scenarios."""
        report = yield
        if call.when == "call" or (call.when == "setup" and report.failed):
            self._save(item, report)
        elif call.when == "teardown" and self._test.starts > self._saved_starts:
            self._test.gap = "starts a workflow in its teardown, where no run is recorded"
            self._test.save(self._folder)
        self._saved_starts = self._test.starts
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        Recorded(crashitem, "crashed its process").save(self._folder)

    async def _note_start(self) -> None:
        if not self._test.starts:
            self._test.activities = sorted({n for h in self._hosts.now() for n in h.activities})
        self._test.starts += 1

    def _save(self, item: pytest.Item, report: pytest.TestReport) -> None:
        test, records, hosts = self._test, records_of(item), self._hosts.now()
        if report.failed and not item.get_closest_marker("xfail"):
            test.gap = f"fails: {_error_in(report)}"
        elif lost := sum(record.unfetched for record in records):
            test.gap = f"made {lost} runs whose histories could not be fetched"
        test.parts = sorted({part for host in hosts for part in host.parts})
        test.pinned = {name: version for host in hosts for name, version in host.pinned.items()}
        test.own_types = sorted({name for host in hosts for name in host.tests_own_types})
        # Queries leave no history events, so a deploy cannot break their replay.
        test.registered = sorted({n for one in records for n in one.registered - one.queries})
        test.dropped = sorted({name for one in records for name in one.dropped_signals})
        histories = {h.run_id: h for record in records for h in record.histories}
        if histories or test.gap:
            test.save(self._folder, [*histories.values()])


def _error_in(report: pytest.TestReport | pytest.CollectReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = crash.message.splitlines() if crash else report.longreprtext.splitlines()[::-1]
    return str(next(iter(lines), "")).removeprefix("E ").strip()[:200]
