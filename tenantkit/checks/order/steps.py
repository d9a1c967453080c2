"""A case ends alike, and has the same effects, in whatever order its parallel steps end."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tenantkit.checks.comparison import check_unchanged
from tenantkit.checks.order.alike import is_as_usual, scalars, unordered, without_order
from tenantkit.checks.order.parallel import Scheduled, scheduled_steps
from tenantkit.checks.steps import at_case, severity_of_ending
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict

Uses = Collection[tuple[str, int]]
"""Steps by name and number."""

_FIX = "take each result from its own step's handle, and await them all before going on"
_IN_ACTIVITIES = (
    "activities that read what another writes, or draw a serial number; if one needs the "
    "other's work, await that one first"
)


def check_finished(trace: Trace) -> Verdict:
    """The case ended, in whatever way."""
    case = trace.cases[0]
    finding = Finding(
        "recovery/never-finished",
        "the case never ends when its parallel steps end in this order",
        severity=severity_of_ending(case),
        places=(at_case(case),),
        likely="a wait for something that has already happened, or a result that is dropped "
        "when two arrive in one workflow task",
        tenant=case.tenant,
    )
    return Verdict("recovery", (finding,) if case.status == "running" else (), {"runs": 1})


def is_race(one: Trace, other: Trace, uses: Uses) -> bool:
    """Whether the workflow means to take the first result, going by two opposite orders.

    One that goes on without a step in only one of them has merely forgotten to await it.
    """
    both = [_steps(one, uses), _steps(other, uses)]
    if any(step.is_cancelled for steps in both for step in steps):
        return True
    if all(any(step.ended is None for step in steps) for steps in both):
        return True
    # It may also await the losers, and yet keep only what the winner gave.
    outcomes = [{*_leaves(trace.cases[0].outcome)} for trace in (one, other)]
    own = (outcomes[0] - outcomes[1], outcomes[1] - outcomes[0])
    return all(new and new <= _of_winner(steps) for new, steps in zip(own, both, strict=True))


def check_same(references: Sequence[Trace], trace: Trace, policy: Policy, when: str) -> Verdict:
    """Any difference from the scenarios in which the steps ended in the order of their starts."""
    return check_unchanged(
        references,
        trace,
        policy,
        tenant=trace.cases[0].tenant,
        code="recovery/outcome-changed",
        when=when,
        likely=_FIX,
    )


def check_order(references: Sequence[Trace], trace: Trace, policy: Policy, when: str) -> Verdict:
    """A difference is a violation if the workflow made it, and it is more than a list's order."""
    verdict = check_same(references, trace, policy, when)
    if verdict.status != "violated":
        return verdict
    same = check_same([*map(without_order, references)], without_order(trace), policy, when)
    if same.status != "violated":
        likely = "a list that is filled as steps end; if its order means nothing, sort it"
    elif _is_of_the_activities(references, trace, policy):
        likely = _IN_ACTIVITIES
    else:
        return verdict
    findings = (replace(f, severity="warning", likely=likely) for f in verdict.findings)
    return replace(verdict, findings=tuple(findings))


def _is_of_the_activities(references: Sequence[Trace], trace: Trace, policy: Policy) -> bool:
    """Whether a step gave another result for the same input, or nothing else differs at all."""
    now = _results(trace)
    usual = [_results(one) for one in references]
    steady = (key for key in now if all(key in one and one[key] == usual[0][key] for one in usual))
    if any(now[key] != usual[0][key] for key in steady):
        return True

    def decided(one: Trace) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        for step in scheduled_steps(one.runs_of(one.cases[0])):
            inputs.setdefault(step.name, []).append(json.dumps(_data(step, "input"), default=repr))
        return {"inputs": unordered(inputs), "outcome": unordered(one.cases[0].outcome)}

    return is_as_usual(decided, references, trace, policy)


def _results(trace: Trace) -> dict[str, Any]:
    results: dict[str, list[Any]] = {}
    for step in scheduled_steps(trace.runs_of(trace.cases[0])):
        if step.has_completed:
            key = json.dumps([step.name, _data(step, "input")], default=repr)
            results.setdefault(key, []).append(_data(step, "result"))
    return dict(unordered(results))


def _steps(trace: Trace, uses: Uses) -> list[Scheduled]:
    steps = scheduled_steps(trace.runs_of(trace.cases[0]))
    return [step for step in steps if (step.name, step.nth) in uses]


def _data(step: Scheduled, role: str) -> list[Any]:
    values = (*step.began.values, *(step.ended.values if step.ended else ()))
    return [value.data for value in values if value.role == role]


def _of_winner(steps: Sequence[Scheduled]) -> set[str]:
    ended = [(step.ended.id, step) for step in steps if step.ended]
    first = [step for _, step in sorted(ended, key=lambda pair: pair[0])[:1]]
    return {*_leaves([[s.name, _data(s, "input"), _data(s, "result")] for s in first])}


def _leaves(data: Any) -> Iterator[str]:
    return map(repr, scalars(data))
