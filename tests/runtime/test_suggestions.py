"""Suggesting continue-as-new, as a fault."""

from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.worker import Worker

import tenantkit
from tenantkit import Fault


@workflow.defn(sandboxed=False)
class Pages:
    @workflow.run
    async def run(self, tenant: str, page: int) -> int:
        while page < 3:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=[tenant, page])
            await workflow.sleep(timedelta(minutes=1))
            page += 1
        return page


class Platform(tenantkit.Adapter):
    tenants = (tenantkit.Tenant("acme"),)
    tenant_of = ("input:0",)

    def workers(self, client):
        return Worker(client, task_queue="q", workflows=[Pages])

    async def start(self, client, case):
        args = [case.tenant.name, 0]
        return await client.start_workflow(Pages.run, args=args, id=case.key, task_queue="q")


@pytest.mark.parametrize(("nth", "runs"), [(1, 2), (3, 2), (None, 3)])
async def test_a_suggestion_is_followed_and_its_runs_replay(tenant_harness, nth, runs):
    async with tenant_harness(Platform(), workflow_cache=0, checks=["replay"]) as kit:
        kit.inject(Fault("suggest-continue", Pages, tenant="acme", nth=nth))
        assert await (await kit.start("acme")).result() == 3

    assert len(kit.trace.runs) == runs
    assert {fault.kind for fault in kit.trace.faults} == {"suggest-continue"}
