"""A transient error in an outside call leaves its step to be retried."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tenantkit.checks.destinations import finding_at, subject_of
from tenantkit.checks.recovery.survival import has_succeeded
from tenantkit.model.outside import OutsideCall
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict


def made_permanent(trace: Trace, attempts_allowed: Mapping[str, int]) -> Iterator[Finding]:
    """Cases that failed because a step, with attempts to spare, gave up over one such error."""
    for case in (c for c in trace.cases if not has_succeeded(c) and "unknown" not in c.labels):
        for call in {call.use: call for call in trace.calls_of(case)}.values():
            is_last = call.attempt >= attempts_allowed.get(call.name, call.attempt + 1)
            if call.kind != "activity" or call.status != "failed" or is_last:
                continue
            for struck in struck_calls(trace):
                # After a lost answer, only a key makes it safe to send the request again.
                is_safe = struck.error is not None or bool(struck.key)
                if (struck.use, struck.attempt) == (call.use, call.attempt) and is_safe:
                    yield finding_at(
                        struck,
                        "recovery/outcome-changed",
                        f"one transient error in {subject_of(struck)} failed the case, since the "
                        "step was not retried",
                        "an `except` or `non_retryable_error_types` that makes a connection error "
                        "permanent; keep that for answers which refuse the request",
                        "violation",
                    )


def allowing_best_effort(verdict: Verdict, trace: Trace) -> Verdict:
    """A step may rightly carry on when it cannot fill a cache, or write to a file."""
    ended = {(call.use, call.attempt) for call in trace.calls if call.status == "completed"}
    struck = struck_calls(trace)
    if not any(c.kind in ("redis", "file") and (c.use, c.attempt) in ended for c in struck):
        return verdict
    findings = (
        replace(f, severity="warning") if f.code == "recovery/missing-effect" else f
        for f in verdict.findings
    )
    return replace(verdict, findings=tuple(findings))


def struck_calls(trace: Trace) -> list[OutsideCall]:
    """The outside calls that a fault made fail."""
    spots = {(f.run_id, f.step, f.attempt, f.call) for f in trace.faults if f.call}
    return [c for c in trace.outside_calls if (c.run_id, c.step, c.attempt, c.number) in spots]
