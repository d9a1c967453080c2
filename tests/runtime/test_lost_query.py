"""A query whose worker crashes before it answers."""

import asyncio
import threading
from datetime import timedelta

from temporalio import workflow

TAKEN, MAY_ANSWER = threading.Event(), threading.Event()


@workflow.defn(sandboxed=False)
class Asked:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.query
    def stage(self) -> str:
        TAKEN.set()
        MAY_ANSWER.wait(1)  # The SDK allows two seconds.
        return "waiting"


async def test_it_is_put_to_the_next_worker(tenant_harness):
    async with tenant_harness(workflows=[Asked], restartable=True) as kit:
        run = await kit.start_workflow(Asked)
        await kit.settle()
        query = asyncio.create_task(run.handle.query("stage", rpc_timeout=timedelta(seconds=10)))
        await asyncio.to_thread(TAKEN.wait)

        await kit.crash()
        MAY_ANSWER.set()

        assert await query == "waiting"
