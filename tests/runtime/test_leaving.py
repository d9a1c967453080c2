"""Leaving the harness's block neither hangs nor passes on nothing."""

import asyncio
import threading

import pytest
from temporalio import workflow

from tenantkit import Inconclusive, Stuck, UsageError
from tests.platforms.shipping.adapter import Shipping


async def test_a_replay_of_nothing_is_no_pass(tenant_harness):
    with pytest.raises(Inconclusive, match="replay/nothing-to-replay"):
        async with tenant_harness(Shipping(), checks=["replay"]):
            pass


async def test_a_replay_of_runs_with_no_worker_here_is_no_pass(tenant_harness):
    class Elsewhere(Shipping):
        external_queues = ["depot-*"]

        def workers(self, client):
            return []

    with pytest.raises(Inconclusive, match=r"(?s)replay/nothing-to-replay.*external_queues"):
        async with tenant_harness(Elsewhere(), checks=["replay"]) as kit:
            await kit.start("north")


async def test_a_clean_up_that_never_ends_has_a_deadline(tenant_harness):
    class Lingering(Shipping):
        async def world(self, folder):
            with super().world(folder):
                yield
                await asyncio.Event().wait()

    with pytest.raises(Stuck, match="the clean-up in world"):
        async with tenant_harness(Lingering(), timeout=5):
            pass


async def test_a_check_that_never_ends_has_a_deadline(tenant_harness):
    def waits(trace, policy):
        threading.Event().wait()

    with pytest.raises(Stuck, match=r"(?s)hang/blocked-loop.*the check waits"):
        async with tenant_harness(Shipping(), checks=[waits], timeout=5):
            pass


async def test_a_check_that_gives_no_verdict_is_no_pass(tenant_harness):
    def forgets_to_return(trace, policy):
        pass

    with pytest.raises(UsageError, match="forgets_to_return must return a"):
        async with tenant_harness(Shipping(), checks=[forgets_to_return]):
            pass


async def test_an_async_check_is_refused(tenant_harness):
    async def never_awaited(trace, policy):
        pass

    with pytest.raises(UsageError, match="never_awaited must be a plain function"):
        tenant_harness(Shipping(), checks=[never_awaited])


@workflow.defn(sandboxed=False)
class CleansUp:
    cleaned_within = []

    @workflow.run
    async def run(self) -> None:
        try:
            await workflow.wait_condition(lambda: False)
        finally:
            self.cleaned_within.append(workflow.info().workflow_id)


async def test_an_open_workflow_is_not_left_to_clean_up_inside_another(tenant_harness):
    async with tenant_harness(workflows=[CleansUp], checks=[]) as kit:
        run = await kit.start_workflow(CleansUp)
        await kit.settle()
        assert CleansUp.cleaned_within == []

    assert CleansUp.cleaned_within == [run.workflow_id]
