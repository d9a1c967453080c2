"""Warnings in pytest's summary, and the graph that a run saves."""

import json
import re

import pytest

from tenantkit import Finding
from tenantkit.model.store import to_plain
from tenantkit.plugin.warnings import format_warnings

FLOW = """
import logging
import structlog
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

import tenantkit
from tenantkit import Finding, Verdict, rule


@workflow.defn(sandboxed=False)
class Echo:
    @workflow.run
    async def run(self, text: str) -> None: ...


def warns(code):
    return lambda *_: Verdict("own", (Finding(code, "mind this", severity="warning"),))


async def echo(tenant_harness, text="", **options):
    async with tenant_harness(workflows=[Echo], **options) as kit:
        await kit.execute_workflow(Echo, text)
        assert len(text) < 1000
"""

WARNING_TESTS = """
@pytest.mark.parametrize("again", [1, 2])
async def test_passes(tenant_harness, again):
    await echo(tenant_harness, checks=[warns("own/passing")])


async def test_fails(tenant_harness):
    await echo(tenant_harness, "x" * 600_000)


@pytest.mark.tenantkit_allow("own/allowed")
async def test_allows(tenant_harness):
    await echo(tenant_harness, checks=[warns("own/allowed")])


@pytest.fixture
async def kit(tenant_harness):
    async with tenant_harness(workflows=[Echo], checks=[warns("own/teardown")]) as kit:
        yield kit


async def test_in_a_fixture(kit):
    await kit.execute_workflow(Echo, "")


async def test_watched():
    async with await WorkflowEnvironment.start_time_skipping() as env:
        run = await env.client.start_workflow(Echo.run, "", id="w", task_queue="q")
        await run.signal("unheard")
        async with Worker(env.client, task_queue="q", workflows=[Echo]):
            await run.result()


@activity.defn
async def pack(tenant: str) -> None: ...


@workflow.defn(sandboxed=False)
class Ship:
    @workflow.run
    async def run(self, tenant: str) -> None:
        await workflow.execute_activity(pack, tenant, start_to_close_timeout=timedelta(hours=1))


class Platform(tenantkit.Adapter):
    tenants = [tenantkit.Tenant("a"), tenantkit.Tenant("b")]
    tenant_of = ["input:0"]

    def workers(self, client):
        return Worker(client, task_queue="q", workflows=[Ship], activities=[pack])

    async def start(self, client, case):
        return await client.start_workflow(Ship.run, case.tenant.name, id=case.key, task_queue="q")


class TestOwn(tenantkit.Suite):
    adapter = Platform()

    @rule(sees=[])
    async def test_rule(self, lab):
        async with lab.scenario() as kit:
            await lab.run_case(kit, lab.tenants[0])
        lab.add(warns("own/rule")())
        logging.warning("token=" + "hunter" + "2")
        structlog.get_logger().info("login", token="hunter" + "2")
"""


@pytest.mark.parametrize("options", [[], pytest.param(["-n2"], marks=pytest.mark.slow)])
def test_each_warning_is_listed_once(pytester, options):
    pytester.makepyfile(test_it=FLOW + WARNING_TESTS)
    result = pytester.runpytest_subprocess(
        "-qrP", "--disable-warnings", "--asyncio-mode=auto", "--tenantkit-watch", *options
    )
    result.assert_outcomes(passed=6, failed=1)
    assert "hunter2" not in result.stdout.str()
    assert "lines are left out; --tenantkit-show-values" in result.stdout.str()
    summary = result.stdout.str().partition("tenantkit: warnings")[2]
    codes = re.findall(r"^([a-z]+/[a-z-]+)  ", summary, re.MULTILINE)
    assert sorted(codes) == [
        "limit/payload",
        "message/dropped-signal",
        "own/passing",
        "own/rule",
        "own/teardown",
    ]
    assert "test_it.py::test_passes[1] and 1 more" in summary


def test_tenants_and_figures_are_one_cause_and_another_subject_is_still_named():
    def warning(message, **scope):
        return json.dumps(to_plain(Finding("a/b", message, severity="warning", **scope)))

    blocks = format_warnings(
        [
            ("one", warning("acme sent 1,200 bytes", tenant="acme")),
            ("two", warning("globex sent 90 bytes", tenant="globex")),
            ("three", warning("POST /a was repeated", step="pay")),
            ("three", warning("POST /b was repeated", step="pay")),
        ]
    )
    assert list(blocks) == [
        "a/b  acme sent 1,200 bytes\n  in       one and 1 more",
        "a/b  POST /a was repeated\n  also     POST /b was repeated\n  in       three",
    ]


PASSES = FLOW + "\nasync def test_a(tenant_harness):\n    await echo(tenant_harness)\n"
PARTIAL_RUNS = {
    "failed": {"test_a": PASSES, "test_b": "def test_b(): assert False"},
    "interrupted": {"test_a": PASSES, "test_b": "def test_b(): raise KeyboardInterrupt"},
    "exited": {"test_a": PASSES, "test_b": "import pytest\ndef test_b(): pytest.exit('', 0)"},
    "partly collected": {"test_a": PASSES, "test_b": "import absent"},
    "no workflow": {"test_b": "def test_b(): ..."},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", PARTIAL_RUNS)
def test_a_partial_run_leaves_the_saved_graph_alone(pytester, kind):
    pytester.makepyfile(**PARTIAL_RUNS[kind])
    graph = pytester.makefile(".toml", graph="# reviewed")
    result = pytester.runpytest_subprocess(
        "--tenantkit-save-graph=graph.toml", "--continue-on-collection-errors"
    )
    assert graph.read_text() == "# reviewed"
    assert result.ret != 0
    result.stdout.fnmatch_lines(["graph: *graph.toml is not written, since *"])
