"""A pytest plugin that writes each test's outcome and verdicts to a JSON file."""

from __future__ import annotations

import json
from collections.abc import Generator
from pathlib import Path

import pytest

from tenantkit.stash import VERDICTS

_results: dict[str, list[str]] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--verdict-log`."""
    parser.addoption("--verdict-log", type=Path, metavar="FILE")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Put the verdicts on the report, with which xdist sends them along."""
    report = yield
    verdicts = item.stash.get(VERDICTS, [])
    statuses = {f"{verdict.check} {verdict.status}" for verdict in verdicts}
    codes = {finding.code for verdict in verdicts for finding in verdict.findings}
    vars(report)["verdicts"] = sorted(statuses | codes)
    return report


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """Keep each call's result, and that of a set-up or teardown that went wrong."""
    if report.when == "call" or not report.passed:
        _results[report.nodeid] = [report.outcome, *vars(report).get("verdicts", ())]


def pytest_terminal_summary(config: pytest.Config) -> None:
    """Write the file. Of xdist's processes, only the controller has all the results."""
    if not hasattr(config, "workerinput"):
        config.getoption("--verdict-log").write_text(json.dumps(_results), encoding="utf-8")
