"""After a fault, a case has the effects of a clean run once each, or has openly undone them."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from tenantkit.checks.comparison import effects_of, ending
from tenantkit.checks.steps import at_case, severity_of_ending
from tenantkit.model.policy import Policy
from tenantkit.model.trace import CaseRecord, Effect, Trace
from tenantkit.model.verdict import Finding, Verdict


def check_recovery(
    clean: Trace, trace: Trace, policy: Policy, *, tenant: str, step_was_lost: bool = False
) -> Verdict:
    """Judge a tenant's one case against its clean run.

    With `step_was_lost`, a step failed for good or the run was cancelled, so the case may also
    complete with an outcome that shows that it did less.
    """
    usual = next(case for case in clean.cases if case.tenant == tenant)
    case = next(case for case in trace.cases if case.tenant == tenant)
    wanted = Counter(effect.key for effect in effects_of(clean, policy, tenant))
    effects = effects_of(trace, policy, tenant)
    findings = list(_doubled(case, wanted, effects))
    has_failed = case.status != "completed" or "failed" in case.labels
    if case.status == "running":
        findings.append(
            Finding(
                "recovery/never-finished",
                "gave up on the case" if "gave-up" in case.labels else "the case never ends",
                severity=severity_of_ending(case),
                places=(at_case(case),),
                likely="a wait for something that the fault took away",
            )
        )
    elif "unknown" in case.labels:
        pass  # It admits that it cannot tell, which is all that can be asked.
    elif (case.status, case.outcome) == (usual.status, usual.outcome):
        findings += _silent_changes(case, wanted, effects)
        findings += _repeated_steps(usual, clean, case, trace)
    elif has_failed or any(effect.undoes for effect in effects):
        findings += _uncompensated(case, effects)
    elif not step_was_lost:
        findings.append(
            _finding(
                "recovery/outcome-changed",
                case,
                "a passing fault changed the outcome",
                "an error taken for an answer; if this result means failed or unknown, say so in "
                "the adapter's `recovery`",
                f"clean  {ending(usual)}\nnow    {ending(case)}",
            )
        )
    examined = {
        "runs": 1,
        "faults": len(trace.faults),
        "effects": len(effects),
        "compensations": sum(effect.undoes is not None for effect in effects),
    }
    return Verdict("recovery", tuple(findings), examined)


def _finding(code: str, case: CaseRecord, message: str, likely: str, detail: str = "") -> Finding:
    return Finding(code, message, places=(at_case(case),), likely=likely, detail=detail)


def _doubled(
    case: CaseRecord, wanted: Counter[str], effects: Sequence[Effect]
) -> Iterator[Finding]:
    done = Counter(effect.key for effect in effects if effect.undoes is None)
    for key, count in done.items():
        if count > max(wanted[key], 1):
            yield _finding(
                "recovery/doubled-effect",
                case,
                f"{key} happened {count} times",
                "an idempotency key that is missing, or holds the attempt number or a fresh UUID",
            )
    for undone, count in Counter(effect.undoes for effect in effects if effect.undoes).items():
        if not done[undone]:
            yield _finding(
                "recovery/compensation-spurious",
                case,
                f"{undone} was undone, though it never happened",
                "a compensation that does not first look for the effect",
            )
        elif count > done[undone]:
            yield _finding(
                "recovery/compensation-repeated",
                case,
                f"{undone} was undone {count} times",
                "a compensation that is not idempotent, or is reached by two paths",
            )


def _silent_changes(
    case: CaseRecord, wanted: Counter[str], effects: Sequence[Effect]
) -> Iterator[Finding]:
    got = Counter(effect.key for effect in effects)
    undone = [e.undoes for e in effects if e.undoes and e.key not in wanted]
    for key in [*(wanted - got), *undone]:
        fate = "was undone" if key in undone else "never happened"
        yield _finding(
            "recovery/missing-effect",
            case,
            f"the case reports its usual outcome, but {key} {fate}",
            "a swallowed error, or work that is marked as done before it is",
        )
    for effect in effects:
        if effect.key not in wanted and not effect.undoes:
            yield _finding(
                "recovery/unexpected-effect",
                case,
                f"{effect.key} happened, which a clean run does not do",
                "a retry under a new key; or an Effect.key that holds a time or a random id",
            )


def _uncompensated(case: CaseRecord, effects: Sequence[Effect]) -> Iterator[Finding]:
    undone = {effect.undoes for effect in effects}
    for key in dict.fromkeys(e.key for e in effects if e.reversible and e.key not in undone):
        yield _finding(
            "recovery/compensation-missed",
            case,
            f"the case did not succeed, and {key} was never undone",
            "register the compensation before its step, and run it on cancellation too",
            ending(case),
        )


def _repeated_steps(
    usual: CaseRecord, clean: Trace, case: CaseRecord, trace: Trace
) -> Iterator[Finding]:
    before, now = _completions(usual, clean), _completions(case, trace)
    for name in sorted({step[0] for step, count in now.items() if count > max(before[step], 1)}):
        yield _finding(
            "recovery/step-repeated",
            case,
            f"{name} ran again after its completion was in the history",
            "a retry of the workflow, or of a block of steps, rather than of the one that failed",
        )


def _completions(case: CaseRecord, trace: Trace) -> Counter[tuple[str, str]]:
    """Completed steps by name, input and result, so that polling for a new answer is no repeat."""
    completions: Counter[tuple[str, str]] = Counter()
    for run in trace.runs_of(case):
        by_id = {event.id: event for event in run.events}
        for event in run.events:
            if event.kind == "ActivityTaskCompleted" and event.begun_by in by_id:
                values = (*by_id[event.begun_by].values, *event.values)
                data = [value.data for value in values if value.role in ("input", "result")]
                completions[event.name, json.dumps(data, sort_keys=True)] += 1
    return completions
