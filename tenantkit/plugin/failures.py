"""What the pytest plugin does with a test's scenarios once the test has ended."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Sequence
from pathlib import Path

import pytest

from tenantkit.config.project import root_of
from tenantkit.histories.store import record_history, safe_name
from tenantkit.model.errors import CheckFailed, UsageError
from tenantkit.model.store import save_trace
from tenantkit.model.verdict import worst_status
from tenantkit.report.recap import format_recap
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.record import ScenarioRecord, take_interruption
from tenantkit.stash import RECORDS, SCENARIOS

_LOG_LINES = 20


def records_of(item: pytest.Item) -> list[ScenarioRecord]:
    """The test's scenarios that have ended, and that count."""
    ran = [owner.record for owner in item.stash.get(SCENARIOS, ()) if owner.record]
    return item.stash.get(RECORDS, ran)


def report_outcome(item: pytest.Item, report: pytest.TestReport, error: object) -> None:
    """Explain a failure with its timeline and seed, or record a pass if that was asked for."""
    config, records = item.config, records_of(item)
    if report.failed:
        if len(records) > 1:
            report.sections[:] = [(name, _tail(name, text)) for name, text in report.sections]
        if records:
            report.sections.append(("tenantkit", _explain(item, _culprit(records, error), error)))
    elif report.passed and (folder := config.getoption("--tenantkit-record")):
        try:
            _record(records, root_of(config) / folder)
        except (OSError, UsageError) as problem:
            report.outcome = "failed"
            report.longrepr = f"--tenantkit-record cannot write to {folder}: {problem}"


def raise_cause_of_interruption(item: pytest.Item, error: BaseException) -> None:
    """A harness in a fixture can only cancel the test, so raise the problem behind that."""
    __tracebackhide__ = True
    for owner in item.stash[SCENARIOS] if isinstance(error, asyncio.CancelledError) else ():
        if isinstance(owner, Harness) and (problem := take_interruption(owner)):
            raise problem from None


def _record(records: Sequence[ScenarioRecord], folder: Path) -> None:
    for record in records:
        # A scenario with faults or failed checks is not a baseline for the next deploy.
        if not record.trace.faults and record.verdicts and worst_status(record.verdicts) == "held":
            for history in record.fit_to_commit(record.histories):
                record_history(history, folder)


def _culprit(records: Sequence[ScenarioRecord], error: object) -> ScenarioRecord:
    """The first scenario that a finding points into, or else the last."""
    findings = error.findings if isinstance(error, CheckFailed) else ()
    run_ids = {place.run_id for finding in findings for place in finding.places}
    pointed_at = (one for one in records if any(run.run_id in run_ids for run in one.trace.runs))
    return next(pointed_at, records[-1])


def _tail(section: str, text: str) -> str:
    """A suite's rule logs a traceback for every fault of every scenario, burying the finding."""
    lines = text.splitlines()
    if not section.startswith("Captured log") or len(lines) <= _LOG_LINES:
        return text
    return "\n".join([f"… {len(lines) - _LOG_LINES} earlier lines", *lines[-_LOG_LINES:]])


def _explain(item: pytest.Item, record: ScenarioRecord, error: object) -> str:
    trace = record.trace
    digest = hashlib.sha256(item.nodeid.encode()).hexdigest()[:8]
    folder: Path = root_of(item.config) / item.config.getoption("--tenantkit-traces")
    path = folder / f"{safe_name(item.name)}-{digest}.json"
    try:
        save_trace(trace, path)
        saved = str(path)
    except OSError as problem:
        saved = f"not saved: {problem}"
    rows = [f"seed   {trace.seed}", f"trace  {saved}"]
    if not isinstance(error, CheckFailed):  # That has its own.
        rows.append(f"rerun  {record.rerun}")
    return "\n".join([format_recap(trace), *rows])
