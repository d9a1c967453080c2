"""A restartable worker keeps its workflows in memory, and they behave as if it did not."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WorkflowUpdateFailedError

from tenantkit import Fault

MINUTE = timedelta(minutes=1)
CREATED = []


@activity.defn
async def double(number: int) -> int:
    return 2 * number


@workflow.defn(sandboxed=False)
class Adder:
    def __init__(self):
        CREATED.append(self)
        self.log, self.is_done = [], False

    @workflow.run
    async def run(self, twist: str) -> list:
        self.log.append(await workflow.execute_activity(double, 1, start_to_close_timeout=MINUTE))
        if twist == "local":
            local = workflow.execute_local_activity(double, 2, start_to_close_timeout=MINUTE)
            self.log.append(await local)
        if twist == "patch":
            self.log.append(workflow.patched("new"))
        await workflow.sleep(MINUTE)
        await workflow.wait_condition(lambda: self.is_done)
        self.log.append(await workflow.execute_activity(double, 3, start_to_close_timeout=MINUTE))
        return self.log

    @workflow.update
    def add(self, number: int) -> None:
        self.log.append(number)

    @add.validator
    def is_positive(self, number: int) -> None:
        if number < 0:
            raise ValueError("negative")

    @workflow.signal
    def finish(self) -> None:
        self.is_done = True

    @workflow.query
    def so_far(self) -> list:
        return self.log


async def converse(tenant_harness, twist, **options):
    CREATED.clear()
    async with tenant_harness(workflows=[Adder], activities=[double], **options) as kit:
        if twist.endswith("-task"):
            kit.inject(Fault(twist, Adder, nth=2))
        run = await kit.start_workflow(Adder, twist)
        await kit.advance(2 * MINUTE)
        await run.update(Adder.add, 10)
        if twist == "rejected":
            with pytest.raises(WorkflowUpdateFailedError):
                await run.update(Adder.add, -1)
        if twist == "crash":
            await kit.crash()
        so_far = await run.query(Adder.so_far)
        await run.signal(Adder.finish)
        return so_far, await run.result(), len(CREATED)


@pytest.mark.parametrize(
    "twist",
    ["none", "local", "patch", "rejected", "crash", "fail-task", "crash-before-task"],
)
async def test_a_workflow_does_what_it_does_with_the_cache_off(tenant_harness, twist):
    *kept, kept_instances = await converse(tenant_harness, twist, restartable=True)
    *replayed, instances = await converse(tenant_harness, twist, workflow_cache=0)

    assert kept == replayed
    assert kept_instances < instances


@pytest.mark.parametrize(("twist", "instances"), [("none", 1), ("crash", 2)])
async def test_only_a_new_worker_replays(tenant_harness, twist, instances):
    *_, created = await converse(tenant_harness, twist, restartable=True)

    assert created == instances


@workflow.defn(sandboxed=False)
class ResistsEviction:
    @workflow.run
    async def run(self) -> None:
        while True:
            with contextlib.suppress(BaseException):
                await asyncio.Future()


async def test_a_workflow_that_cannot_be_evicted_leaves_no_task_behind(tenant_harness):
    before = asyncio.all_tasks()

    async with tenant_harness(workflows=[ResistsEviction], workflow_cache=0, checks=[]) as kit:
        await kit.start_workflow(ResistsEviction)
        await kit.settle()

    assert [t for t in asyncio.all_tasks() - before if "Worker" in repr(t.get_coro())] == []
