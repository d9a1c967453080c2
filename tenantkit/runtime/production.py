"""What a test server lets pass, and production would refuse or suffer from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenantkit.config.settings import ServerLimits
from tenantkit.histories.runs import kind_of, step_name
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Verdict
from tenantkit.report.grouping import cause_of
from tenantkit.runtime.oversights import lost_messages, oversights
from tenantkit.runtime.state.runs import LiveRun, line_of_step
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.source_lines import format_line


class _Limit(NamedTuple):
    """One of the `ServerLimits`, and what to say of a run that is past it."""

    what: str
    setting: str = "pending_steps"
    code: str = "limit/pending"
    likely: str = "begin them in batches, or spread them over child workflows"


_ROLL_OVER = "continue as new when workflow.info().is_continue_as_new_suggested()"
_ACTIVITIES = _Limit("pending activities")
_CHILDREN = _Limit("pending children")
_SIGNALS = _Limit("pending outgoing signals")
_CANCELLATIONS = _Limit("pending outgoing cancellations")
_OPERATIONS = _Limit("pending Nexus operations", "pending_nexus_operations")
_UPDATES = _Limit(
    "updates in flight",
    "updates_in_flight",
    "limit/updates",
    "let update handlers return sooner, or queue the work with a signal",
)
_ENDS = ("Completed", "Failed", "TimedOut", "Canceled", "Terminated")
_OPENS = {
    "ActivityTaskScheduled": _ACTIVITIES,
    "StartChildWorkflowExecutionInitiated": _CHILDREN,
    "SignalExternalWorkflowExecutionInitiated": _SIGNALS,
    "RequestCancelExternalWorkflowExecutionInitiated": _CANCELLATIONS,
    "WorkflowExecutionUpdateAccepted": _UPDATES,
    "NexusOperationScheduled": _OPERATIONS,
}
_CLOSES = {
    **{f"ActivityTask{end}": _ACTIVITIES for end in _ENDS},
    **{f"ChildWorkflowExecution{end}": _CHILDREN for end in _ENDS},
    **{f"NexusOperation{end}": _OPERATIONS for end in _ENDS},
    "StartChildWorkflowExecutionFailed": _CHILDREN,
    "ExternalWorkflowExecutionSignaled": _SIGNALS,
    "SignalExternalWorkflowExecutionFailed": _SIGNALS,
    "ExternalWorkflowExecutionCancelRequested": _CANCELLATIONS,
    "RequestCancelExternalWorkflowExecutionFailed": _CANCELLATIONS,
    "WorkflowExecutionUpdateCompleted": _UPDATES,
}
_ENDED_BY_A_TASK = {
    f"WorkflowExecution{end}" for end in ("Completed", "Failed", "Canceled", "ContinuedAsNew")
}
_ENDED_BY_THE_SERVER = ("WorkflowExecutionTerminated", "WorkflowExecutionTimedOut")
_TOTALS = {
    "WorkflowExecutionSignaled": _Limit("signals in all", "signals", "limit/history", _ROLL_OVER),
    "WorkflowExecutionUpdateAccepted": _Limit(
        "updates in all", "updates", "limit/updates", _ROLL_OVER
    ),
}


def production_verdicts(state: ScenarioState, trace: Trace) -> list[Verdict]:
    """One verdict, or none if there are no findings. Each cause is reported once."""
    runs = [run for run in state.runs.by_id.values() if run.events and not run.stubbed]
    findings = [*state.recorder.warnings, *oversights(state, trace)]
    for run in runs:
        findings += (*_past_limits(run, state.server_limits), *lost_messages(run))
    if not findings:
        return []
    distinct = {(f.severity, cause_of(f)): f for f in reversed(findings)}
    return [Verdict("production", tuple(distinct.values()), {"runs": len(runs)})]


def _past_limits(run: LiveRun, limits: ServerLimits) -> Iterator[Finding]:
    for limit, (count, at) in _counts(run, limits).items():
        if count > (most := getattr(limits, limit.setting)):
            is_warning, event = limit.setting.endswith("_warning"), run.events[at]
            step = step_name(event) or run.workflow_type
            yield Finding(
                limit.code,
                f"{run.workflow_type} has {count:,} {limit.what}, and a real server "
                f"{'warns of' if is_warning else 'refuses'} more than {most:,} "
                f"({limit.setting.replace('_', '-')})",
                severity="warning" if is_warning else "violation",
                places=(Place("found", run.workflow_id, run.run_id, event.event_id, step),),
                location=_line(run, step),
                likely=limit.likely,
                step=step,
            )


def _counts(run: LiveRun, limits: ServerLimits) -> dict[_Limit, tuple[int, int]]:
    """How far the run went towards each limit, and the position of the event to blame."""
    kinds = [kind_of(event.event_type) for event in run.events]
    counted = run.events[: _while_open(kinds)]
    sizes = {"events": len(counted), "bytes": sum(event.ByteSize() for event in counted)}
    counts = {}
    for unit, size in sizes.items():
        hard = f"history_{unit}"
        setting = hard if size > getattr(limits, hard) else f"{hard}_warning"
        counts[_Limit(f"{unit} of history", setting, "limit/history", _ROLL_OVER)] = size, 0
    totals = {
        limit: (kinds.count(kind), kinds.index(kind))
        for kind, limit in _TOTALS.items()
        if kind in kinds
    }
    return counts | _peaks(kinds) | totals


def _while_open(kinds: Sequence[str]) -> int:
    """How many events came before those that closed the run, which a server takes at any size."""
    if kinds[-1] in _ENDED_BY_A_TASK and "WorkflowTaskCompleted" in kinds:
        return len(kinds) - 1 - kinds[::-1].index("WorkflowTaskCompleted")
    return len(kinds) - (kinds[-1] in _ENDED_BY_THE_SERVER)


def _peaks(kinds: Sequence[str]) -> dict[_Limit, tuple[int, int]]:
    """The most of each kind of step that were pending at once, and where."""
    pending, peaks = Counter[_Limit](), dict[_Limit, tuple[int, int]]()
    for position, kind in enumerate(kinds):
        if limit := _OPENS.get(kind):
            pending[limit] += 1
            if pending[limit] > peaks.get(limit, (0, 0))[0]:
                peaks[limit] = (pending[limit], position)
        elif limit := _CLOSES.get(kind):
            pending[limit] -= 1
    return peaks


def _line(run: LiveRun, step: str) -> str | None:
    handler = run.handlers.line("update", step) if run.handlers else None
    return line_of_step(run, step) or format_line(handler) or line_of_step(run, "")
