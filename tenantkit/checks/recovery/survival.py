"""Whether a case went through, or rightly ended otherwise."""

from __future__ import annotations

from tenantkit.checks.registry import endings, has_failed
from tenantkit.model.trace import CaseRecord, Trace


def has_succeeded(case: CaseRecord) -> bool:
    """Whether it completed, with no label that says that it ended otherwise."""
    return case.status == "completed" and not case.labels & endings().keys()


def steps_that_failed_by_themselves(trace: Trace) -> list[str]:
    """Those whose last attempt failed, though no fault hit it."""
    hit = {(fault.run_id, fault.step, fault.attempt) for fault in trace.faults}
    last = {call.use: call for call in trace.calls}.values()
    return [
        c.name for c in last if c.status == "failed" and (c.run_id, c.name, c.attempt) not in hit
    ]


def survived(trace: Trace, case: CaseRecord) -> bool:
    """Whether the case completed, and each step that a fault hit was tried until it did too."""
    last = {call.use: call for call in trace.calls_of(case)}
    hit = {(fault.run_id, fault.step) for fault in trace.faults}
    return (
        case.status == "completed"
        and not has_failed(case)
        and "unknown" not in case.labels
        and all(
            call.status in ("completed", "handed-off")
            for call in last.values()
            if (call.run_id, call.name) in hit
        )
    )
