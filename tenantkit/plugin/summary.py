"""Gathering every test's digest, and writing the coverage and the report as pytest ends."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from tenantkit.config.project import root_of
from tenantkit.coverage.measure import Coverage, CoverageTarget, Tally, check_coverage
from tenantkit.coverage.targets import read_graph, read_production, write_graph
from tenantkit.histories.outputs import check_replaceable
from tenantkit.model.errors import UsageError
from tenantkit.model.withholding import with_urls_cut
from tenantkit.plugin.options import is_shard
from tenantkit.plugin.results import Digest
from tenantkit.report.coverage_text import format_coverage
from tenantkit.report.html.page import clear_report, write_report
from tenantkit.report.html.section import Section, section_of
from tenantkit.report.text import format_finding, printable

_PARTIAL = "a shard or a time budget left out some scenarios"


class SessionReporter:
    """A pytest plugin for the process that sees every result: under xdist, the controller."""

    def __init__(self, config: pytest.Config, *, shows_coverage: bool) -> None:
        self._shows_coverage = shows_coverage
        self._fail_under: float | None = config.getoption("--tenantkit-fail-under")
        self._report = _path(config, "--tenantkit-report")
        self._saved_graph = _path(config, "--tenantkit-save-graph")
        self._tally = Tally()
        self._sections: dict[str, Section] = {}
        self._has_failures = self._is_interrupted = False
        self._is_partial = is_shard(config)
        """Whether scenarios were left to another shard, or beyond the time budget."""
        self._has_budget = config.getoption("--tenantkit-time-budget") is not None
        self._lines: list[tuple[str, bool]] = []
        try:
            self._whole = self._read_whole(config)
            if self._saved_graph:
                check_replaceable(self._saved_graph)
            if self._report:
                clear_report(self._report)
        except UsageError as error:
            raise pytest.UsageError(printable(str(error))) from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Take the digest off the report, which pytest keeps to the end."""
        self._has_failures |= report.failed
        if text := vars(report).pop("tenantkit_digest", None):
            digest = Digest.loads(text)
            self._tally.add_routes(digest.routes, report.nodeid)
            self._tally.registered |= digest.registered
            self._tally.reached |= digest.reached
            self._tally.stubbed |= digest.stubbed
            self._is_partial |= digest.is_partial and self._has_budget
            if digest.section:
                self._sections[report.nodeid] = digest.section
        elif report.failed and self._report:
            # Otherwise a fixture failure or a lost xdist worker would leave the report all green.
            name = f"{report.nodeid} ({report.when})"
            self._sections[name] = section_of(name, (), error=_error_of(report))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Show a file that could not be collected, for the same reason."""
        self._has_failures |= report.failed
        if report.failed and self._report:
            name = f"{report.nodeid} (collection)"
            self._sections[name] = section_of(name, (), error=_error_of(report))

    def pytest_keyboard_interrupt(self) -> None:
        """`pytest.exit()` comes here too, and may give any status."""
        self._is_interrupted = True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Judge the coverage, and write the files that were asked for."""
        if session.config.getoption("collectonly"):
            return
        coverage = self._tally.coverage(self._whole)
        verdict = check_coverage(coverage, None if self._is_partial else self._fail_under)
        sections = list(self._sections.values())
        if self._shows_coverage:
            self._lines.append((format_coverage(coverage), False))
            self._lines += [(format_finding(finding), True) for finding in verdict.findings]
        if self._is_partial and self._fail_under is not None:
            self._lines.append((f"--tenantkit-fail-under is not checked, since {_PARTIAL}", False))
        if verdict.findings:
            sections.append(section_of("transition coverage", (), [verdict]))
        try:
            if self._report:
                shown = coverage if coverage.transitions else None
                title = f"tenantkit: {root_of(session.config).name}"
                write_report(self._report, sections, title=title, coverage=shown)
                self._lines.append((printable(f"report: {self._report}"), False))
            if self._saved_graph and (why := self._why_partial(session, coverage)):
                line = printable(f"graph: {self._saved_graph} is not written, since {why}")
                self._lines.append((line, True))
            elif self._saved_graph:
                write_graph(coverage, self._saved_graph)
                self._lines.append((printable(f"graph: {self._saved_graph}"), False))
        except UsageError as error:
            self._lines.append((printable(str(error)), True))
        if session.exitstatus == pytest.ExitCode.OK and any(fails for _, fails in self._lines):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print the coverage, and where the files are."""
        if self._lines:
            terminalreporter.section(
                "tenantkit: transition coverage" if self._shows_coverage else "tenantkit"
            )
        for text, fails in self._lines:
            terminalreporter.line(text, red=fails)

    def _why_partial(self, session: pytest.Session, coverage: Coverage) -> str:
        """Why the transitions taken may be fewer than the tests would take."""
        if self._has_failures:
            return "a test failed or could not be collected"
        if self._is_partial:
            return _PARTIAL
        if not any(edge.taken_by is not None for edge in coverage.transitions):
            return "no test ran a workflow"
        is_short = any(fails for _, fails in self._lines)
        if session.exitstatus != pytest.ExitCode.OK or self._is_interrupted or is_short:
            return "the run failed or did not finish"
        return ""

    def _read_whole(self, config: pytest.Config) -> CoverageTarget | None:
        graph = _path(config, "--tenantkit-graph")
        production = config.getoption("--tenantkit-production")
        if graph and production:
            raise UsageError("give --tenantkit-graph or --tenantkit-production, not both")
        if self._fail_under is not None and not 0 <= self._fail_under <= 100:
            raise UsageError(
                f"--tenantkit-fail-under must be from 0 to 100, not {self._fail_under:g}"
            )
        if self._fail_under is not None and not (graph or production):
            raise UsageError(
                "--tenantkit-fail-under requires --tenantkit-graph or --tenantkit-production"
            )
        if graph:
            return read_graph(graph)
        return read_production(production) if production else None


def _path(config: pytest.Config, option: str) -> Path | None:
    """Made absolute at once, since a test may change the current folder."""
    given: str | None = config.getoption(option)
    return config.invocation_params.dir / given if given else None


def _error_of(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Not the traceback, in which pytest shows arguments, nor the values in an assertion."""
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message.partition("\n")[0] if crash else report.longreprtext
    return with_urls_cut(text)[-2000:] or "?"
