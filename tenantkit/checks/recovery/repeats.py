"""Steps that a retry of the workflow, or of a block of steps, ran again."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator

from tenantkit.model.trace import CaseRecord, Trace

_FAILURES = ("Failed", "TimedOut")


def repeated_steps(clean: Trace, usual: CaseRecord, trace: Trace, case: CaseRecord) -> set[str]:
    """The steps that had completed, and were begun again at once when another one failed.

    Polling and lease renewal repeat a step too, but in the clean run as well, or on a timer.
    """
    events = (event for run in clean.runs_of(usual) for event in run.events)
    counts = Counter(event.name for event in events if event.kind == "ActivityTaskCompleted")
    done: set[tuple[str, str]] = set()
    repeated = set()
    for name, data, is_retry in _completions(trace, case):
        if (name, data) in done and is_retry and counts[name] == 1:
            repeated.add(name)
        done.add((name, data))
    return repeated


def _completions(trace: Trace, case: CaseRecord) -> Iterator[tuple[str, str, bool]]:
    """Each completed step, with its input and result, and whether a failure alone led to it."""
    retried = {run.run_id for run in trace.runs if run.status in ("failed", "timed-out")}
    failed_types: set[str] = set()
    for run in trace.runs_of(case):
        by_id = {event.id: event for event in run.events}
        is_rerun = run.previous_run_id in retried or run.workflow_type in failed_types
        failed_types |= {run.workflow_type} if run.run_id in retried else set()
        failed: str | None = None
        timer_fired, after_failure = False, set()
        for event in run.events:
            if event.kind == "TimerFired":
                failed, timer_fired = None, True
            elif event.kind == "WorkflowTaskCompleted":
                timer_fired = False
            elif event.kind.endswith(_FAILURES) and not event.kind.startswith("Workflow"):
                failed = None if timer_fired else event.name
            elif event.kind == "ActivityTaskScheduled" and failed not in (None, event.name):
                after_failure.add(event.id)
            elif event.kind == "ActivityTaskScheduled":
                failed = None
            elif event.kind == "ActivityTaskCompleted" and event.begun_by in by_id:
                values = (*by_id[event.begun_by].values, *event.values)
                data = [value.data for value in values if value.role in ("input", "result")]
                is_retry = is_rerun or event.begun_by in after_failure
                yield event.name, json.dumps(data, sort_keys=True), is_retry
