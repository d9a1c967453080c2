"""What each test's report carries, and the summary that is made of them."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from tenantkit import NOT_CHECKED
from tenantkit.model.errors import TenantkitError
from tenantkit.model.warnings import Warnings
from tenantkit.plugin.collection import is_suite
from tenantkit.plugin.options import is_shard, wants_digests
from tenantkit.report.annotations import is_on_github
from tenantkit.stash import RECORDS, SCENARIOS, VERDICTS

if TYPE_CHECKING:
    from tenantkit.plugin.causes import Folding

WARNINGS = pytest.StashKey[Warnings]()
_FOLDING: pytest.StashKey[Folding] = pytest.StashKey()
_SKIPS_NAMED = 5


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
    if report.failed and error:
        _attach_causes(item, error, report, is_rule=is_rule)
    if is_rule or (report.failed and item.stash.get(SCENARIOS, None)):
        from tenantkit.plugin.secrets import withhold_values

        withhold_values(item, report, error, is_rule=is_rule)
    if call.when == "call" and (item.stash.get(SCENARIOS, None) or item.stash.get(VERDICTS, None)):
        _attach_results(item, error, report)
        item.stash.get(SCENARIOS, []).clear()
        item.stash.get(RECORDS, []).clear()
    if taken := item.config.stash[WARNINGS].take():
        from tenantkit.plugin.warnings import warnings_of

        vars(report)["tenantkit_warnings"] = warnings_of(item, taken)
    return report


def _attach_causes(
    item: pytest.Item, error: BaseException, report: pytest.TestReport, *, is_rule: bool
) -> None:
    """The failure of a test that we have no part in stays as pytest made it."""
    has_harness = "tenant_harness" in getattr(item, "fixturenames", ())
    if not (is_rule or has_harness or isinstance(error, TenantkitError)):
        return
    from tenantkit.plugin.causes import annotations_of, causes_of
    from tenantkit.plugin.tracebacks import trim_traceback

    is_ours = is_rule and hasattr(getattr(item, "function", None), "rule")
    # pytest's report of a missing fixture is better than any traceback.
    is_set_up = is_ours and not isinstance(error, pytest.FixtureLookupError)
    if isinstance(error, Exception) and (report.when == "call" or is_set_up):
        trim_traceback(item, report, error)
    vars(report)["tenantkit_causes"] = causes_of(error, is_ours=is_ours)
    if is_on_github():
        vars(report)["tenantkit_annotations"] = annotations_of(item, error)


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


@pytest.hookimpl(specname="pytest_terminal_summary", wrapper=True, tryfirst=True)
def pytest_fold_failures(
    terminalreporter: Any, config: pytest.Config
) -> Generator[None, None, None]:
    """Before pytest prints the failures. Under xdist, this is the one process that has them all."""
    stats = terminalreporter.stats
    if any(hasattr(report, "tenantkit_causes") for reports in stats.values() for report in reports):
        from tenantkit.plugin import causes

        shows_failures = config.getoption("tbstyle") not in ("no", "line")
        config.stash[_FOLDING] = causes.Folding(stats, shows_failures=shows_failures)
    return (yield)


@pytest.hookimpl(specname="pytest_terminal_summary", tryfirst=True)
def pytest_list_repeats(terminalreporter: Any, config: pytest.Config) -> None:
    """After it has printed them, and before any other plugin counts them."""
    if folding := config.stash.get(_FOLDING, None):
        folding.restore()
        if config.getoption("tbstyle") != "no" and (lines := list(folding.lines())):
            terminalreporter.section("tenantkit: the same cause in other tests")
            terminalreporter.line("\n".join(lines))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Annotate findings on GitHub, and list skips and known defects, lest they look passed."""
    failed = [r for name in ("error", "failed") for r in terminalreporter.stats.get(name, ())]
    annotations: dict[str, str] = {}
    for key, text in (one for r in failed for one in getattr(r, "tenantkit_annotations", ())):
        annotations.setdefault(key, text)
    for annotation in annotations.values():
        terminalreporter.line(annotation)
    everything = [report for reports in terminalreporter.stats.values() for report in reports]
    reports = [report for report in everything if getattr(report, "when", None) == "call"]
    lines = _not_checked(reports, has_failed=bool(failed))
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


def _not_checked(reports: Sequence[Any], *, has_failed: bool) -> list[str]:
    """A failed run cannot pass for a whole one, and a long list would bury its report."""
    gaps = [
        (report, value)
        for report in reports
        for name, value in getattr(report, "user_properties", ())
        if name == NOT_CHECKED
    ]
    skipped = {r.nodeid for r, _ in gaps if r.skipped and not hasattr(r, "wasxfail")}
    counted = skipped if has_failed and len(skipped) > _SKIPS_NAMED else ()
    lines = [f"{report.nodeid}: {why}" for report, why in gaps if report.nodeid not in counted]
    return [*lines, f"{len(counted)} rules were skipped; -rs says why"] if counted else lines
