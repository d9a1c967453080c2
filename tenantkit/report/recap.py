"""A scenario's last moments in a few lines, to print beside a failure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby

from tenantkit.model.durations import format_duration
from tenantkit.model.trace import Call, Trace
from tenantkit.report.text import printable

_LINES = 25
_MILESTONES = {
    "WorkflowExecutionStarted": "start",
    "WorkflowExecutionSignaled": "signal",
    "WorkflowExecutionUpdateAccepted": "update",
    "WorkflowExecutionCancelRequested": "asked to cancel",
    "TimerFired": "timer fired",
    "WorkflowTaskFailed": "workflow task failed",
    "WorkflowTaskTimedOut": "workflow task timed out",
}


def format_recap(trace: Trace) -> str:
    """The last steps, messages and faults, in virtual time since the start."""
    moments: list[tuple[datetime, str, str]] = []
    for run in trace.runs:
        for event in run.events:
            if event.kind in _MILESTONES:
                what = f"{_MILESTONES[event.kind]} {event.name}"
                moments.append((event.time, run.workflow_id, what))
        if run.status != "running" and run.events:
            moments.append((run.events[-1].time, run.workflow_id, run.status))
    for call, last in _series(trace.calls):
        remarks = [f"attempt {call.attempt}"] if call.attempt > 1 else []
        if last is not call:
            remarks = [f"attempts {call.attempt} to {last.attempt}"]
        if call.stubbed:
            remarks.append("stub")
        if call.status != "completed":
            remarks.append(call.error or call.status)
        what = f"{call.name} ({', '.join(remarks)})" if remarks else call.name
        moments.append((call.started, call.workflow_id, what))
    moments += [(f.time, f.workflow_id, f"FAULT {f.kind} {f.step or ''}") for f in trace.faults]
    if not moments:
        return "no workflow ran"
    moments.sort(key=lambda moment: moment[0])
    start, shown = moments[0][0], moments[-_LINES:]
    width = max(len(workflow_id) for _, workflow_id, _ in shown)
    rows = [f"… {len(moments) - _LINES} earlier"] if len(moments) > _LINES else []
    rows += [
        f"{'+' + format_duration(at - start):>18}  {who:<{width}}  {what[:120]}".rstrip()
        for at, who, what in shown
    ]
    return "\n".join(map(printable, rows))


def _series(calls: Iterable[Call]) -> Iterator[tuple[Call, Call]]:
    """The first and the last of each step's attempts in a row that ended alike."""
    uses: dict[object, list[Call]] = {}
    for call in calls:
        uses.setdefault(call.use, []).append(call)
    for attempts in uses.values():
        for _, alike in groupby(attempts, lambda call: (call.status, call.error, call.stubbed)):
            series = list(alike)
            yield series[0], series[-1]
