"""After a fault, a case has each effect of a clean run once, or fails and compensates."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from tenantkit.checks.comparison import Usual, effects_of, some_of
from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.checks.recovery.routine import failures_by_routine
from tenantkit.checks.recovery.writes import (
    IF_INTENDED,
    Shape,
    missing_writes,
    repeated_writes,
    shape_of,
    writes_of,
)
from tenantkit.checks.steps import at_case, ending, is_step, severity_of_ending
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Call, CaseRecord, Trace
from tenantkit.model.verdict import SAME_GIST, Finding, Verdict

_FAILURES = ("Failed", "TimedOut")


def check_recovery(
    clean: Trace,
    trace: Trace,
    policy: Policy,
    *,
    tenant: str,
    step_was_lost: bool = False,
    again: Sequence[Trace] = (),
    among_others: Sequence[Trace] = (),
    settled: Collection[Shape] = (),
) -> Verdict:
    """Judge a tenant's first case against its clean run, and any that were run `again`.

    With `step_was_lost`, a step failed permanently or the run was cancelled, so the case may also
    complete with an outcome that reports partial work. Clean runs `among_others` show what
    data varies anyway. Writes that are `settled` have been judged by what their stores hold.
    """
    judged = _Case([clean, *again], trace, policy, tenant, among_others, settled)
    examined = {
        "runs": 1,
        "effects": len(judged.effects),
        "compensations": sum(effect.undoes is not None for effect in judged.effects),
        **({"writes": len(judged.writes)} if judged.writes else {}),
    }
    return Verdict("recovery", tuple(judged.findings(step_was_lost)), examined, judged.usual.notes)


class _Case:
    def __init__(
        self,
        clean: Sequence[Trace],
        trace: Trace,
        policy: Policy,
        tenant: str,
        among_others: Sequence[Trace],
        settled: Collection[Shape],
    ) -> None:
        self.usual = Usual(clean, policy, tenant, among_others)
        self.effects = effects_of(trace, policy, tenant)
        self._clean, self._trace, self._policy = clean[0], trace, policy
        self._case = next(case for case in trace.cases if case.tenant == tenant)
        self._reference = self.usual.cases[self._case.key][0]
        self._calls = trace.calls_of(self._case)
        self.writes = writes_of(trace, self._case)
        self._unsettled = [write for write in self.writes if shape_of(write) not in settled]
        self._usual_writes = [
            [write for write in writes_of(one, case) if shape_of(write) not in settled]
            for one in clean
            for case in one.cases
            if (case.tenant, case.key) == (tenant, self._case.key)
        ]
        self._lists_effects = any(one.effects for one in clean)
        self._undone = [e.undoes for e in self.effects if e.undoes and not self.usual.always[e.key]]

    def findings(self, step_was_lost: bool) -> Iterator[Finding]:
        case, usual = self._case, self.usual
        yield from self._doubled()
        yield from repeated_writes(
            [write for writes in self._usual_writes for write in writes],
            self._unsettled,
            self._policy,
            all_kinds=not self._lists_effects,
        )
        has_failed = case.status != "completed" or "failed" in case.labels
        # An outcome that differs in every clean run cannot be read as success.
        is_unclear = step_was_lost and usual.says_nothing(case)
        if case.status == "running":
            yield Finding(
                "recovery/never-finished",
                "stopped waiting for the case to finish"
                if "gave-up" in case.labels
                else "the case never ends",
                severity=severity_of_ending(case),
                places=(at_case(case),),
                tenant=case.tenant,
            )
        elif "unknown" in case.labels:
            pass  # Reporting an unknown outcome is acceptable.
        elif usual.ends_alike(case) and not has_failed and not is_unclear:
            yield from self._silent_changes()
            yield from self._repeated_steps()
            if not self._lists_effects:
                canaries = Canaries(self._clean.canaries)
                yield from missing_writes(self._usual_writes, self._unsettled, canaries)
        elif has_failed or self._undone:
            if not step_was_lost:
                yield from failures_by_routine(self._trace, case)
            yield from self._compensation()
        elif not step_was_lost:
            changed = self._finding(
                "recovery/outcome-changed",
                "the result changed after a transient fault",
                "an error treated as a valid result; if this result means failed or unknown, say "
                "so in the adapter's `recovery`",
                f"clean  {ending(self._reference)}\nnow    {ending(case)}",
            )
            yield replace(changed, places=(replace(at_case(case), step=self._step_given_up()),))

    def _step_given_up(self) -> str:
        """The one whose error the workflow got, if there is just one. Any crash may cause that."""
        last = {call.use: call for call in self._calls}
        names = {call.name for call in last.values() if call.status in ("failed", "timed-out")}
        return names.pop() if len(names) == 1 else ""

    def _finding(self, code: str, message: str, likely: str = "", detail: str = "") -> Finding:
        places, tenant = (at_case(self._case),), self._case.tenant
        return Finding(code, message, places=places, likely=likely, detail=detail, tenant=tenant)

    def _of_effect(self, code: str, message: str, likely: str = "", detail: str = "") -> Finding:
        """Many faults bring out one effect's flaw, in cases with other keys."""
        finding = self._finding(code, message, likely, detail)
        gist = message.replace(self._case.key, "").replace(self._case.tenant, "")
        return replace(finding, gist=re.sub(r"\d+", "", gist), cause=SAME_GIST)

    def _repeats_allowed(self, key: str) -> int:
        """An at-least-once step may have its effects once more each time that it is retried."""
        steps = {s for s, glob in self._policy.at_least_once.items() if fnmatchcase(key, glob)}
        runs = Counter(c.use for c in self._calls if c.name in steps and c.ran)
        return runs.total() - len(runs)

    def _doubled(self) -> Iterator[Finding]:
        done = Counter(effect.key for effect in self.effects if effect.undoes is None)
        for key, count in done.items():
            if count > self.usual.most(key) + self._repeats_allowed(key):
                yield self._of_effect(
                    "recovery/doubled-effect",
                    f"{key} happened {count} times",
                    "an idempotency key that is missing, or holds the attempt number or a fresh "
                    "UUID" + IF_INTENDED,
                )
        undoing = [effect for effect in self.effects if effect.undoes]
        for undone, count in Counter(str(effect.undoes) for effect in undoing).items():
            allowed = max(self._repeats_allowed(e.key) for e in undoing if e.undoes == undone)
            if not done[undone]:
                yield self._of_effect(
                    "recovery/compensation-spurious",
                    f"{undone} was undone, though it never happened",
                )
            elif count > done[undone] + allowed:
                yield self._of_effect(
                    "recovery/compensation-repeated", f"{undone} was undone {count} times"
                )

    def _silent_changes(self) -> Iterator[Finding]:
        extra = self.usual.extra(self.effects)
        undone = [e.undoes for e in self.effects if e.undoes in self._undone and e.key in extra]
        for key in dict.fromkeys([*self.usual.missing(self.effects), *undone]):
            fate = "was undone" if key in undone else "never happened"
            yield self._of_effect(
                "recovery/missing-effect", f"the case reports its usual outcome, but {key} {fate}"
            )
        for effect in self.effects:
            is_new = effect.key in extra and not self.usual.always[effect.key]
            if is_new and not effect.undoes and not self._repeats_allowed(effect.key):
                message = f"{effect.key} happened, which a clean run does not do"
                finding = self._finding("recovery/unexpected-effect", message)
                yield replace(finding, gist="an effect that is new")  # Its key may be random.
        for key, paths in self.usual.data.changes(self._trace, self.effects).items():
            yield self._of_effect(
                "recovery/unexpected-effect",
                f"{key} differs from a clean run's in {some_of(paths)}",
                "a retry that repeats an increment, or works from state that the first attempt "
                "changed; if the field may differ, leave it out of Effect.data",
            )

    def _repeated_steps(self) -> Iterator[Finding]:
        repeated = _repeated_steps(self._clean, self._reference, self._trace, self._case)
        for name in sorted(repeated - self._policy.at_least_once.keys()):
            yield self._finding(
                "recovery/step-repeated",
                f"{name} ran again after its completion was in the history",
            )

    def _compensation(self) -> Iterator[Finding]:
        has_committed = self._has_committed()
        if has_committed:
            for key in dict.fromkeys(self._undone):
                yield self._finding(
                    "recovery/commit-undone",
                    f"{key} was undone after the saga had committed",
                    "clear the compensations once the commit step has completed",
                    ending(self._case),
                )
        # If the workflow could not know of the commit, it may keep all effects or undo all.
        elif has_committed is False or self._undone:
            yield from self._undone_unawares()
            undone = {effect.undoes for effect in self.effects}
            left = (e.key for e in self.effects if e.reversible and e.key not in undone)
            for key in dict.fromkeys(left):
                yield self._of_effect(
                    "recovery/compensation-missed",
                    f"the case did not succeed, and {key} was never undone",
                    "register the compensation before its step, and run it on cancellation too; "
                    "if the effect is final by this point, set `recovery.commit` to the commit "
                    "step",
                    ending(self._case),
                )

    def _undone_unawares(self) -> Iterator[Finding]:
        """A platform may accept this risk, since it has to ask the other side to rule it out."""
        done = [call for call in self._commit_attempts() if call.ran and call.status != "failed"]
        if done and self._undone:
            finding = self._finding(
                "recovery/commit-undone",
                f"{done[0].name} went through, but the workflow never heard so, and undid "
                f"{some_of([*dict.fromkeys(self._undone)])}",
                "a cancellation or a timeout that is taken for a failure of the commit step; "
                "shield that step, and look up its outcome before compensating",
                ending(self._case),
            )
            yield replace(finding, severity="warning", step=done[0].name)

    def _commit_attempts(self) -> list[Call]:
        step = self._policy.commit_step
        return [call for call in self._calls if step is not None and is_step(call, step)]

    def _has_committed(self) -> bool | None:
        """None if the commit step may have run, and the workflow was not told so in time."""
        attempts, case = self._commit_attempts(), self._case
        stops = (s for s in self._trace.messages if s.kind in ("cancel", "terminate"))
        stopped = [message.order for message in stops if message.workflow == case.workflow]
        for call in (call for call in attempts if call.status == "completed"):
            if all((call.end_order or 0) < stop for stop in stopped):
                return True
            if self._was_awaited(call, min(stopped)):
                return True
        return None if any(call.ran or call.status != "failed" for call in attempts) else False

    def _was_awaited(self, call: Call, stop: int) -> bool:
        """Whether the workflow, once cancelled, did nothing but wait for this step's result."""
        events = [e for run in self._trace.runs if run.run_id == call.run_id for e in run.events]
        kinds = [event.kind for event in events]
        if "WorkflowExecutionCancelRequested" not in kinds or any(
            stop < other.start_order < (call.end_order or 0) for other in self._calls
        ):
            return False
        later = events[kinds.index("WorkflowExecutionCancelRequested") + 1 :]
        news = [event for event in later if not event.kind.startswith("WorkflowTask")]
        ending = [(event.kind, event.step_id) for event in news[:2]]
        # A result in the task that brings the cancellation may lose to it.
        has_reacted = bool(news) and any(
            event.kind == "WorkflowTaskCompleted" for event in later[: later.index(news[0])]
        )
        return has_reacted and ("ActivityTaskCompleted", call.step_id) in ending


def _repeated_steps(clean: Trace, usual: CaseRecord, trace: Trace, case: CaseRecord) -> set[str]:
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
            elif event.kind == "WorkflowExecutionUpdateAccepted":
                failed = None  # Its sender has asked again.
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
