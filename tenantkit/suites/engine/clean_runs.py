"""The clean run that rules start from, and compare with."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from tenantkit.checks.registry import endings
from tenantkit.checks.steps import at_case, ending
from tenantkit.checks.undisturbed import end_of
from tenantkit.histories.history import History
from tenantkit.model.fault import KINDS, Fault, FaultKind
from tenantkit.model.trace import Call, Trace
from tenantkit.model.verdict import Finding


@dataclass(frozen=True)
class Baseline:
    """One tenant's case, run alone and undisturbed."""

    trace: Trace
    uses: Sequence[Call]
    """The first attempt of each activity that the case ran, in order."""
    attempts_allowed: Mapping[str, int]
    """Each activity's maximum attempts, where its retry policy sets any."""
    timeouts: Mapping[str, timedelta]
    """How long an attempt at each activity may take."""
    fairness_weight: float
    """The highest that the case's runs and activities have."""
    asks: Mapping[tuple[str, str | None], Sequence[int]] = field(default_factory=dict)
    """By workflow type and tenant, the workflow tasks that ask if continue-as-new is suggested."""
    deadlines: Mapping[str, datetime] = field(default_factory=dict)
    """By run id, when a workflow timeout would have ended the run."""

    @property
    def length(self) -> timedelta:
        """The time from the case's start to its last event."""
        case = self.trace.cases[0]
        return max(end_of(self.trace, case) - case.started, timedelta(0))

    @property
    def steps(self) -> list[str]:
        """The activities' names, each once."""
        return list(dict.fromkeys(call.name for call in self.uses))

    @property
    def can_take_turns(self) -> bool:
        """Whether any step makes an outside call at which it could be paused."""
        return any(call.number and call.kind != "file" for call in self.trace.outside_calls)

    @property
    def retried_steps(self) -> list[str]:
        """Those that get a second attempt, and get it in virtual time at each use."""
        local = {call.name for call in self.uses if call.kind != "activity"}
        return [s for s in self.steps if s not in local and self.attempts_allowed.get(s) != 1]

    def faults(self, kind: FaultKind) -> dict[Fault, Call]:
        """A fault of this kind for each use that can take one, in order, with that use."""
        tenant, behaviour = self.trace.cases[0].tenant, KINDS[kind]
        # No message reaches a workflow while its local activity runs.
        uses = (call for call in self.uses if call.kind == "activity" or not behaviour.moves)
        # A step that is left for asynchronous completion has no result to lose or to hold back.
        needs_result = behaviour.repeats_work or behaviour.moves
        return {
            Fault(kind, call.name, tenant=tenant, nth=nth): call
            for call, nth in numbered(uses)
            if not (needs_result and call.status == "handed-off")
        }


def numbered(uses: Iterable[Call]) -> Iterator[tuple[Call, int]]:
    """Each with which use of its step it is, as a fault's `nth` counts them."""
    counts: Counter[str] = Counter()
    for call in uses:
        counts[call.name] += 1
        yield call, counts[call.name]


def baseline_of(trace: Trace, histories: Sequence[History]) -> Baseline:
    """From a scenario in which one case ran."""
    calls = [call for call in trace.calls_of(trace.cases[0]) if call.kind != "child"]
    uses = {call.use: call for call in reversed(calls)}
    events = [event for history in histories for event in history.events]
    scheduled = [event.activity_task_scheduled_event_attributes for event in events]
    starts = [event.workflow_execution_started_event_attributes for event in events]
    allowed = {
        step.activity_type.name: step.retry_policy.maximum_attempts
        for step in scheduled
        if step.retry_policy.maximum_attempts
    }
    timeouts = {
        step.activity_type.name: step.start_to_close_timeout.ToTimedelta()
        or step.schedule_to_close_timeout.ToTimedelta()
        for step in scheduled
    }
    weights = [step.priority.fairness_weight for step in scheduled]
    weights += [start.priority.fairness_weight for start in starts]
    in_order = sorted(uses.values(), key=lambda call: call.start_order)
    return Baseline(trace, in_order, allowed, timeouts, max(weights, default=0) or 1)


def why_unclean(baseline: Baseline, raised_at: str | None = None) -> Finding | None:
    """The finding for a case that cannot serve as a clean run."""
    case = baseline.trace.cases[0]
    if case.status != "completed" or not baseline.uses:
        message = f"a clean case must run an activity and complete, not be {ending(case)}"
        likely = "correct the adapter's start(), or add finish() if a case awaits a message"
        if raised_at:
            likely = (
                "correct the code that raised, or what the adapter's start() or world() gave it"
            )
    elif labels := sorted(case.labels & endings().keys()):
        message = f"{endings()[labels[0]]} is true of an undisturbed case, which {ending(case)}"
        likely = "correct that test, or the adapter's start()"
    else:
        return None
    return Finding(
        "suite/no-clean-run",
        message,
        severity="inconclusive",
        places=(replace(at_case(case), lines=(raised_at,) if raised_at else ()),),
        likely=likely,
    )
