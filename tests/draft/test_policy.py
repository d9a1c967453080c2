"""What a policy was drafted from holds under it, and it quotes no payload."""

import sys
import tomllib
from datetime import UTC, datetime

import pytest

from tenantkit import Trace
from tenantkit.checks.isolation.check import check_isolation
from tenantkit.config.policy_file import read_policy
from tenantkit.draft.policy import draft_policy
from tenantkit.model.history import Event, Run, Value

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TENANT = "input:0.tenant_id"


def exported(start, *steps, kind="Order", queue="orders"):
    sent = [("WorkflowExecutionStarted", start), *(("ActivityTaskScheduled", one) for one in steps)]
    events = tuple(
        Event(id=number, time=NOW, kind=event, name="pack", values=(Value("input", "0", data),))
        for number, (event, data) in enumerate(sent, 1)
    )
    run = Run(workflow_id="w", run_id="r", workflow_type=kind, task_queue=queue, events=events)
    return Trace(runs=(run,))


def of(tenant, **more):
    return {"tenant_id": tenant, **more}


@pytest.mark.parametrize(
    ("traces", "table", "cautions"),
    [
        ([exported(of("a"), of("a")), exported(of("b"))], {"tenant": [TENANT]}, []),
        (
            [exported(of("a"), {"order": of("a")})],
            {"tenant": [TENANT, "input:0.order.tenant_id"]},
            [],
        ),
        (
            [exported(of("a")), exported({}, kind="Sweep")],
            {"tenant": [TENANT], "shared": ["Sweep"]},
            ["Sweep is in `shared` because it fails with isolation/unknown-tenant"],
        ),
        (
            [exported(of("a")), exported(of("a"), of("b"), kind="Transfer")],
            {"tenant": [TENANT], "shared": ["Transfer"]},
            ["Transfer is in `shared` because it fails with isolation/foreign-identity"],
        ),
        (
            [exported(of("7", tenant_slug="acme"))],
            {"tenant": [TENANT]},
            ["input:0.tenant_slug is not in `tenant` because it causes isolation/foreign-identity"],
        ),
    ],
    ids=["plain", "two places", "no tenant", "two tenants", "two kinds of id"],
)
def test_the_histories_hold_and_what_gave_way_is_said(tmp_path, traces, table, cautions):
    draft = draft_policy(traces)
    (tmp_path / "tenants.toml").write_text(draft.text)
    policy = read_policy(tmp_path / "tenants.toml")

    assert tomllib.loads(draft.text) == table
    assert [caution.partition(". ")[0] for caution in draft.cautions] == cautions
    assert {check_isolation(trace, policy).status for trace in traces} == {"held"}
    assert check_isolation(exported(of("new"), of("other")), policy).status == "violated"


def test_a_draft_with_no_locator_still_opens_and_says_that_it_checks_nothing(tmp_path):
    draft = draft_policy([exported({"storage": {"account_key": "hunter2"}})])
    (tmp_path / "tenants.toml").write_text(draft.text)

    assert read_policy(tmp_path / "tenants.toml").tenant_of == (TENANT,)
    assert "nothing is checked" in draft.cautions[0]


@pytest.mark.parametrize(
    ("start", "queue", "glob"),
    [
        (of("roe@example.test"), "orders-eu", "orders-eu"),
        (of("roe"), "orders-ROE", "orders-*"),
        (of("a", user="roebuck"), "forroebuck-eu", "for*-eu"),
        (of("a"), "jobs-3f2b8c1e-9d4a-4e6f-8a7b-0c1d2e3f4a5b", "jobs-*"),
        (of("a", users={"roe@example.test": of("a")}), "orders", "orders"),
        (of("a", users={"roe": of("a"), "doe": of("a")}), "orders", "orders"),
        (of("roe", plans={"roe": of("roe")}), "orders", "orders"),
    ],
)
def test_no_value_gets_in_as_a_tenant_a_key_or_a_queue(start, queue, glob):
    text = draft_policy([exported(start, queue=queue)]).text

    assert "roe" not in text.lower()
    assert f'# REGION = ["{glob}"]' in text


def test_tenants_are_listed_on_request():
    traces = [exported(of("acme"), queue="orders-acme"), exported(of('a "b"\n'))]

    text = draft_policy(traces, list_tenants=True).text

    assert tomllib.loads(text)["tenants"] == {"acme": {}, 'a "b"\n': {}}
    assert '["orders-acme"]' in text


TESTS = """
import uuid
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

@activity.defn
async def note(data: dict) -> None: ...

def flow(name):
    async def run(self, data: dict) -> None:
        sent = {"tenant_id": data["for"]} if "for" in data else data
        await workflow.execute_local_activity(note, sent, start_to_close_timeout=timedelta(1))
    run.__qualname__ = f"{name}.run"
    return workflow.defn(type(name, (), {"run": workflow.run(run)}))

def new(**more):
    return {"tenant_id": str(uuid.uuid4()), **more}

@pytest.mark.parametrize("runs", [
    lambda: [("Order", "a", new()), ("Order", "b", new())],
    lambda: [("Order", "a", new()), ("Tidy", "b", {})],
    lambda: [("Report", "same", new()), ("Report", "same", new())],
    lambda: [("Gift", "a", new(**{"for": str(uuid.uuid4())}))],
    lambda: [("Ping", "a", {})],
])
async def test_runs(runs):
    queue, flows = str(uuid.uuid4()), list(map(flow, ["Order", "Tidy", "Report", "Gift", "Ping"]))
    async with await WorkflowEnvironment.start_time_skipping() as env:
        parts = {"workflows": flows, "workflow_runner": UnsandboxedWorkflowRunner()}
        async with Worker(env.client, task_queue=queue, activities=[note], **parts):
            for kind, id, data in runs():
                await env.client.execute_workflow(kind, data, id=id, task_queue=queue)
"""


@pytest.mark.slow
def test_tests_that_make_up_their_ids_pass_under_their_draft(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    project = '[tool.pytest.ini_options]\nasyncio_mode = "auto"\n'
    pytester.makepyfile(test_orders=TESTS)
    pytester.makepyprojecttoml(project)

    drafted = pytester.run(sys.executable, "-m", "tenantkit", "init", "--policy-from-tests")
    pytester.makepyprojecttoml(f'{project}[tool.tenantkit]\npolicy = "tenants.toml"')

    drafted.stderr.fnmatch_lines(["*Gift*foreign-identity*", "*Report*id-collision*", "*Tidy*"])
    assert tomllib.loads((pytester.path / "tenants.toml").read_text()) == {
        "tenant": [TENANT],
        "shared": ["Gift", "Report", "Tidy"],
    }
    pytester.runpytest_subprocess("--tenantkit-watch").assert_outcomes(passed=5)
