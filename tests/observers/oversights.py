"""One workflow that makes whichever mistake its plan names, and catches what comes of it."""

import asyncio
import contextlib
import importlib
from asyncio import wait
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError


@dataclass
class Parcel:
    grams: int


class FinalError(Exception):
    pass


class TooHeavyError(FinalError):
    pass


@activity.defn
async def weigh(parcel: Parcel, tare: int = 0) -> int:
    if parcel.grams > 100:
        raise TooHeavyError
    if parcel.grams < 0:
        return len(parcel.grams)
    return parcel.grams - tare


@activity.defn
async def disown() -> None:
    raise ApplicationError("scales is not registered on this worker", type="NotFoundError")


@activity.defn
async def book(url: str, key: str) -> None:
    import urllib.request  # Not at the top, where the sandbox would load it.

    request = urllib.request.Request(url, b"", {"Authorization": f"Bearer {key or 'kept-to-self'}"})
    await asyncio.to_thread(lambda: urllib.request.urlopen(request).close())


@activity.defn
async def look_up(driver: str, url: str) -> None:
    module = importlib.import_module(driver)
    if driver == "asyncpg":
        await (await module.connect(url)).close()
    else:
        module.connect(url).close()


ACTIVITIES = [weigh, disown, book, look_up]


@workflow.defn(sandboxed=False)
class Depot:
    @workflow.run
    async def run(self, plan: dict) -> None:
        if "step" not in plan:
            return await self.fan_out(plan["with"])
        policy = RetryPolicy(
            timedelta(milliseconds=10),
            maximum_attempts=2,
            non_retryable_error_types=plan.get("never"),
        )
        options = {"start_to_close_timeout": timedelta(minutes=1), "retry_policy": policy}
        run = workflow.execute_local_activity if plan.get("local") else workflow.execute_activity
        with contextlib.suppress(Exception):
            await run(plan["step"], args=plan.get("args", []), **options)  # line: step
        return None

    async def fan_out(self, way: str) -> None:
        tasks = [asyncio.create_task(workflow.sleep(0.01)) for _ in range(2)]
        if way == "wait":
            await wait(tasks)  # line: wait
        if way == "task":
            await asyncio.create_task(asyncio.wait(tasks))  # line: task
        if way == "as_completed":
            for task in asyncio.as_completed(tasks):  # line: as_completed
                await task
        if way == "TaskGroup":
            async with asyncio.TaskGroup() as group:  # line: TaskGroup
                group.create_task(workflow.sleep(0.01))
                group.create_task(workflow.sleep(0.01))
        if way == "safe":
            await workflow.wait(tasks)
            for task in workflow.as_completed(tasks):
                await asyncio.wait_for(task, 60)
        await asyncio.gather(*tasks)


@workflow.defn(sandboxed=False, failure_exception_types=[FinalError])
class Rejecting:
    @workflow.run  # line: rejecting
    async def run(self) -> None:
        raise TooHeavyError


@workflow.defn
class Sandboxed:
    @workflow.run
    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:  # line: sandboxed
            group.create_task(workflow.sleep(0.01))
