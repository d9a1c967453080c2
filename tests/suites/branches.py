"""A workflow of any shape, whose steps a test can make end in any order."""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.worker import UnsandboxedWorkflowRunner


@workflow.defn
class Plan:
    @workflow.run
    async def run(self, plan: list) -> None:
        await self._follow(plan)

    @workflow.signal
    def nudge(self) -> None:
        pass

    @workflow.query
    def progress(self) -> int:
        return 0

    async def _follow(self, plan):
        """A name is an activity, a number a sleep, and a list holds plans to run at once."""
        for item in plan:
            if isinstance(item, list):
                await asyncio.gather(*map(self._follow, item))
            elif isinstance(item, int):
                await asyncio.sleep(item)
            else:
                local = item.startswith("local")
                execute = workflow.execute_local_activity if local else workflow.execute_activity
                await execute(item, start_to_close_timeout=timedelta(hours=1))


def named(name):
    async def step() -> None:
        pass

    return activity.defn(name=name)(step)


OPTIONS = {
    "workflows": [Plan],
    "activities": [named(name) for name in (*"abcde", "local1", "local2")],
    "worker_options": {"workflow_runner": UnsandboxedWorkflowRunner()},
    "checks": [],
}
