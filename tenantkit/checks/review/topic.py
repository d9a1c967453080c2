"""How human reviews fit into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.checks.declared import Declaration, declared_step
from tenantkit.checks.review.check import check_reviews, ended_plainly
from tenantkit.checks.review.part import Reviews
from tenantkit.checks.shapes import is_list, length_problems
from tenantkit.checks.topic import Part, Topic
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace


def _problems(reviews: Reviews) -> Iterator[str]:
    if not is_list(reviews.gated) or not reviews.gated or not is_list(reviews.refused):
        yield "`reviews.gated` must list at least one activity, and `refused` must be a list"
    if (reviews.deadline is None) != (reviews.escalation is None):
        yield "`reviews` needs both `deadline` and `escalation`, or neither"
    yield from length_problems("reviews.deadline", reviews.deadline)
    yield from length_problems("reviews.expiry", reviews.expiry)


def _declarations(policy: Policy) -> Iterator[Declaration]:
    if reviews := policy.part(Reviews):
        yield declared_step("`reviews.opened`", reviews.opened)
        yield from (declared_step("`reviews.gated`", s, disproof=_approval) for s in reviews.gated)
        yield from (declared_step("`reviews.refused`", step) for step in reviews.refused)
        if reviews.escalation:
            yield declared_step("`reviews.escalation`", reviews.escalation)


def _approval(trace: Trace) -> str | None:
    """An undisturbed case that completed on its own tenant's approval has passed the gate."""
    for case in () if trace.faults else trace.cases:
        own = [(d.tenant, d.approve, d.error) for d in trace.decisions if d.concerns(case)]
        if ended_plainly(case) and own == [(case.tenant, True, None)]:
            return "A case was approved and completed."
    return None


REVIEW = Topic(
    "review",
    check=check_reviews,
    part=Part(
        "reviews", Reviews, steps=["opened", "gated", "refused", "escalation"], problems=_problems
    ),
    declarations=_declarations,
)
