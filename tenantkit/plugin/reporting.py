"""What each test's report carries, and the summary that is made of them."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from tenantkit import NOT_CHECKED
from tenantkit.model.warnings import Warnings
from tenantkit.plugin.collection import is_suite
from tenantkit.plugin.options import is_shard, wants_digests
from tenantkit.stash import RECORDS, SCENARIOS, VERDICTS

WARNINGS = pytest.StashKey[Warnings]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Save a failed test's trace, or a passing test's histories, and then let go of them."""
    report = yield
    error = call.excinfo.value if call.excinfo else None
    if is_rule := is_suite(getattr(item, "cls", None)):
        from tenantkit.plugin.suites import unlisted_rules

        vars(report)["tenantkit_unlisted"] = unlisted_rules(item)
    if is_rule or (report.failed and item.stash.get(SCENARIOS, None)):
        from tenantkit.plugin.secrets import withhold_values

        withhold_values(item, report, error, is_rule=is_rule)
    if report.failed and error and os.getenv("GITHUB_ACTIONS") == "true":
        _attach_annotations(item, error, report)
    if call.when == "call" and (item.stash.get(SCENARIOS, None) or item.stash.get(VERDICTS, None)):
        _attach_results(item, error, report)
        item.stash.get(SCENARIOS, []).clear()
        item.stash.get(RECORDS, []).clear()
    if taken := item.config.stash[WARNINGS].take():
        from tenantkit.plugin.warnings import warnings_of

        vars(report)["tenantkit_warnings"] = warnings_of(item, taken)
    return report


def _attach_annotations(item: pytest.Item, error: BaseException, report: pytest.TestReport) -> None:
    errors = sys.modules.get("tenantkit.model.errors")
    if errors is not None and isinstance(error, errors.CheckFailed):
        from tenantkit.report.annotations import format_annotation

        first_of_each = {finding.code: finding for finding in reversed(error.findings)}
        vars(report)["tenantkit_annotations"] = [
            format_annotation(finding, source=str(item.path), context=f"in {item.nodeid}")
            for finding in first_of_each.values()
        ]


def _attach_results(
    item: pytest.Item, error: BaseException | None, report: pytest.TestReport
) -> None:
    """xdist sends a report's attributes along with it."""
    from tenantkit.plugin.failures import report_outcome
    from tenantkit.plugin.unused import unused_in

    if wants_digests(item.config):
        from tenantkit.plugin.results import digest_of

        vars(report)["tenantkit_digest"] = digest_of(item, report, error).dumps()
    vars(report)["tenantkit_unused"] = unused_in(item)
    report_outcome(item, report, error)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Annotate findings on GitHub, and list skips and known defects, lest they look passed."""
    for report in terminalreporter.stats.get("failed", ()):
        for annotation in getattr(report, "tenantkit_annotations", ()):
            terminalreporter.line(annotation)
    everything = [report for reports in terminalreporter.stats.values() for report in reports]
    reports = [report for report in everything if getattr(report, "when", None) == "call"]
    lines = [
        f"{report.nodeid}: {value}"
        for report in reports
        for name, value in getattr(report, "user_properties", ())
        if name == NOT_CHECKED
    ]
    lines += {line for report in reports for line in getattr(report, "tenantkit_unlisted", ())}
    warnings = [(r.nodeid, w) for r in everything for w in getattr(r, "tenantkit_warnings", ())]
    if warnings:
        from tenantkit.plugin.warnings import format_warnings

        terminalreporter.section("tenantkit: warnings")
        for block in format_warnings(warnings):
            terminalreporter.line(block)
    unused = [r.tenantkit_unused for r in reports if getattr(r, "tenantkit_unused", None)]
    if unused and not is_shard(terminalreporter.config):
        from tenantkit.plugin.unused import unused_by_all

        lines += unused_by_all(unused)
    if lines:
        terminalreporter.section("tenantkit: not checked, or known to fail")
        for line in sorted(lines):
            terminalreporter.line(line)
