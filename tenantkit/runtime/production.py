"""What a test server lets pass, and production would refuse or suffer from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from tenantkit.config.settings import ServerLimits
from tenantkit.histories.runs import kind_of, step_name
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Verdict
from tenantkit.report.text import cause_of
from tenantkit.runtime.oversights import lost_messages, oversights
from tenantkit.runtime.state.runs import LiveRun, line_of_step
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.source_lines import format_line

_ENDS = ("Completed", "Failed", "TimedOut", "Canceled", "Terminated")
_OPENS = {
    "ActivityTaskScheduled": "activities",
    "StartChildWorkflowExecutionInitiated": "children",
    "SignalExternalWorkflowExecutionInitiated": "outgoing signals",
    "RequestCancelExternalWorkflowExecutionInitiated": "outgoing cancellations",
    "WorkflowExecutionUpdateAccepted": "updates",
    "NexusOperationScheduled": "Nexus operations",
}
_CLOSES = {
    **{f"ActivityTask{end}": "activities" for end in _ENDS},
    **{f"ChildWorkflowExecution{end}": "children" for end in _ENDS},
    **{f"NexusOperation{end}": "Nexus operations" for end in _ENDS},
    "StartChildWorkflowExecutionFailed": "children",
    "ExternalWorkflowExecutionSignaled": "outgoing signals",
    "SignalExternalWorkflowExecutionFailed": "outgoing signals",
    "ExternalWorkflowExecutionCancelRequested": "outgoing cancellations",
    "RequestCancelExternalWorkflowExecutionFailed": "outgoing cancellations",
    "WorkflowExecutionUpdateCompleted": "updates",
}
_ENDED_BY_A_TASK = {
    f"WorkflowExecution{end}" for end in ("Completed", "Failed", "Canceled", "ContinuedAsNew")
}
_ENDED_BY_THE_SERVER = ("WorkflowExecutionTerminated", "WorkflowExecutionTimedOut")
_TOTALS = {
    "WorkflowExecutionSignaled": ("limit/history", "signals"),
    "WorkflowExecutionUpdateAccepted": ("limit/updates", "updates"),
}
_ROLL_OVER = "continue as new when workflow.info().is_continue_as_new_suggested()"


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
    def past(code: str, count: int, what: str, limit: str, at: int, likely: str) -> list[Finding]:
        if count <= getattr(limits, limit):
            return []
        is_warning, event = limit.endswith("_warning"), run.events[at]
        step = step_name(event) or run.workflow_type
        finding = Finding(
            code,
            f"{run.workflow_type} has {count:,} {what}, and a real server "
            f"{'warns of' if is_warning else 'refuses'} more than {getattr(limits, limit):,} "
            f"({limit.replace('_', '-')})",
            severity="warning" if is_warning else "violation",
            places=(Place("found", run.workflow_id, run.run_id, event.event_id, step),),
            location=_line(run, step),
            likely=likely,
            step=step,
        )
        return [finding]

    kinds = [kind_of(event.event_type) for event in run.events]
    counted = run.events[: _while_open(kinds)]
    sizes = {"events": len(counted), "bytes": sum(event.ByteSize() for event in counted)}
    for unit, size in sizes.items():
        for limit in (f"history_{unit}", f"history_{unit}_warning"):
            if found := past("limit/history", size, f"{unit} of history", limit, 0, _ROLL_OVER):
                yield from found
                break
    for what, (count, at) in _peaks(kinds).items():
        if what == "updates":
            advice = "let update handlers return sooner, or queue the work with a signal"
            yield from past(
                "limit/updates", count, "updates in flight", "updates_in_flight", at, advice
            )
        else:
            limit = "pending_nexus_operations" if what == "Nexus operations" else "pending_steps"
            advice = "begin them in batches, or spread them over child workflows"
            yield from past("limit/pending", count, f"pending {what}", limit, at, advice)
    for kind, (code, what) in _TOTALS.items():
        if kind in kinds:
            count, at = kinds.count(kind), kinds.index(kind)
            yield from past(code, count, f"{what} in all", what, at, _ROLL_OVER)


def _while_open(kinds: Sequence[str]) -> int:
    """How many events came before those that closed the run, which a server takes at any size."""
    if kinds[-1] in _ENDED_BY_A_TASK and "WorkflowTaskCompleted" in kinds:
        return len(kinds) - 1 - kinds[::-1].index("WorkflowTaskCompleted")
    return len(kinds) - (kinds[-1] in _ENDED_BY_THE_SERVER)


def _peaks(kinds: Sequence[str]) -> dict[str, tuple[int, int]]:
    """The most of each kind of step that were pending at once, and where."""
    pending, peaks = Counter[str](), dict[str, tuple[int, int]]()
    for position, kind in enumerate(kinds):
        if what := _OPENS.get(kind):
            pending[what] += 1
            if pending[what] > peaks.get(what, (0, 0))[0]:
                peaks[what] = (pending[what], position)
        elif what := _CLOSES.get(kind):
            pending[what] -= 1
    return peaks


def _line(run: LiveRun, step: str) -> str | None:
    handler = run.handlers.line("update", step) if run.handlers else None
    return line_of_step(run, step) or format_line(handler) or line_of_step(run, "")
