"""A cancelled case stops. It does not go on with its ordinary steps and complete."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenantkit.checks.comparison import some_of
from tenantkit.checks.recovery.part import Recovery
from tenantkit.checks.recovery.survival import has_succeeded
from tenantkit.checks.steps import at_case, ending, is_step
from tenantkit.model.history import BEGINS_A_STEP, Event, Run
from tenantkit.model.policy import Policy
from tenantkit.model.trace import CaseRecord, Trace
from tenantkit.model.verdict import Finding, Verdict

_TIDIES = re.compile(
    r"(?i)release|clean_?up|unlock|close|tear_?down|roll_?back|undo|compensat|refund|cancel|"
    r"delete|remove|destroy|dispose|settle"
)
_SAYS_CANCELLED = re.compile(r'(?i)"(?:\w+[_ -])?(?:cancell?ed|aborted|stopped)"(?!: *(?:false|0))')


@dataclass(frozen=True)
class _Cancelled:
    """One workflow of a case, from when it was asked to cancel."""

    case: CaseRecord
    workflow_type: str
    before: Sequence[str]
    after: Sequence[str]
    left: Sequence[str]
    """The steps that a clean run takes after those `before`."""
    has_stopped: bool
    """Whether it ended in a way that reports the cancellation, or had the right to go on."""

    @property
    def went_on_with(self) -> list[str]:
        return [step for step in dict.fromkeys(self.left) if step in self.after]

    def skipped_to(self, step: str) -> bool:
        return any(earlier not in self.after for earlier in self.left[: self.left.index(step)])


def check_cancellations(clean: Sequence[Trace], traces: Sequence[Trace], policy: Policy) -> Verdict:
    """Judge all the cancellations of a sweep together, since that shows which steps clean up."""
    every = [one for t in traces for case in t.cases for one in _cancelled(clean, t, case, policy)]
    part = policy.part(Recovery)
    stated = part.after_cancel if part else ()
    findings = {}
    for one in (one for one in every if not one.has_stopped):
        alike = [other for other in every if other.workflow_type == one.workflow_type]
        steps = [s for s in one.went_on_with if s not in stated and not _cleans_up(s, one, alike)]
        if steps:
            step = one.before[-1] if one.before else None
            findings[one.workflow_type, step] = Finding(
                "recovery/cancellation-ignored",
                f"{one.workflow_type} was cancelled, but went on to {some_of(steps)} and completed",
                places=(at_case(one.case),),
                detail=f"cancelled after {step or 'its start'}\n{ending(one.case)}",
                tenant=one.case.tenant,
                step=step,
            )
    return Verdict("recovery", tuple(findings.values()), {"cancellations": len(every)})


def _cleans_up(step: str, one: _Cancelled, alike: Sequence[_Cancelled]) -> bool:
    """A step in a `finally` follows a cancellation that is obeyed, and each later one too."""
    due = [other for other in alike if step in other.left]
    if any(other.has_stopped and step in other.after for other in due):
        return True
    is_reached = all(step in o.after for o in due if len(o.before) > len(one.before))
    if is_reached and any(step in other.after and other.skipped_to(step) for other in due):
        return True
    # With only one step before it, no cancellation can skip any, and its name is all there is.
    return step not in one.before and bool(_TIDIES.search(step))


def _cancelled(
    clean: Sequence[Trace], trace: Trace, case: CaseRecord, policy: Policy
) -> Iterator[_Cancelled]:
    sent = [m.order for m in trace.messages if m.kind == "cancel" and m.workflow == case.workflow]
    if not sent:
        return
    begun = [call for call in trace.calls_of(case) if call.start_order < sent[0]]
    commit = policy.commit_step
    has_stopped = (
        not has_succeeded(case)
        or bool(_SAYS_CANCELLED.search(json.dumps(case.outcome, default=str)))
        or any(commit is not None and is_step(call, commit) for call in begun)
    )
    local = Counter(c.name for c in begun if c.kind == "local-activity" and c.attempt == 1)
    for chain in _chains(trace, case):
        events = [event for run in chain for event in run.events]
        kinds = [event.kind for event in events]
        if "WorkflowExecutionCancelRequested" not in kinds:
            continue
        at, name = kinds.index("WorkflowExecutionCancelRequested"), chain[0].workflow_type
        before, after = _steps(events[:at]), _steps(events[at:])
        # A local activity is in the history only once it has ended.
        late = [*((local - Counter(before)) & Counter(after)).elements()]
        before, after = before + late, _without(after, late)
        usual = min(_usual(clean, name), key=lambda u: len(_without(before, u)), default=[])
        is_over = has_stopped or chain[-1].status != "completed"
        yield _Cancelled(case, name, before, after, _without(usual, before), is_over)


def _chains(trace: Trace, case: CaseRecord) -> list[list[Run]]:
    """The runs of each of the case's workflows."""
    chains: dict[str, list[Run]] = {}
    for run in trace.runs_of(case):
        chains.setdefault(run.workflow_id, []).append(run)
    return list(chains.values())


def _usual(clean: Sequence[Trace], workflow_type: str) -> Iterator[list[str]]:
    for chain in (chain for trace in clean for chain in _chains(trace, trace.cases[0])):
        if chain[0].workflow_type == workflow_type:
            yield _steps([event for run in chain for event in run.events])


def _steps(events: Sequence[Event]) -> list[str]:
    return [event.name for event in events if event.kind in BEGINS_A_STEP or event.local]


def _without(steps: Sequence[str], taken: Sequence[str]) -> list[str]:
    left = list(steps)
    for step in taken:
        if step in left:
            left.remove(step)
    return left
