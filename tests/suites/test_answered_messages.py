"""A message whose sender gets an answer may fail or be refused under a fault, and be sent again."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WithStartWorkflowOperation, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDConflictPolicy

from tenantkit import ExplorerSuite, Fault, RecoverySuite, Reviews
from tests.suites.shop import Shop, codes, save, step, verdicts_of


@activity.defn
async def prepare(order: dict) -> None: ...


@activity.defn
async def check(order: dict) -> None: ...


@workflow.defn
class Pays:
    @workflow.init
    def __init__(self, order: dict) -> None:
        self.is_ready, self.is_paid = order.get("is_ready"), order.get("is_paid")
        self.order, self.lock = order, asyncio.Lock()

    @workflow.run
    async def run(self, order: dict) -> None:
        await step(save if self.is_paid else prepare, order)
        self.is_ready = True
        await workflow.wait_condition(lambda: self.is_paid and workflow.all_handlers_finished())

    @workflow.update
    async def pay(self) -> None:
        async with self.lock:
            if not self.is_paid:
                await step(check, self.order)
                await step(save, self.order)
                self.is_paid = True

    @pay.validator
    def may_pay(self) -> None:
        if not self.is_ready:
            raise ValueError("not yet")


class PaysToFinish(Shop):
    async def finish(self, run):
        await run.update("pay")


class PaysToDecide(Shop):
    reviews = Reviews(opened=prepare, gated=[save])

    async def start(self, client, case):
        case.options["is_paid"] = not case.options.get("review")
        return await super().start(client, case)

    async def decide(self, client, case, decision):
        await client.get_workflow_handle(case.workflow_id).execute_update("pay")


class PaysToStart(Shop):
    async def start(self, client, case):
        order = {"org": case.tenant.name, "key": case.key, "note": case.canary, "is_ready": True}
        start = WithStartWorkflowOperation(
            Pays.run,
            order,
            id=f"{case.tenant.name}/{case.key}",
            task_queue="q",
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        await client.execute_update_with_start_workflow("pay", start_workflow_operation=start)
        return await start.workflow_handle()


@pytest.mark.filterwarnings("ignore::temporalio.workflow.UnfinishedUpdateHandlersWarning")
@pytest.mark.parametrize(
    ("platform", "suite", "rule"),
    [
        (PaysToFinish, RecoverySuite, "lost_ack"),
        (PaysToFinish, RecoverySuite, "for_good"),
        (PaysToFinish, ExplorerSuite, "every_branch"),
        (PaysToDecide, RecoverySuite, "for_good"),
        (PaysToStart, RecoverySuite, "for_good"),
    ],
)
def test_a_correct_platform_is_not_blamed(platform, suite, rule):
    verdicts = verdicts_of(suite, platform(Pays, prepare, check), rule)

    assert {verdict.status for verdict in verdicts} == {"held"}


def test_a_refusal_with_no_fault_is_the_adapters_mistake():
    class Misspelt(Shop):
        async def finish(self, run):
            await run.update("pai")

    with pytest.raises(WorkflowUpdateFailedError):
        codes(RecoverySuite, Misspelt(Pays, prepare, check), "lost_ack")


@workflow.defn
class SavesLocallyToo:
    @workflow.run
    async def run(self, order: dict) -> None:
        minute = timedelta(minutes=1)
        await workflow.execute_local_activity(save, order, start_to_close_timeout=minute)
        await step(save, order)
        await step(prepare, order)


def test_a_step_that_is_local_at_times_is_not_left_to_time_out_in_real_time():
    assert codes(RecoverySuite, Shop(SavesLocallyToo, prepare), "beside_its_retry") == set()


def test_a_start_that_waits_for_a_held_step_accuses_nobody():
    class Waiting(Shop):
        async def start(self, client, case):
            await (handle := await super().start(client, case)).result()
            return handle

    assert codes(RecoverySuite, Waiting(SavesLocallyToo, prepare), "twice") == {"hang/gave-up"}


async def test_a_rejected_update_does_not_get_the_next_one_rejected(tenant_harness):
    async with tenant_harness(Shop(Pays, prepare, check), restartable=True) as kit:
        kit.inject(Fault("lose-ack", prepare))
        run = await kit.start("north")
        await kit.settle()
        with pytest.raises(WorkflowUpdateFailedError):
            await run.update("pay")
        await kit.advance(timedelta(minutes=2))

        await run.update("pay")

    assert [effect.key for effect in kit.trace.effects] == ["case-1/saved"]
