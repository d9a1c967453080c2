"""Workflows that call Nexus operations."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import nexusrpc
import nexusrpc.handler
import pytest
from temporalio import nexus, workflow
from temporalio.api.operatorservice.v1 import ListNexusEndpointsRequest
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import ApplicationError, NexusOperationError
from temporalio.worker import Worker

from tenantkit import Adapter, CheckFailed, Settings, Stuck, Tenant, UsageError
from tests.runtime import test_nexus as this_file
from tests.runtime.support import DAY, HOUR, line_of, only_finding, whole


@nexusrpc.service
class Pricing:
    quote: nexusrpc.Operation[str, int]
    appraise: nexusrpc.Operation[str, int]


@workflow.defn(sandboxed=False)
class Appraisal:
    @workflow.run
    async def run(self, item: str) -> int:
        await asyncio.sleep(DAY.total_seconds() if item == "painting" else 0.1)
        return 900


@nexusrpc.handler.service_handler(service=Pricing)
class PricingHandler:
    def __init__(self, failures=0):
        self.failures = failures

    @nexusrpc.handler.sync_operation
    async def quote(self, context: nexusrpc.handler.StartOperationContext, item: str) -> int:
        if self.failures:
            self.failures -= 1
            raise nexusrpc.HandlerError("no prices", type=nexusrpc.HandlerErrorType.INTERNAL)
        await asyncio.sleep(2 if item == "slow" else 0)  # Stands for real work.
        return 7

    @nexus.workflow_run_operation
    async def appraise(
        self, context: nexus.WorkflowRunOperationContext, item: str
    ) -> nexus.WorkflowHandle[int]:
        return await context.start_workflow(
            Appraisal.run, item, id=f"appraisal-{context.request_id}"
        )


@workflow.defn(sandboxed=False)
class Checkout:
    @workflow.run
    async def run(self, operation: str, item: str, deadline: float | None) -> int:
        pricing = workflow.create_nexus_client(service=Pricing, endpoint="pricing")
        return await pricing.execute_operation(  # calls the operation
            getattr(Pricing, operation),
            item,
            schedule_to_close_timeout=timedelta(seconds=deadline) if deadline else None,
        )


def served(handler=None, queue="tenantkit"):
    return {
        "workflows": [Checkout, Appraisal],
        "worker_options": {"nexus_service_handlers": [handler or PricingHandler()]},
        "nexus_endpoints": {"pricing": queue},
    }


@pytest.mark.parametrize("deadline", [None, 600])
async def test_a_running_operation_is_work(on_each_server, deadline):
    async with on_each_server(**served()) as kit:
        assert await kit.execute_workflow(Checkout, "quote", "slow", deadline) == 7


async def test_an_operation_that_a_workflow_answers(on_each_server):
    async with on_each_server(**served()) as kit:
        assert await kit.execute_workflow(Checkout, "appraise", "vase", 600) == 900


async def test_time_moves_for_the_workflow_behind_an_operation(tenant_harness):
    async with tenant_harness(**served()) as kit:
        began = kit.now

        assert await kit.execute_workflow(Checkout, "appraise", "painting", None) == 900
        assert whole(HOUR, kit.now - began) == 24


async def test_an_operations_deadline_still_fires(tenant_harness):
    async with tenant_harness(**served()) as kit:
        began = kit.now
        with pytest.raises(WorkflowFailureError) as caught:
            await kit.execute_workflow(Checkout, "appraise", "painting", 3600)

        assert whole(HOUR, kit.now - began) == 1
        await kit.advance(DAY)
    assert isinstance(caught.value.cause, NexusOperationError)


async def test_a_handler_that_fails_is_retried(on_each_server):
    async with on_each_server(**served(PricingHandler(failures=2))) as kit:
        assert await kit.execute_workflow(Checkout, "quote", "kettle", None) == 7


async def test_a_handler_that_always_fails_is_named(tenant_harness):
    async with tenant_harness(**served(PricingHandler(failures=-1)), max_attempts=3) as kit:
        with pytest.raises(Stuck) as caught:
            await kit.execute_workflow(Checkout, "quote", "kettle", None)

    assert "no prices" in only_finding(caught, "hang/endless-retry").detail


@pytest.mark.parametrize("step", [Pricing.quote, PricingHandler.quote, "quote"], ids=type)
async def test_an_operation_is_stubbed_without_a_handler_or_an_endpoint(on_each_server, step):
    async with on_each_server(workflows=[Checkout]) as kit:
        kit.stub(step).returns(3)

        assert await kit.execute_workflow(Checkout, "quote", "kettle", None) == 3
        assert [(call.args, call.stubbed) for call in kit.calls(step)] == [(("kettle",), True)]
    [history] = kit.histories
    assert "tenantkit-" not in str(
        [event.nexus_operation_scheduled_event_attributes for event in history.events]
    )
    assert [verdict.findings for verdict in kit.verdicts] == [()]


async def test_a_stub_takes_time_fails_and_survives_a_crash(tenant_harness):
    async with tenant_harness(workflows=[Checkout], workflow_cache=0) as kit:
        kit.stub(Pricing.quote).takes(DAY).returns(3).raises(ApplicationError("sold out"))
        began = kit.now

        assert await kit.execute_workflow(Checkout, "quote", "kettle", None) == 3
        assert whole(HOUR, kit.now - began) == 24
        await kit.crash()
        with pytest.raises(WorkflowFailureError) as caught:
            await kit.execute_workflow(Checkout, "quote", "kettle", None)

    assert "sold out" in str(caught.value.cause.cause)


async def test_a_stubs_result_must_fit_the_operations_type(tenant_harness):
    async with tenant_harness(workflows=[Checkout]) as kit:
        kit.stub(Pricing.quote).returns("three")
        with pytest.raises(CheckFailed) as caught:
            await kit.execute_workflow(Checkout, "quote", "kettle", None)

    only_finding(caught, "contract/result")


async def test_the_calls_of_a_real_operation_are_not_said_to_be_none(tenant_harness):
    async with tenant_harness(**served()) as kit:
        await kit.execute_workflow(Checkout, "quote", "kettle", None)

        with pytest.raises(UsageError, match="only a stubbed"):
            kit.calls(Pricing.quote)


async def test_a_missing_endpoint_is_named(on_each_server):
    async with on_each_server(**served() | {"nexus_endpoints": {"pricin": "tenantkit"}}) as kit:
        with pytest.raises(Stuck) as caught:
            await kit.execute_workflow(Checkout, "quote", "kettle", None)

    finding = only_finding(caught, "hang/unknown-endpoint")
    assert "'pricing', which does not exist. Did you mean 'pricin'" in finding.message
    assert finding.location.endswith(line_of("calls the operation", this_file))


@pytest.mark.slow
async def test_a_server_that_is_slow_to_learn_of_an_endpoint_is_waited_for(tenant_harness, on_dev):
    lag = (
        '--dynamic-config-value=matching.listNexusEndpointsLongPollTimeout="10ms"',
        '--dynamic-config-value=system.refreshNexusEndpointsMinWait="3s"',
        "--dynamic-config-value=system.forceNexusEndpointRefreshOnRead=false",
    )
    async with tenant_harness(**served(), settings=replace(on_dev, dev_server_args=lag)) as kit:
        assert await kit.execute_workflow(Checkout, "quote", "kettle", None) == 7

        kit.stub(Pricing.quote).returns(3)
        assert await kit.execute_workflow(Checkout, "quote", "kettle", None) == 3


async def test_an_endpoint_that_leads_to_no_worker_is_named(on_each_server):
    async with on_each_server(**served(queue="prices")) as kit:
        with pytest.raises(Stuck) as caught:
            await kit.execute_workflow(Checkout, "quote", "kettle", None)

    assert "quote from task queue prices" in only_finding(caught, "hang/unpolled-queue").message


class Shops(Adapter):
    tenants = [Tenant("acme", region="eu"), Tenant("globex", region="eu")]
    tenant_of = ["workflow-id:^([^/]+)/"]
    regions = {"eu": ["shops"]}
    nexus_endpoints = {"pricing": "shops"}

    def workers(self, client):
        handlers = [PricingHandler()]
        return Worker(
            client, task_queue="shops", workflows=[Checkout], nexus_service_handlers=handlers
        )

    async def start(self, client, case):
        return await client.start_workflow(
            Checkout.run,
            args=["quote", case.canary, None],
            id=f"{case.tenant.name}/{case.key}",
            task_queue="shops",
        )


async def results_with_one_tenant_stubbed(kit):
    kit.stub(Pricing.quote, tenant="acme").returns(3)
    return [await (await kit.start(tenant)).result() for tenant in ("acme", "globex")]


async def test_one_tenant_is_stubbed_and_the_other_served(on_each_server):
    async with on_each_server(Shops()) as kit:
        assert await results_with_one_tenant_stubbed(kit) == [3, 7]

    assert [run.workflow_type for run in kit.trace.runs] == ["Checkout"] * 2
    assert [(call.tenant, call.workflow_id) for call in kit.trace.calls] == [
        ("acme", "acme/case-1")
    ]


async def test_endpoints_on_a_cluster_are_the_scenarios_own(
    tenant_harness, dev_server, monkeypatch
):
    monkeypatch.setenv("TEMPORAL_ADDRESS", await dev_server.address())
    service = (await dev_server.connect()).operator_service

    async def names():
        found = await service.list_nexus_endpoints(ListNexusEndpointsRequest())
        return [endpoint.spec.name for endpoint in found.endpoints]

    settings = Settings(server="cluster", namespaces=("tests-a",))
    async with tenant_harness(Shops(), settings=settings) as kit:
        assert await results_with_one_tenant_stubbed(kit) == [3, 7]
        assert "pricing" not in await names()

    assert await names() == []


def test_an_adapters_endpoints_are_validated(tenant_harness):
    shops = Shops()
    shops.nexus_endpoints = ["pricing"]

    with pytest.raises(UsageError, match="`nexus_endpoints` must map"):
        tenant_harness(shops)
