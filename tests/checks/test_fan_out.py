"""Telling a gated step that runs for each item from one that acts twice."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tenantkit import Call, Policy, Tenant, Trace
from tenantkit.checks import check_reviews
from tenantkit.checks.review.part import Reviews
from tenantkit.model.history import Run, Value
from tenantkit.model.trace import CaseRecord, DecisionRecord

NOW = datetime(2031, 3, 1, tzinfo=UTC)
POLICY = Policy(tenants=[Tenant("a")], parts=[Reviews(opened="ask", gated=["pay"])])
RUN = {"workflow_id": "w", "run_id": "r"}


def approval(order, **facts):
    return DecisionRecord(workflow_id="w", approve=True, tenant="a", time=NOW, order=order, **facts)


def paying(people, *decisions, key="may"):
    def call(name, order, *values):
        facts = {"step_id": str(order), "start_order": order, "status": "completed"}
        return Call(name=name, started=NOW, values=values, **facts, **RUN)

    payments = (call("pay", n, Value("input", "0", who)) for n, who in enumerate(people, 10))
    return Trace(
        runs=(Run(workflow_type="Batch", **RUN),),
        cases=(CaseRecord(tenant="a", key=key, started=NOW, status="completed", **RUN),),
        calls=(call("ask", 1), *payments),
        decisions=decisions,
    )


ONCE, TWICE = [approval(2)], [approval(2), approval(3)]


@pytest.mark.parametrize(
    ("trace", "found"),
    [
        (paying("xy", *ONCE), []),
        (paying("xy", *TWICE), []),
        (paying("xyz", *TWICE, key="june"), []),
        (paying("xyx", *ONCE), ["review/acted-twice"]),
        (paying("xyz", *TWICE), ["review/acted-twice"]),
        (paying("xyx", *TWICE, key="june"), ["review/acted-twice"]),
    ],
)
def test_each_item_is_acted_on_once(trace, found):
    verdict = check_reviews(trace, POLICY, clean=paying("xy", *ONCE))

    assert [finding.code for finding in verdict.findings] == found


def test_items_may_differ_only_in_the_child_that_handles_them():
    def in_children(trace):
        calls = (replace(call, workflow_id=f"child-{call.step_id}") for call in trace.calls)
        return replace(trace, calls=tuple(calls))

    clean = in_children(paying("xx", *ONCE))

    assert check_reviews(clean, POLICY).status == "held"
    assert check_reviews(in_children(paying("xx", *TWICE)), POLICY, clean=clean).status == "held"


def test_a_refusal_may_be_answered_before_the_decision_that_caused_it():
    refused = approval(3, answer_order=4, error="already decided")

    trace = paying("x", refused, approval(2, answer_order=20))

    assert check_reviews(trace, POLICY).status == "held"
