"""Options that cannot do what they say. Each is only a risk, and so a warning."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tenantkit.model.durations import format_duration
from tenantkit.model.options import AttemptError
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding

# A run with one of these may wait for something that its steps' options do not bound.
_OTHER_WAITS = (
    "StartChildWorkflowExecutionInitiated",
    "NexusOperationScheduled",
    "WorkflowExecutionSignaled",
    "WorkflowExecutionUpdateAccepted",
)


def ineffective_options(trace: Trace) -> Iterator[Finding]:
    """Retry policies, timeouts and schedules that promise more than they can keep."""
    yield from _errors_still_retried(trace)
    yield from _retries_cut_short(trace)
    yield from _schedules_that_can_stall(trace)


def _errors_still_retried(trace: Trace) -> Iterator[Finding]:
    # Each attempt of a local activity may come under a new id.
    made = {
        (c.run_id, c.name, "" if c.kind == "local-activity" else c.step_id, c.attempt)
        for c in trace.calls
    }
    # A cron schedule follows a failed run with another, which is a first attempt.
    retried_runs = {r.previous_run_id for r in trace.runs if r.events and r.events[0].attempt > 1}
    for error in trace.attempt_errors:
        retries = ((error.run_id, error.step, id, error.attempt + 1) for id in (error.step_id, ""))
        was_retried = (
            not made.isdisjoint(retries) if error.step_id else error.run_id in retried_runs
        )
        if not was_retried or error.type in error.non_retryable_types:
            continue
        if entry := next((e for e in error.non_retryable_types if _stands_for(e, error)), None):
            name = error.classes[0].rpartition(".")[2]
            yield Finding(
                "option/error-still-retried",
                f"{error.step} was retried after {name}, although non_retryable_error_types lists "
                f"{entry!r}: Temporal compares only the error's type, and "
                + (f"that is {error.type!r}" if error.type else "it has none"),
                severity="warning",
                places=trace.places_of(error.run_id, error.step),
                likely=f"list {error.type!r}, or raise ApplicationError(non_retryable=True)"
                if error.type
                else f"raise it with type={entry!r}, or with non_retryable=True",
                step=error.step,
            )


def _stands_for(entry: str, error: AttemptError) -> bool:
    """`shop.Refused` may stand for `shop.errors.Refused`, but not for `bank.Refused`."""
    *modules, name = re.split(r"[.:]", entry)
    if name == error.type and not error.classes[0].endswith(f".{name}"):
        return True  # A type that was given as text has no module to disagree with.
    known = (qualified.split(".") for qualified in (*error.classes, error.type))
    return any(parts[-1] == name and set(modules) <= set(parts) for parts in known)


def _retries_cut_short(trace: Trace) -> Iterator[Finding]:
    for options in trace.step_options:
        longest = options.longest or 0
        if options.attempts != 1 and 0 < options.run_timeout < longest:
            yield Finding(
                "option/retries-cut-short",
                f"the retries of {options.step} may take {format_duration(longest)}, but its run "
                f"times out after {format_duration(options.run_timeout)}, and then no code of the "
                "workflow handles the failure",
                severity="warning",
                places=trace.places_of(options.run_id, options.step),
                step=options.step,
            )


def _schedules_that_can_stall(trace: Trace) -> Iterator[Finding]:
    exposed = [s for s in trace.schedules if s.repeats and s.skips_overlaps and not s.has_timeout]
    bounded = _bounded_by_their_steps(trace) if exposed else set()
    for schedule in exposed:
        if schedule.workflow_type not in bounded:
            yield Finding(
                "option/schedule-can-stall",
                f"a schedule of {schedule.workflow_type} skips overlaps, and its runs have no "
                "timeout, so one stuck run stops all later ones",
                severity="warning",
                location=schedule.location,
                detail=f"schedule {schedule.id}",
                step=schedule.workflow_type,
            )


def _bounded_by_their_steps(trace: Trace) -> set[str]:
    """The workflow types whose runs all ended, having waited only for steps that must end."""
    with_steps = {options.run_id for options in trace.step_options}
    endless = {options.run_id for options in trace.step_options if options.longest is None}
    unbounded = {
        run.workflow_type
        for run in trace.runs
        if run.status in ("running", "continued")
        or run.run_id not in with_steps
        or run.run_id in endless
        or any(event.kind in _OTHER_WAITS for event in run.events)
    }
    return {run.workflow_type for run in trace.runs} - unbounded
