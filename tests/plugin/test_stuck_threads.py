"""Code that blocks its thread for good fails its test, and holds up nothing else."""

import sys

import pytest

TESTS = """
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow


@activity.defn
def fetch() -> None:
    threading.Event().wait()


@workflow.defn(sandboxed=False)
class Order:
    @workflow.run
    async def run(self, blocks: bool) -> None:
        if blocks:
            threading.Event().wait()
        await workflow.execute_activity(fetch, start_to_close_timeout=timedelta(hours=1))


async def test_activity(tenant_harness):
    async with tenant_harness(workflows=[Order], activities=[fetch]) as kit:
        await kit.execute_workflow(Order, False)


async def test_own_pool(tenant_harness):
    with ThreadPoolExecutor(100) as pool:
        options = {"activities": [fetch], "worker_options": {"activity_executor": pool}}
        async with tenant_harness(workflows=[Order], **options) as kit:
            await kit.execute_workflow(Order, False)


async def test_workflow(tenant_harness):
    async with tenant_harness(workflows=[Order], activities=[fetch]) as kit:
        await kit.execute_workflow(Order, True)


def test_next():
    pass
"""


EXAMINING = """
import os, tenantkit
from concurrent.futures import ThreadPoolExecutor
from temporalio.worker import Worker
from test_orders import Order, fetch

class Platform(tenantkit.Adapter):
    tenants = [tenantkit.Tenant("north"), tenantkit.Tenant("south")]

    def world(self, folder):
        with ThreadPoolExecutor(100) as self.pool:
            yield

    def workers(self, client):
        parts = {"workflows": [Order], "activities": [fetch], "activity_executor": self.pool}
        return Worker(client, task_queue="q", **parts)

    async def start(self, client, case):
        return await client.start_workflow(Order.run, False, id=case.key, task_queue="q")

suite = tenantkit.IsolationSuite()
suite.adapter = Platform()
verdicts, _ = suite.examine("test_no_leak_at_once", tenantkit.Settings(timeout=4))
print([finding.code for verdict in verdicts for finding in verdict.findings], flush=True)
os._exit(0)
"""


@pytest.mark.slow
def test_a_rule_that_is_run_outside_pytest_ends_too(pytester):
    pytester.makepyfile(test_orders=TESTS)

    result = pytester.run(sys.executable, "-c", EXAMINING, timeout=60)

    assert (result.ret, "'hang/" in result.stdout.str()) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["activity", "own_pool", "workflow"])
def test_the_next_test_runs_and_pytest_exits(pytester, where):
    pytester.makepyfile(test_orders=TESTS)

    options = "--tenantkit-timeout=4", "-k", f"test_{where} or test_next"
    result = pytester.runpytest_subprocess(*options, timeout=240)

    result.assert_outcomes(failed=1, passed=1)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*hang/*"])
