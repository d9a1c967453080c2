"""Checks on traces built by hand, for the findings that no planted bug shows."""

import dataclasses
from datetime import UTC, datetime

import pytest

from tenantkit import Destination, Effect, Policy, Tenant, Trace, Verdict, checks
from tenantkit.checks.budget.check import check_budget
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.checks.recovery.check import check_recovery
from tenantkit.checks.residency.check import check_residency
from tenantkit.model.history import Event, Run, Value
from tenantkit.model.outside import problems_of
from tenantkit.model.trace import CaseRecord, Message
from tenantkit.report.text import format_failures

NOW = datetime(2030, 1, 1, tzinfo=UTC)
POLICY = Policy(
    tenants=[
        Tenant("acme", region="eu", ids=[1]),
        Tenant("globex", region="us", ids=[2]),
        Tenant("drifter"),
    ],
    tenant_of=["input:0.tenant"],
    shared=["Pool"],
    regions={"eu": ["eu"], "us": ["us"]},
)


def event(number, kind, data=None, **fields):
    values = fields.pop("values", (Value("input", "0", data),))
    return Event(id=number, time=NOW, kind=kind, values=values, **fields)


def run(tenant, *later, workflow_type="Order", workflow_id="order"):
    start = event(1, "WorkflowExecutionStarted", {"tenant": tenant}, task_queue="eu")
    return Run(
        workflow_id=workflow_id,
        run_id="r",
        workflow_type=workflow_type,
        task_queue="eu",
        events=(start, *later),
    )


def step(data, queue="eu", **fields):
    return event(5, "ActivityTaskScheduled", data, name="charge", task_queue=queue, **fields)


def codes(verdict):
    return [finding.code for finding in verdict.findings]


@pytest.mark.parametrize(
    ("check", "runs", "code"),
    [
        (check_isolation, [run("acme", step({"tenant": 2}))], "isolation/foreign-identity"),
        (check_isolation, [run("acme", step({"tenant": "default"}))], "isolation/unknown-tenant"),
        (check_isolation, [run("nobody")], "isolation/unknown-tenant"),
        (check_isolation, [], "isolation/no-evidence"),
        (
            check_isolation,
            [run("acme", step(None, values=(Value("input", "0", unreadable="sealed"),)))],
            "isolation/unreadable-payload",
        ),
        (check_residency, [run("nobody")], "residency/unknown-tenant"),
        (check_residency, [run("drifter")], "residency/no-region"),
        (check_residency, [], "residency/no-evidence"),
        (
            check_residency,
            [run(None, step({"tenant": "globex"}), workflow_type="Pool")],
            "residency/activity",
        ),
        (check_budget, [run("acme")], "budget/no-evidence"),
    ],
)
def test_a_check_does_not_hold(check, runs, code):
    verdict = check(Trace(runs=tuple(runs)), POLICY)

    assert codes(verdict) == [code]
    assert verdict.status != "held"


def test_small_numbers_and_steps_without_a_tenant_are_no_identity():
    trace = Trace(runs=(run(1, step({"quantity": 2}), step(2), step(None)),))

    assert check_isolation(trace, POLICY).status == "held"


def test_a_shared_workflow_may_name_every_tenant():
    signals = [event(n, "WorkflowExecutionSignaled", {"tenant": n}, name="join") for n in (1, 2)]

    assert (
        check_isolation(Trace(runs=(run(None, *signals, workflow_type="Pool"),)), POLICY).status
        == "held"
    )


def test_a_shared_workflows_steps_are_judged():
    pool = run(None, step({"tenant": "nobody"}), workflow_type="Pool")

    assert codes(check_isolation(Trace(runs=(pool,)), POLICY)) == ["isolation/unknown-tenant"]


def test_a_shared_workflows_step_for_two_tenants_warns():
    values = (Value("input", "0", {"tenant": 1}), Value("header", "tenant", 2))
    pool = run(None, dataclasses.replace(step(None), values=values), workflow_type="Pool")
    policy = dataclasses.replace(POLICY, tenant_of=[*POLICY.tenant_of, "header:tenant"])

    verdict = check_isolation(Trace(runs=(pool,)), policy)

    assert (verdict.status, codes(verdict)) == ("held", ["isolation/mixed-identity"])


def test_a_workflow_id_cannot_drive_the_terminal():
    verdict = check_isolation(Trace(runs=(run("nobody", workflow_id="a\x1b[2J\nheld"),)), POLICY)

    assert "a\\x1b[2J\\nheld" in format_failures([verdict])


def case_trace(status="completed", outcome="paid", effects=("pay",), steps=1):
    case = CaseRecord(
        tenant="acme", key="k", run_id="r", started=NOW, status=status, outcome=outcome
    )
    done = [step(None)] + [event(6, "ActivityTaskCompleted", name="charge", begun_by=5)] * steps
    return Trace(
        runs=(run("acme", *done),), cases=(case,), effects=tuple(Effect(1, key) for key in effects)
    )


