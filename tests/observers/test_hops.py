"""Hops that the adapter's case does not take by itself."""

from contextvars import ContextVar

import pytest
from temporalio import client, worker, workflow
from temporalio.converter import PayloadConverter

from tenantkit import IsolationSuite
from tests.observers.sender import found
from tests.suites.shop import Shop, save, step, verdicts_of

ORG = ContextVar("org", default=None)
CALLS = ["start_workflow", "signal_workflow", "query_workflow", "start_workflow_update"]
HOPS = [*CALLS, "start_update_with_start_workflow", "start_activity", "continue_as_new"]


def tenancy(*, skips=None, trusts_signals=False):
    def stamping(name):
        def method(self, input):
            parts = [input]
            if "with_start" in name:
                parts = [input.start_workflow_input, input.update_workflow_input]
            for part in parts if ORG.get() else ():
                part.headers = {"org": PayloadConverter.default.to_payload(ORG.get())}
            return getattr(self.next, name)(input)

        return method

    def enter(input):
        if "org" in input.headers:
            ORG.set(PayloadConverter.default.from_payload(input.headers["org"]))

    methods = {name: stamping(name) for name in HOPS if name != skips}
    from_client = type("FromClient", (client.OutboundInterceptor,), methods)
    from_workflow = type("FromWorkflow", (worker.WorkflowOutboundInterceptor,), methods)

    class Inbound(worker.WorkflowInboundInterceptor):
        def init(self, outbound):
            super().init(from_workflow(outbound))

        async def execute_workflow(self, input):
            self.start = input
            enter(input)
            return await super().execute_workflow(input)

        async def handle_signal(self, input):
            enter(input if trusts_signals else self.start)
            return await super().handle_signal(input)

    class Tenancy(client.Interceptor, worker.Interceptor):
        def intercept_client(self, next):
            return from_client(next)

        def workflow_interceptor_class(self, input):
            return Inbound

    return Tenancy()


@workflow.defn
class RollsOver:
    @workflow.run
    async def run(self, order: dict) -> None:
        while (done := order.get("done", 0)) < 3:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(order)
            await step(save, order)
            order["done"] = done + 1


@workflow.defn
class SavesWhenTold:
    is_done = False

    @workflow.run
    async def run(self, order: dict) -> None:
        self.order = order
        await step(save, order)
        await workflow.wait_condition(lambda: self.is_done)

    @workflow.signal
    async def close(self) -> None:
        await step(save, self.order)
        self.is_done = True


@workflow.defn
class IgnoresStrangers:
    is_done = False

    @workflow.run
    async def run(self, order: dict) -> None:
        self.order = order
        await step(save, order)
        await workflow.wait_condition(lambda: self.is_done and workflow.all_handlers_finished())

    @workflow.signal
    def close(self) -> None:
        self.is_done = ORG.get() == self.order["org"]

    @workflow.update
    async def receipt(self) -> None:
        await workflow.wait_condition(lambda: self.is_done)


class ByHeader(Shop):
    tenant_of = ["header:org"]

    def as_tenant(self, tenant):
        token = ORG.set(tenant.name)
        yield
        ORG.reset(token)

    async def finish(self, run):
        await run.signal("close")


def test_waiting_on_a_forged_message_that_was_ignored_is_no_gap():
    class AwaitsReceipt(ByHeader):
        async def finish(self, run):
            stages = client.WorkflowUpdateStage
            receipt = await run.handle.start_update("receipt", wait_for_stage=stages.ACCEPTED)
            await run.signal("close")
            await receipt.result()

    options = {"interceptors": [tenancy(trusts_signals=True)]}
    adapter = AwaitsReceipt(IgnoresStrangers, client_options=options)

    assert found(verdicts_of(IsolationSuite, adapter, "every_hop")) == set()


LOST = "isolation/identity-lost"


@pytest.mark.parametrize(
    ("flow", "flaw", "expected"),
    [
        (RollsOver, {}, set()),
        (RollsOver, {"skips": "continue_as_new"}, {(LOST, "violation")}),
        (RollsOver, {"skips": "start_update_with_start_workflow"}, {(LOST, "warning")}),
        (SavesWhenTold, {}, set()),
        (SavesWhenTold, {"trusts_signals": True}, {("isolation/foreign-identity", "warning")}),
    ],
)
def test_the_tenant_is_followed_over(flow, flaw, expected):
    adapter = ByHeader(flow, client_options={"interceptors": [tenancy(**flaw)]})

    [verdict] = (
        v for v in verdicts_of(IsolationSuite, adapter, "every_hop") if v.check == "isolation"
    )

    assert found([verdict]) == expected
    assert verdict.examined["kinds of client call"] == 6
