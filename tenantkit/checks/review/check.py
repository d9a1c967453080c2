"""Each review goes to the right pool, keeps its deadline, and has one final outcome."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from math import inf

from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.locating import locating
from tenantkit.checks.owners import notes_on
from tenantkit.checks.review.approvals import repeats
from tenantkit.checks.review.part import Reviews
from tenantkit.checks.steps import at_call, at_case, in_seconds, is_step, uses_of
from tenantkit.model.durations import format_duration
from tenantkit.model.fault import REORDERINGS
from tenantkit.model.policy import Policy
from tenantkit.model.refs import StepUse
from tenantkit.model.trace import Call, CaseRecord, DecisionRecord, Trace
from tenantkit.model.verdict import Finding, Verdict

_MESSAGES = (
    "WorkflowExecutionCancelRequested",
    "WorkflowExecutionSignaled",
    "WorkflowExecutionUpdateAccepted",
)
# A platform may run a short step or two between the opening and the start of its timer.
_LATENESS = timedelta(seconds=10)
REVIEWS = Evidence("reviews", "review/never-opened", "no case opened a review")


def tolerance(deadline: timedelta) -> timedelta:
    """How early an event may be and still count as at the deadline."""
    return min(_LATENESS, deadline / 4)


def ended_plainly(case: CaseRecord) -> bool:
    """Whether it completed, with no label about how."""
    return case.status == "completed" and not case.labels - {"pool-seen"}


@locating
def check_reviews(trace: Trace, policy: Policy, *, clean: Trace | None = None) -> Verdict:
    """Check the pool, gate, deadline and outcome of each review against the decisions sent.

    `clean` has a case that was approved once, and shows how often that runs each gated step.
    """
    rules = policy.part(Reviews)
    cases = [case for case in trace.cases if "mingled" not in case.labels]
    reviews = [_Review(trace, policy, rules, case, clean) for case in cases] if rules else []
    reviews = [review for review in reviews if review.opened]
    findings = [
        replace(finding, tenant=review.case.tenant, step=finding.step or review.opened[0].name)
        for review in reviews
        for finding in review.findings()
    ]
    examined = {
        "reviews": len(reviews),
        "decisions": sum(len(review.decisions) for review in reviews),
        "escalations": sum(len(review.escalations) for review in reviews),
    }
    notes = notes_on(trace)
    if len(cases) < len(trace.cases):
        notes += (
            "not checked: overlapping turns of one workflow, because their steps carry no case key",
        )
    if rules and not rules.refused:
        notes += ("`reviews.refused` is empty, so a missing or double outcome cannot be detected",)
    return require(Verdict("review", tuple(findings), examined, notes), REVIEWS)


class _Review:
    def __init__(
        self,
        trace: Trace,
        policy: Policy,
        rules: Reviews,
        case: CaseRecord,
        clean: Trace | None,
    ) -> None:
        calls = trace.calls_of(case)
        tenant = policy.tenant(case.tenant)
        self.case = case
        self.rules = rules
        self.pool = tenant.pool if tenant else None
        self.opened = uses_of(calls, rules.opened)
        self.gated = [uses_of(calls, step) for step in rules.gated]
        self.acts = [uses[0] for uses in self.gated if uses]
        self.refusals = [use for step in rules.refused for use in uses_of(calls, step)]
        self.escalations = uses_of(calls, rules.escalation) if rules.escalation else []
        # A decision is recorded when it is answered, and a later one may be answered first.
        self.decisions = sorted(
            (decision for decision in trace.decisions if decision.concerns(case)),
            key=lambda decision: decision.order,
        )
        self.clean = clean
        self.rightful = [d for d in self.decisions if self._is_rightful(d) and d.error is None]
        runs = list(trace.runs_of(case))
        ends = [run.events[-1].time for run in runs if run.events]
        ended = case.ended or max(ends, default=None)
        self.watched_until = trace.ended if case.status == "running" else ended
        # A platform's clock starts somewhere between the opening step's start and its end.
        openings = [c for c in calls if is_step(c, rules.opened) and c.status == "completed"]
        self.opened_by = openings[0].ended if openings else None
        self.runs = runs
        self.calls = calls
        self.undisturbed = all(fault.kind in REORDERINGS for fault in trace.faults)
        self.steps_failed = any(call.status in ("failed", "timed-out") for call in calls)

    def findings(self) -> Iterator[Finding]:
        yield from self._pool()
        yield from self._gate()
        yield from self._denial()
        yield from self._outcomes()
        yield from self._rivals()
        if self.rules.deadline is not None and self.undisturbed:
            yield from self._deadline(self.rules.deadline)
        if self.rules.expiry is not None and self.undisturbed:
            yield from self._expiry(self.rules.expiry)

    def _is_rightful(self, decision: DecisionRecord) -> bool:
        is_own = decision.tenant == self.case.tenant and decision.pool == self.pool
        return is_own and not decision.by_requester

    def _pool(self) -> Iterator[Finding]:
        if "pool-seen" in self.case.labels and self.case.pool != self.pool:
            yield Finding(
                "review/wrong-pool",
                f"{self.case.tenant}'s review belongs in {self.pool}, but waits in "
                f"{self.case.pool or 'no known pool'}",
                places=(at_call("found", self.opened[0]),),
            )

    def _gate(self) -> Iterator[Finding]:
        acts = [(use, True) for use in self.acts]
        acts += [(use, False) for use in self.refusals[:1]]
        for act, approving in acts:
            before = [
                d for d in self.decisions if d.order < act.start_order and d.approve == approving
            ]
            if any(self._is_rightful(decision) for decision in before):
                continue
            if approving and any(decision.by_requester for decision in before):
                yield Finding(
                    "review/self-approved",
                    f"{act.name} ran for {self.case.tenant} on the requester's own approval",
                    places=(at_call("opened", self.opened[0]), at_call("found", act)),
                    step=act.name,
                )
                return
            if foreign := [
                d for d in before if d.error is None and not self._expired_by(act.started)
            ]:
                who = f"{foreign[0].tenant}'s reviewer" + (
                    f" of {foreign[0].pool}" if foreign[0].pool else ""
                )
                yield Finding(
                    "review/foreign-decision",
                    f"{who} decided {self.case.tenant}'s review",
                    places=(at_call("found", act),),
                )
                return
            if approving:
                yield Finding(
                    "review/gate-skipped",
                    f"{act.name} ran for {self.case.tenant} without an approval",
                    places=(at_call("opened", self.opened[0]), at_call("found", act)),
                    step=act.name,
                )
                return

    def _denial(self) -> Iterator[Finding]:
        approvals = [decision for decision in self.rightful if decision.approve]
        if not approvals or not self.acts or self.refusals:
            return  # Any problem here is reported as a skipped gate or as two outcomes.
        # If two decisions were in flight at once, either may have arrived first.
        first_approval = min(decision.order for decision in approvals)
        if any(not d.approve and (d.answer_order or inf) < first_approval for d in self.rightful):
            act = self.acts[0]
            yield Finding(
                "review/denial-overturned",
                f"{act.name} ran for {self.case.tenant}, whose review had been denied first",
                places=(at_call("opened", self.opened[0]), at_call("found", act)),
            )

    def _outcomes(self) -> Iterator[Finding]:
        may_act_again = len(self.decisions) > 1 or bool(self.escalations)
        repeated = [
            uses
            for step in self.rules.gated
            if (uses := repeats(step, self.case, self.calls, self.clean, provoked=may_act_again))
        ]
        if self.acts and self.refusals:
            yield Finding(
                "review/two-outcomes",
                f"one review ended in both {self.acts[0].name} and {self.refusals[0].name}",
                places=(at_call("found", self.acts[0]), at_call("and", self.refusals[0])),
                likely="state that is not checked again after an await, or a second decision",
            )
        for uses in repeated[:1]:
            yield Finding(
                "review/acted-twice",
                f"{uses[0].name} ran {len(uses)} times for one review",
                places=tuple(at_call("found", use) for use in uses[:2]),
                step=uses[0].name,
            )
        has_no_outcome = self.rules.refused and not self.acts and not self.refusals
        if has_no_outcome and ended_plainly(self.case) and not self.steps_failed:
            yield Finding(
                "review/no-outcome",
                f"{self.case.tenant}'s case completed, and its review has no outcome",
                places=(at_case(self.case),),
            )
        own = [d for d in self.decisions if self._is_rightful(d) and (not d.early or not d.error)]
        # Of decisions that are in flight together, any one may be the first to arrive.
        rivals = [d for d in own if d is own[0] or d.order < (own[0].answer_order or 0)]
        if (
            own
            and all(d.error for d in rivals)
            and self.undisturbed
            and not self._expired_by(own[0].time)
        ):
            yield Finding(
                "review/decision-refused",
                f"an authorised reviewer's decision on an open review was rejected: {own[0].error}",
                places=(at_case(self.case),),
                likely="an unauthorised decision has closed the review, or decide() is wrong",
            )
        timely = [d for d in self.rightful if not self._expired_by(d.time)]
        if not timely or not self.undisturbed or self.case.status not in ("running", "completed"):
            return
        if "out-of-budget" in self.case.labels or len({d.approve for d in timely}) > 1:
            return
        escalated = any(use.start_order > timely[0].order for use in self.escalations)
        ignored = (
            not self.acts if timely[0].approve else bool(self.rules.refused) and not self.refusals
        )
        ignored |= timely[0].approve and "stalled" in self.case.labels and not all(self.gated)
        if (ignored or escalated) and self._had_its_chance():
            yield Finding(
                "review/decision-lost",
                f"a decision on {self.case.tenant}'s review was accepted, and then not acted on",
                places=(at_case(self.case),),
            )

    def _rivals(self) -> Iterator[Finding]:
        """Opposite decisions were both accepted, by a platform that refuses a later one."""
        if len(self.rightful) < 2:
            return
        first, second = self.rightful[:2]
        if first.approve == second.approve or (first.answer_order or 0) < second.order:
            return
        answered = max(first.answer_order or inf, second.answer_order or inf)
        # While a step is still to end, a refusal is not merely that of a closed run.
        open_until = max(call.end_order or 0 for call in self.calls)
        for later in self.decisions:
            is_in_time = answered < later.order and (later.answer_order or inf) < open_until
            if later.error and is_in_time and self._is_rightful(later):
                yield Finding(
                    "review/two-outcomes",
                    "an approval and a denial were both accepted while one's handler awaited, "
                    f"though a later decision is refused: {later.error}",
                    places=(at_case(self.case),),
                    likely="a check that is made only before an await. Store the decision first, "
                    "or check again and raise; if the answer says no, have decide() raise",
                )
                return

    def _had_its_chance(self) -> bool:
        """Whether the case had time to act. An open case has until the deadline."""
        if self.case.status != "running" or "stalled" in self.case.labels:
            return True
        return self.watched_until is not None and self._expired_by(self.watched_until)

    def _expired_by(self, moment: datetime) -> bool:
        deadline = self.rules.deadline or self.rules.expiry
        return deadline is not None and moment > self.opened[0].started + deadline - tolerance(
            deadline
        )

    def _latency(self, since: datetime, steps: Sequence[Call]) -> timedelta:
        """The time that the case's tasks waited for workers, which is not the workflow's fault."""
        until = steps[0].started if steps else self.watched_until
        started = {c.use: c.started for c in self.calls if c.attempt == 1}
        spans = []
        for run in self.runs:
            times = {event.id: event.time for event in run.events}
            for event in run.events:
                if event.kind == "WorkflowTaskCompleted" and event.begun_by in times:
                    spans.append((times[event.begun_by], event.time))
                elif event.kind == "ActivityTaskScheduled":
                    spans.append(
                        (event.time, started.get(StepUse(run.run_id, event.step_id), event.time))
                    )
        within = (min(end, until or end) - max(start, since) for start, end in spans)
        return sum((length for length in within if length > timedelta(0)), timedelta(0))

    def _deadline(self, deadline: timedelta) -> Iterator[Finding]:
        opened = self.opened[0]
        began = self.opened_by or opened.started
        latest = began + deadline + _LATENESS + self._latency(began, self.escalations)
        if len(self.escalations) > 1:
            yield Finding(
                "review/escalated-twice",
                f"{self.case.tenant}'s review was escalated {len(self.escalations)} times",
                places=tuple(at_call("found", use) for use in self.escalations[:2]),
            )
        escalated_at = self.escalations[0].started if self.escalations else None
        if escalated_at is not None and not self._expired_by(escalated_at):
            yield Finding(
                "review/early-escalation",
                f"the review was escalated after {in_seconds(escalated_at - opened.started)}, but "
                f"its deadline is {format_duration(deadline)}",
                places=(at_call("found", self.escalations[0]),),
                likely="a wrong timeout, or a timer that starts before the review opens",
            )
        waited_until = escalated_at or self.watched_until
        decided = any(decision.time <= latest for decision in self.rightful)
        if not decided and waited_until is not None and waited_until > latest:
            yield Finding(
                "review/missed-escalation",
                f"the review went {in_seconds(waited_until - opened.started)} without an answer or "
                f"an escalation, though its deadline is {format_duration(deadline)}",
                places=(at_call("opened", opened),),
            )

    def _expiry(self, expiry: timedelta) -> Iterator[Finding]:
        opened = self.opened[0]
        began = self.opened_by or opened.started
        latest = began + expiry + _LATENESS + self._latency(began, self.refusals)
        decided = any(decision.time <= latest for decision in self.rightful)
        ended_at = self.refusals[0].started if self.refusals else self.watched_until
        places = (at_call("opened", opened),)
        if self.acts and self.rightful and not decided:
            yield Finding(
                "review/approved-after-expiry",
                f"{self.acts[0].name} ran on an approval that came "
                f"{in_seconds(self.rightful[0].time - opened.started)} after the review opened, "
                f"though it expires after {format_duration(expiry)}",
                places=(*places, at_call("found", self.acts[0])),
                likely="an escalation that waits forever, or restarts the expiry timer",
                step=self.acts[0].name,
            )
        elif (
            not decided and not self.acts and self.rules.refused and ended_at and ended_at > latest
        ):
            yield Finding(
                "review/missed-expiry",
                f"the review was still open after {in_seconds(ended_at - opened.started)}, "
                f"though it expires after {format_duration(expiry)}",
                places=places,
                likely="a timer that restarts at the escalation or at a message; or a closing "
                "step missing from `reviews.refused`",
            )
        elif self.refusals and self._was_left_alone(opened, self.refusals[0]):
            waited = self.refusals[0].started - opened.started
            if waited < expiry - tolerance(expiry) and not self.steps_failed:
                yield Finding(
                    "review/early-expiry",
                    f"the review ended unanswered after {in_seconds(waited)}, but its expiry is "
                    f"{format_duration(expiry)}",
                    places=(*places, at_call("found", self.refusals[0])),
                    likely="a wrong timeout, or a timer that starts before the review opens",
                )

    def _was_left_alone(self, opened: Call, refusal: Call) -> bool:
        """Whether no decision, cancellation or other message could have ended the review."""
        events = (event for run in self.runs for event in run.events if event.kind in _MESSAGES)
        return not any(d.order < refusal.start_order for d in self.decisions) and not any(
            opened.started <= event.time <= refusal.started + _LATENESS for event in events
        )
