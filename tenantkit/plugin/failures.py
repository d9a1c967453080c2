"""What the pytest plugin does with a test's scenarios once the test has ended."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from tenantkit.adapter import Adapter, policy_of
from tenantkit.config.project import root_of
from tenantkit.config.settings import Settings
from tenantkit.histories.history import History
from tenantkit.histories.store import record_history, safe_name
from tenantkit.model.errors import CheckFailed, UsageError
from tenantkit.model.policy import Policy
from tenantkit.model.store import save_trace
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.report.recap import format_recap
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.watching.watch import Watch

_LOG_LINES = 20


@dataclass(frozen=True)
class Finished:
    """A scenario that another process has run."""

    adapter: Adapter
    settings: Settings
    trace: Trace
    verdicts: Sequence[Verdict]
    registered: set[str]
    histories: Sequence[History]


Local = Harness | Watch
Ran = Local | Finished


def report_outcome(
    item: pytest.Item, report: pytest.TestReport, harnesses: Sequence[Ran], error: object
) -> None:
    """Explain a failure with its timeline and seed, or record a pass if that was asked for."""
    config = item.config
    if report.failed:
        traces = list(filter(None, map(trace_of, harnesses)))
        if len(traces) > 1:
            report.sections[:] = [(name, _tail(name, text)) for name, text in report.sections]
        if traces:
            culprit = _culprit(traces, error)
            report.sections.append(("tenantkit", _explain(item, culprit, harnesses[-1])))
    elif report.passed and (folder := config.getoption("--tenantkit-record")):
        try:
            _record(harnesses, root_of(config) / folder)
        except (OSError, UsageError) as problem:
            report.outcome = "failed"
            report.longrepr = f"--tenantkit-record cannot write to {folder}: {problem}"


def leave_out_logs(item: pytest.Item, report: pytest.TestReport) -> None:
    """A suite makes steps fail, and the SDK logs each error, with any credential that it quotes."""
    settings = (getattr(item, "funcargs", None) or {}).get("tenantkit_settings")
    if settings is None or settings.show_values:
        return
    note = "{} lines are left out; --tenantkit-show-values shows them"
    report.sections[:] = [
        (name, note.format(len(text.splitlines())) if name.startswith("Captured log") else text)
        for name, text in report.sections
    ]


def raise_cause_of_interruption(harnesses: Sequence[Ran], error: BaseException) -> None:
    """A harness in a fixture can only cancel the test, so raise the problem behind that."""
    __tracebackhide__ = True
    for harness in harnesses if isinstance(error, asyncio.CancelledError) else ():
        scenario = harness._opened if isinstance(harness, Harness) else None
        if scenario and (problem := scenario.state.alarm.problem):
            scenario.watchdog.delivered = True
            raise problem from None


def _record(harnesses: Sequence[Ran], folder: Path) -> None:
    for harness in harnesses:
        # A scenario with faults or failed checks is not a baseline for the next deploy.
        trace = trace_of(harness)
        held = all(verdict.status == "held" for verdict in harness.verdicts)
        if trace and not trace.faults and harness.verdicts and held:
            for history in harness.histories:
                record_history(history, folder)


def local(scenarios: Sequence[Ran]) -> list[Local]:
    """Those that this process ran."""
    return [one for one in scenarios if not isinstance(one, Finished)]


def trace_of(harness: Ran) -> Trace | None:
    """The harness's trace, if its scenario got far enough to have one."""
    with contextlib.suppress(UsageError):
        return harness.trace
    return None


def policy_in(harness: Ran) -> Policy:
    """The policy by which the scenario was judged."""
    return policy_of(harness.adapter) if isinstance(harness, Finished) else harness._scenario.policy


def _culprit(traces: Sequence[Trace], error: object) -> Trace:
    """The first scenario that a finding points into, or else the last."""
    findings = error.findings if isinstance(error, CheckFailed) else ()
    run_ids = {place.run_id for finding in findings for place in finding.places}
    return next((t for t in traces if any(run.run_id in run_ids for run in t.runs)), traces[-1])


def _tail(section: str, text: str) -> str:
    """A suite's rule logs a traceback for every fault of every scenario, burying the finding."""
    lines = text.splitlines()
    if not section.startswith("Captured log") or len(lines) <= _LOG_LINES:
        return text
    return "\n".join([f"… {len(lines) - _LOG_LINES} earlier lines", *lines[-_LOG_LINES:]])


def _explain(item: pytest.Item, trace: Trace, harness: Ran) -> str:
    digest = hashlib.sha256(item.nodeid.encode()).hexdigest()[:8]
    folder: Path = root_of(item.config) / item.config.getoption("--tenantkit-traces")
    path = folder / f"{safe_name(item.name)}-{digest}.json"
    try:
        save_trace(trace, path)
        saved = str(path)
    except OSError as error:
        saved = f"not saved: {error}"
    rows = [f"seed   {trace.seed}", f"trace  {saved}", f"rerun  {harness.settings.rerun}"]
    return "\n".join([format_recap(trace), "", *rows])
