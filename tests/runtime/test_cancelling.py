"""Cancellations that the time-skipping server, left to itself, refuses or never answers."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.exceptions import ActivityError

from tenantkit import ServerError
from tests.runtime.flows import HOUR, Sleeper, Step, begin, greet, greet_in_thread
from tests.runtime.support import DAY, SANDBOX

SECOND = timedelta(seconds=1)


@workflow.defn
class CancelsLate:
    """The local activity keeps one workflow task open while what it cancels comes to an end."""

    def __init__(self):
        self.done = False

    @workflow.run
    async def run(self, step: Step | None) -> str:
        self.work = begin(step) if step else asyncio.create_task(asyncio.sleep(30))
        await workflow.wait_condition(lambda: self.done)
        return await begin(Step(argument="at last"))

    @workflow.signal(name="signal")
    async def by_signal(self) -> None:
        await self.by_update()

    @workflow.update(name="update")
    async def by_update(self) -> None:
        await begin(Step("greet_in_thread", local=True))
        self.work.cancel()
        with suppress(ActivityError, asyncio.CancelledError):
            await self.work
        self.done = True


@workflow.defn
class Race:
    """Steps that end at almost the same moment, of which the first cancels the others."""

    @workflow.run
    async def run(self, rounds: int) -> int:
        for _ in range(rounds):
            racers = [begin(Step()) for _ in range(4)]
            await workflow.wait(racers, return_when=asyncio.FIRST_COMPLETED)
            for racer in racers:
                racer.cancel()
            await asyncio.gather(*racers, return_exceptions=True)
        return rounds


@workflow.defn
class Polls:
    """The deadline comes just before the end of the last nap, and cancels it."""

    @workflow.run
    async def run(self, rounds: int) -> int:
        for _ in range(rounds):
            with suppress(TimeoutError):
                async with asyncio.timeout(2 * HOUR):
                    while True:
                        await workflow.sleep(HOUR)
        return rounds


@workflow.defn
class Cancels:
    @workflow.run
    async def run(self, targets: list[str]) -> str:
        for target in targets:
            with suppress(TimeoutError):
                await asyncio.wait_for(workflow.get_external_workflow_handle(target).cancel(), HOUR)
        return "over"


PLATFORM = {
    "workflows": [CancelsLate, Race, Polls, Cancels, Sleeper],
    "activities": [greet, greet_in_thread],
    "worker_options": {"workflow_runner": SANDBOX},
}


@pytest.mark.parametrize("cache", [0, 100])
@pytest.mark.parametrize("message", ["signal", "update"])
@pytest.mark.parametrize("what", ["timer", "activity", "timeout"])
async def test_cancelling_what_ended_during_the_same_task(tenant_harness, what, message, cache):
    steps = {
        "activity": Step(argument="slow"),
        "timeout": Step(argument="slow", timeout=29, attempts=1),
    }
    async with tenant_harness(**PLATFORM, workflow_cache=cache) as kit:
        if what in steps:
            kit.stub(greet, when=lambda name: name == "slow").takes(30 * SECOND)
        kit.stub(greet_in_thread).takes(3 * SECOND)
        run = await kit.start_workflow(CancelsLate, steps.get(what))
        await kit.advance(28 * SECOND)

        if message == "signal":
            await run.signal("signal")
        else:
            updating = asyncio.create_task(run.update("update"))
            await run.reaches(greet_in_thread)

        assert await run.result() == "hello at last"
        if message == "update":
            await updating


@pytest.mark.parametrize("racing", [Race, Polls])
async def test_the_winner_of_a_race_cancels_the_others(tenant_harness, racing):
    async with tenant_harness(**PLATFORM) as kit:
        assert await kit.execute_workflow(racing, 10) == 10


async def test_settle_waits_for_one_workflow_to_cancel_another(tenant_harness):
    async with tenant_harness(**PLATFORM) as kit:
        sleepers = [await kit.start_workflow(Sleeper, HOUR, 100) for _ in range(5)]
        await kit.start_workflow(Cancels, [sleeper.workflow_id for sleeper in sleepers])

        await kit.settle()

        assert {(await s.handle.describe()).status.name for s in sleepers} == {"CANCELED"}


async def test_a_cancellation_that_is_never_answered_does_not_stop_time(tenant_harness):
    async with tenant_harness(**PLATFORM) as kit:
        assert await kit.execute_workflow(Cancels, ["nobody"]) == "over"


@pytest.mark.parametrize("cache", [0, 100])
async def test_a_task_that_the_server_refuses_is_named(tenant_harness, cache):
    async def scenario():
        async with tenant_harness(**PLATFORM, workflow_cache=cache) as kit:
            sleeper = await kit.start_workflow(Sleeper, HOUR, 100)
            await kit.start_workflow(Cancels, [sleeper.workflow_id] * 2)
            await kit.advance(DAY)

    with pytest.raises(
        ServerError, match=r"Cancels.*request_cancel_external.*--tenantkit-server dev"
    ):
        await scenario()