@pytest.mark.parametrize(
    ("after_the_fault", "expected"),
    [
        (case_trace(), []),
        (case_trace(status="failed", outcome="boom"), []),
        (case_trace(status="running", outcome=None), ["recovery/never-finished"]),
        (case_trace(outcome="declined"), ["recovery/outcome-changed"]),
        (case_trace(effects=("pay", "pay-2")), ["recovery/unexpected-effect"]),
        (case_trace(steps=2), []),
    ],
)
def test_recovery_is_judged_against_the_clean_run(after_the_fault, expected):
    assert codes(check_recovery(case_trace(), after_the_fault, POLICY, tenant="acme")) == expected


@pytest.mark.parametrize("policy", [Policy(), POLICY], ids=["no policy", "a policy"])
@pytest.mark.parametrize("name", [name for name in checks.__all__ if name.startswith("check_")])
def test_no_check_holds_on_an_empty_trace(name, policy):
    assert getattr(checks, name)(Trace(), policy).status == "inconclusive"


@pytest.mark.parametrize("check", [check_isolation, check_residency])
def test_a_tenant_that_two_scenarios_have_is_counted_once(check):
    verdict = check(Trace(runs=(run("acme"),)), POLICY)

    assert Verdict.merged("both", [verdict, verdict]).examined["tenants"] == 1


def test_only_a_built_in_checks_own_count_is_not_added_up():
    house = Verdict("house", examined={"tenants": 2})
    built_in = Verdict("isolation", examined={"tenants": 2}, recounted=("tenants",))

    assert Verdict.merged("house", [house, house]).examined == {"tenants": 4}
    assert Verdict.merged("suite", [house, built_in, house, built_in]).examined == {"tenants": 6}


@pytest.mark.parametrize(("namespace", "lost"), [("one", False), ("two", True)])
def test_a_start_names_the_tenant_only_of_the_run_in_its_namespace(namespace, lost):
    bare = dataclasses.replace(run(None), tenant="acme", namespace="one")
    case = CaseRecord(tenant="acme", key="k", run_id="r", started=NOW)
    values = (Value("input", "0", {"tenant": "acme"}),)
    start = Message(kind="start", namespace=namespace, workflow_id="order", time=NOW, values=values)

    verdict = check_isolation(Trace(runs=(bare,), cases=(case,), messages=(start,)), POLICY)

    assert ("isolation/identity-lost" in codes(verdict)) is lost


def test_one_queue_name_is_judged_in_each_namespace():
    policy = dataclasses.replace(POLICY, region_of=lambda namespace, queue: namespace)
    runs = (dataclasses.replace(run("acme"), run_id="", namespace=name) for name in ("eu", "us"))

    assert codes(check_residency(Trace(runs=tuple(runs)), policy)) == ["residency/workflow"]


@pytest.mark.parametrize(("namespace", "notes"), [("one", 0), ("two", 1)])
def test_a_namesake_in_another_namespace_is_not_the_child(namespace, notes):
    parent = run("acme", event(7, "ChildWorkflowExecutionStarted", workflow_id="part"))
    child = dataclasses.replace(run("acme", workflow_id="part"), run_id="c", namespace=namespace)
    trace = Trace(runs=(dataclasses.replace(parent, namespace="one"), child))

    assert sum("not examined here" in n for n in check_residency(trace, POLICY).notes) == notes


@pytest.mark.parametrize(("queues", "reports"), [(["us", "us"], 1), (["us", "us-2"], 2)])
def test_steps_on_one_wrong_queue_are_one_report(queues, reports):
    policy = dataclasses.replace(POLICY, regions={"eu": ["eu"], "us": ["us*"]})
    steps = (
        event(5 + n, "ActivityTaskScheduled", name=f"step_{n}", task_queue=queue)
        for n, queue in enumerate(queues)
    )

    text = format_failures([check_residency(Trace(runs=(run("acme", *steps),)), policy)])

    assert text.count("residency/activity ") == reports
    assert "step_0" in text
    assert "step_1" in text


@pytest.mark.parametrize(
    ("queue", "tenants", "expected"),
    [
        ("eu", ["acme"], set()),
        ("us", ["acme"], {"residency/data-out-of-region"}),
        ("unlisted", ["acme"], {"residency/unknown-queue"}),
        ("unlisted", ["acme", "globex"], {"residency/data-out-of-region"}),
    ],
)
def test_a_shared_workflow_is_out_of_region_only_where_that_is_proven(queue, tenants, expected):
    canaries = {"acme": "qzkwvrmxhtpb", "globex": "fjdncyslgeua"}
    signal = event(5, "WorkflowExecutionSignaled", [canaries[name] for name in tenants])
    pool = dataclasses.replace(
        run(None, signal, workflow_type="Pool"), run_id="p", task_queue=queue
    )

    verdict = check_residency(Trace(runs=(run("acme"), pool), canaries=canaries), POLICY)

    assert set(codes(verdict)) == expected


def test_a_mistake_in_a_destination_does_not_print_its_credential():
    hook = Destination("https://hooks.example/T0/B0/swordfish9Xq2Lm7Rt5Vb8Nc3", tenant="acmee")

    (problem,) = problems_of([hook], ["eu"], ["acme"])

    assert "unknown tenant" in problem
    assert "swordfish" not in problem
