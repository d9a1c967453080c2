"""The concurrency and fairness checks on hand-built traces."""

from datetime import UTC, datetime, timedelta

import pytest

from tenantkit import Call, Policy, Tenant, Trace
from tenantkit.checks import check_concurrency, check_fairness_keys
from tenantkit.checks.concurrency.check import check_refill
from tenantkit.model.history import Event, Run
from tenantkit.model.trace import CaseRecord, Message

NOW = datetime(2031, 3, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
POLICY = Policy(
    tenants=[Tenant(name, namespace=name, max_concurrent=1) for name in "ab"], capped_step="work"
)


def trace_of(*cases, messages=(), **facts):
    """Each case is its namespace, its workflow id, and the minute at which it gets in, or None."""
    ids = [
        {"namespace": namespace, "workflow_id": name, "run_id": f"{namespace}/{name}"}
        for namespace, name, _ in cases
    ]
    return Trace(
        runs=tuple(Run(workflow_type="Job", **own) for own in ids),
        cases=tuple(
            CaseRecord(tenant="a", key=own["run_id"], started=NOW, start_order=1, **own, **facts)
            for own in ids
        ),
        calls=tuple(
            Call(name="work", started=NOW + minute * MINUTE, start_order=10 + 10 * minute, **own)
            for own, (_, _, minute) in zip(ids, cases, strict=True)
            if minute is not None
        ),
        messages=messages,
    )


@pytest.mark.parametrize(("namespace", "status"), [("a", "held"), ("b", "violated")])
def test_a_cancellation_frees_a_permit_only_in_its_own_namespace(namespace, status):
    cancel = Message(kind="cancel", namespace=namespace, workflow_id="one", time=NOW, order=15)

    trace = trace_of(("a", "one", 0), ("a", "two", 1), messages=(cancel,))

    assert check_concurrency(trace, POLICY).status == status


def test_a_turn_does_not_wait_for_its_namesake_in_another_namespace():
    trace = trace_of(("a", "chat", 0), ("b", "chat", None), is_turn=True)

    verdict = check_refill(trace, POLICY, tenants=["a"], after=0)

    assert [finding.code for finding in verdict.findings] == ["concurrency/permit-leak"]


@pytest.mark.parametrize(("minutes", "status"), [(4, "held"), (6, "violated")])
def test_a_case_counts_against_the_cap_only_until_its_timeout(minutes, status):
    trace = trace_of(("a", "one", 0), ("a", "two", 5))

    assert check_concurrency(trace, POLICY, timeout=minutes * MINUTE).status == status


def keyed(*namespaces):
    def run(tenant, namespace):
        step = Event(id=5, time=NOW, kind="ActivityTaskScheduled", task_queue="q")
        start = Event(id=1, time=NOW, kind="WorkflowExecutionStarted", fairness_key=tenant)
        names = {"workflow_id": "one", "run_id": tenant, "workflow_type": "Job"}
        return Run(tenant=tenant, namespace=namespace, events=(start, step), **names)

    return Trace(runs=tuple(map(run, "ab", namespaces)))


@pytest.mark.parametrize(
    ("namespaces", "status"),
    [((), "inconclusive"), (("a", "b"), "inconclusive"), (("one", "one"), "held")],
)
def test_fairness_keys_hold_only_on_a_queue_that_is_shared(namespaces, status):
    assert check_fairness_keys(keyed(*namespaces), POLICY).status == status


def test_an_exceeded_cap_points_at_the_cases_that_were_in_at_once():
    trace = trace_of(("a", "kept-out", None), ("a", "one", 0), ("a", "two", 1))

    (finding,) = check_concurrency(trace, POLICY).findings

    assert [place.workflow_id for place in finding.places] == ["one", "two"]
