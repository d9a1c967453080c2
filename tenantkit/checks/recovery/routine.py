"""What happens in production every day, such as a deploy, must not fail a case."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.checks.steps import at_case, ending
from tenantkit.model.fault import ROUTINE, SUGGESTIONS
from tenantkit.model.trace import CaseRecord, FaultRecord, Trace
from tenantkit.model.verdict import Finding, Severity


def failures_by_routine(trace: Trace, case: CaseRecord) -> Iterator[Finding]:
    """For a case that failed, a finding if it met nothing worse than that."""
    faults = [fault for fault in trace.faults if fault.tenant in (None, case.tenant)]
    if not faults or any(fault.kind not in ROUTINE for fault in trace.faults):
        return
    fault = faults[-1]
    severity: Severity = "violation"
    if fault.kind in SUGGESTIONS:
        message = "the case fails when the server suggests continue-as-new"
        likely = "state, or a message, that the next run is not given"
    elif _gave_up_early(trace, fault):
        message = f"each deploy during {fault.step} fails the case: the step is not retried"
        likely = "the activity reports its cancellation as a permanent error; raise it again"
    else:
        severity = "warning"  # A step that must not run twice has to fail somehow.
        message = f"each deploy during {fault.step} fails the case"
        likely = "give the worker a graceful_shutdown_timeout, or let the step be retried"
    yield Finding(
        "recovery/outcome-changed",
        message,
        severity=severity,
        places=(at_case(case),),
        likely=likely,
        detail=ending(case),
        tenant=case.tenant,
        step=fault.step,
    )


def _gave_up_early(trace: Trace, fault: FaultRecord) -> bool:
    """Whether the attempt that was cut off was its step's last, though the policy had more."""
    spot = fault.run_id, fault.step
    last = [call for call in trace.calls if (call.run_id, call.name) == spot][-1:]
    allowed = [one.attempts for one in trace.step_options if (one.run_id, one.step) == spot]
    return any(
        call.attempt == fault.attempt and not any(0 < most <= call.attempt for most in allowed)
        for call in last
    )
