"""`--tenantkit-watch`: judging tests that use the SDK directly."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import pytest

from tenantkit import NOT_CHECKED
from tenantkit.config.policy_file import read_policy
from tenantkit.model.errors import CheckFailed
from tenantkit.model.policy import Policy
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.model.warnings import keep_warnings
from tenantkit.plugin.options import WATCH_OPTIONS, is_shard, settings_for
from tenantkit.plugin.warnings import allowed_in
from tenantkit.report.causes import FirstReports, causes_in_verdicts
from tenantkit.report.text import format_finding, raise_unless_held
from tenantkit.runtime.hangs.overstaying import Overstaying
from tenantkit.runtime.state.limits import Limits
from tenantkit.runtime.watching.session import WatchedSession
from tenantkit.runtime.watching.watch import Watch
from tenantkit.stash import SCENARIOS

__tracebackhide__ = True

_WATCHES = pytest.StashKey[list[Watch]]()
_ONLY_LISTING = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
# The test would hang on these, so they interrupt it even with --tenantkit-report-only.
_GIVING_UP = ("hang/deadline", "hang/blocked-loop")


class Watcher:
    """A pytest plugin. Under xdist, workers watch and the controller counts."""

    def __init__(self, config: pytest.Config, table: Mapping[str, Any], *, fails: bool) -> None:
        policy = read_policy(table["policy"]) if "policy" in table else Policy()
        external = table.get("external-queues", ())
        self._session = WatchedSession(settings_for(config), policy, external)
        # Later than the watchdog's second, gentler, interruption.
        self._overstaying = Overstaying(3 * Limits(settings_for(config).timeout).clean_up)
        self._fails = fails
        self._tests = self._runs = 0
        self._reported: list[tuple[str, str]] = []
        self._first = FirstReports()
        stack = contextlib.ExitStack()
        stack.enter_context(self._session.installed())
        config.add_cleanup(stack.close)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        """A test that has been given up on ends, whatever its clean-up waits for."""
        with self._overstaying.around_test():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        """What fixtures do belongs to the test that they are set up for."""
        allowed = allowed_in(item)

        def interrupts(finding: Finding) -> bool:
            ends_test = finding.code in _GIVING_UP or (self._fails and finding.code not in allowed)
            if ends_test:
                self._overstaying.begin()
            return ends_test

        self._session.begin(settings_for(item.config, item), interrupts)
        try:
            return (yield)
        except BaseException as error:
            self._conclude(item, error, judge=False)
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Judge the test while its fixtures, and their patches, are still in place."""
        try:
            yield
        except BaseException as error:
            self._conclude(item, error, judge=isinstance(error, Exception))
            raise
        self._conclude(item, None, judge=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        """With --setup-only there was no call."""
        self._session.release([*item.stash.get(_WATCHES, ()), *self._session.end(judge=False)])
        item.stash[_WATCHES] = []

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Send the counts along with the report."""
        report = yield
        if call.when == "call":
            runs = sum(len(one.histories) for one in item.stash.get(SCENARIOS, ()))
            verdicts = _counted(item, item.stash.get(_WATCHES, ()))
            causes = [] if self._fails else causes_in_verdicts(verdicts)
            saw_work = bool(runs or item.stash.get(_WATCHES, ()))
            vars(report)["tenantkit_watched"] = (saw_work, runs, causes)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Add a test to the totals."""
        saw_work, runs, causes = getattr(report, "tenantkit_watched", (False, 0, []))
        self._tests += saw_work
        self._runs += runs
        if causes:
            self._reported.append((report.nodeid, self._first.text(report.nodeid, causes)))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Fail a session that watched no workflow, so that it does not look like a pass."""
        if self._saw_nothing(session.config) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        self._overstaying.at_exit(lambda: int(session.exitstatus))

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        """Say how much was watched, and what would have failed."""
        terminalreporter.section("tenantkit: watch")
        for test, text in self._reported:
            terminalreporter.line(f"{test}\n{text}\n")
        line = f"watched {self._tests} tests and {self._runs} workflow runs"
        if not self._fails:
            line += f"; {len(self._reported)} tests would fail without --tenantkit-report-only"
        if self._saw_nothing(config):
            line = "error: no test ran a workflow through a Temporal client of this process"
        terminalreporter.line(line, red=self._saw_nothing(config))

    def _saw_nothing(self, config: pytest.Config) -> bool:
        runs_tests = not any(config.getoption(name, False) for name in _ONLY_LISTING)
        sees_all = not (hasattr(config, "workerinput") or is_shard(config))
        is_asked = any(config.getoption(f"--tenantkit-{name}") for name in WATCH_OPTIONS)
        return runs_tests and sees_all and not self._tests and (is_asked or _is_whole_run(config))

    def _conclude(self, item: pytest.Item, error: BaseException | None, *, judge: bool) -> None:
        watches = item.stash[_WATCHES] = self._session.end(judge=judge)
        item.stash.setdefault(SCENARIOS, []).extend(watches)
        keep_warnings(one for watch in watches if watch.record for one in watch.record.warnings)
        for gap in (gap for watch in watches for gap in watch.gaps[:1]):
            item.user_properties.append((NOT_CHECKED, f"only partly watched: {gap}"))
        for dead_end in filter(None, (watch.waits.dead_end for watch in watches)):
            if error is not None:
                error.add_note(f"\nThis may explain it:\n\n{format_finding(dead_end)}")
        was_interrupted = any(watch.state.alarm.problem for watch in watches)
        if was_interrupted or (self._fails and (error is None or isinstance(error, Exception))):
            verdicts = [v for w in watches for v in w.verdicts] if was_interrupted else []
            try:
                rerun = watches[0].settings.rerun if watches else ""
                raise_unless_held(_counted(item, watches) or verdicts, rerun)
            except CheckFailed as failure:
                raise failure from (None if was_interrupted else error)


def _is_whole_run(config: pytest.Config) -> bool:
    """A project that always watches also has tests that run no workflow, and may run just those."""
    selects = any(
        config.getoption(name, None) for name in ("keyword", "markexpr", "deselect", "lf")
    )
    is_at_root = config.invocation_params.dir == config.rootpath
    return is_at_root and not selects and config.args_source != config.ArgsSource.ARGS


def _counted(item: pytest.Item, watches: Sequence[Watch]) -> list[Verdict]:
    """The verdicts that do not hold, without the findings that the test's marker allows."""
    allowed = allowed_in(item)
    kept = (
        dataclasses.replace(v, findings=tuple(f for f in v.findings if f.code not in allowed))
        for watch in watches
        for v in watch.verdicts
    )
    return [verdict for verdict in kept if verdict.status != "held"]
