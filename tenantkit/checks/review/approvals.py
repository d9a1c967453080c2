"""Gated steps do exactly what was approved, and never run without an approval."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenantkit.checks.review.part import Reviews
from tenantkit.checks.steps import at_call, uses_of
from tenantkit.model.answers import SHAPE_ERRORS
from tenantkit.model.errors import UsageError
from tenantkit.model.policy import Step
from tenantkit.model.trace import Call, CaseRecord, Trace
from tenantkit.model.verdict import Finding, Verdict

Content = Callable[[Call], Any]


def check_content(trace: Trace, rules: Reviews, content: Content) -> Verdict:
    """Check that each gated step's content matches a request approved before it ran."""
    findings, compared = [], 0
    for case in trace.cases:
        requests = {call.start_order: call for call in trace.calls_of(case)}
        for act in _gated(trace, rules, case):
            seen = [requests[order] for order in _approved(trace, case, act) if order in requests]
            approved = [_read(content, request) for request in seen]
            if (done := _read(content, act)) is None or not approved:
                continue
            compared += 1
            if done not in approved:
                findings.append(
                    Finding(
                        "review/content-changed",
                        f"{act.name} ran with {done!r}, but {approved[-1]!r} was approved",
                        places=(at_call("approved", seen[-1]), at_call("found", act)),
                        likely="an approval that does not name the version it is for, or an "
                        "amendment accepted after the approval; decide() must answer "
                        "decision.request",
                        step=act.name,
                        tenant=case.tenant,
                    )
                )
    return Verdict("review", tuple(findings), {"contents compared": compared})


def check_gate(trace: Trace, rules: Reviews) -> Verdict:
    """Check that no gated step ran unapproved. Every case in the trace must need a review."""
    findings = [
        Finding(
            "review/gate-skipped",
            f"{act.name} ran for {case.tenant} without an approval",
            places=(at_call("found", act),),
            likely="a branch for large or empty requests that skips the review",
            step=act.name,
            tenant=case.tenant,
        )
        for case in trace.cases
        for act in _gated(trace, rules, case)
        if not _approved(trace, case, act)
    ]
    return Verdict("review", tuple(findings[:1]))


def repeats(
    step: Step, case: CaseRecord, calls: Sequence[Call], clean: Trace | None, *, provoked: bool
) -> list[Call]:
    """The uses of a gated step that show it to have acted twice, and not once for each item.

    A case is `provoked` if a second decision or an escalation could have made it act again.
    """
    uses = _kept_uses(calls, step)
    if not provoked:
        return _most_alike(uses, exactly=True)
    usual = {
        (one.tenant, one.key): _kept_uses(clean.calls_of(one), step)
        for one in (clean.cases if clean else ())
        if clean
    }
    # Only the same tenant's case of the same key is sure to have as many items.
    if len(uses) > len(usual.get((case.tenant, case.key)) or uses):
        return uses
    return _most_alike(uses, exactly=any(_most_alike(own) for own in usual.values()))


def _kept_uses(calls: Sequence[Call], step: Step) -> list[Call]:
    """The last attempt of each use, unless it failed, since a workflow may then try again."""
    last = {call.use: call for call in calls}
    uses = (last[first.use] for first in uses_of(calls, step))
    return [use for use in uses if use.status not in ("failed", "timed-out")]


def _most_alike(uses: Sequence[Call], *, exactly: bool = False) -> list[Call]:
    """Those with one input; if `exactly`, also with one result, and in one workflow."""
    roles = ("input", "result") if exactly else ("input",)
    alike: dict[str, list[Call]] = defaultdict(list)
    for use in uses:
        data = [value.data for value in use.values if value.role in roles]
        facts = [use.name, use.workflow_id if exactly else "", data]
        alike[json.dumps(facts, sort_keys=True, default=str)].append(use)
    return max((own for own in alike.values() if len(own) > 1), key=len, default=[])


def _gated(trace: Trace, rules: Reviews, case: CaseRecord) -> Iterator[Call]:
    calls = [] if "mingled" in case.labels else trace.calls_of(case)
    return (use for step in rules.gated for use in uses_of(calls, step))


def _approved(trace: Trace, case: CaseRecord, act: Call) -> list[int | None]:
    """The requests with an earlier approval that the platform did not reject."""
    earlier = (d for d in trace.decisions if d.concerns(case) and d.order < act.start_order)
    return [decision.request for decision in earlier if decision.approve and not decision.error]


def _read(content: Content, call: Call) -> Any:
    try:
        return content(call)
    except SHAPE_ERRORS as error:
        raise UsageError(
            f"`reviews.content` raised {type(error).__name__}: {error}, for a call of {call.name}"
        ) from error
