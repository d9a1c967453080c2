import asyncio
from datetime import datetime, timedelta

import pytest
from temporalio import activity
from temporalio.api.testservice.v1 import LockTimeSkippingRequest, UnlockTimeSkippingRequest
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import TimeoutError as TemporalTimeout
from temporalio.workflow import ActivityCancellationType

from tenantkit import Inconclusive, UsageError
from tests.runtime import flows
from tests.runtime.flows import Approval, GivesUpOnStep, RunStep, RunSteps, Sleeper, Step, greet
from tests.runtime.support import DAY, EVERYTHING, HOUR, only_finding, result_of, whole

MONTH = 30 * 24 * flows.HOUR


async def test_time_jumps_only_when_told(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        sleeper = await kit.start_workflow(Sleeper, flows.HOUR, 10)
        began = kit.now
        await kit.settle()
        assert await sleeper.query(Sleeper.naps) == 0

        await kit.advance(3.5 * HOUR)

        assert await sleeper.query(Sleeper.naps) == 3
        assert whole(HOUR / 2, kit.now - began) == 7


async def test_advancing_by_a_timers_length_fires_it(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        sleeper = await kit.start_workflow(Sleeper, flows.HOUR, 10)

        for naps in range(1, 6):
            await kit.advance(HOUR)
            assert await sleeper.query(Sleeper.naps) == naps


async def test_settle_waits_for_all_that_can_run(tenant_harness):
    @activity.defn
    async def slow(name: str) -> str:
        await asyncio.sleep(0.3)
        return name

    async with tenant_harness(workflows=[RunSteps], activities=[slow, greet]) as kit:
        run = await kit.start_workflow(RunSteps, [Step(), Step("slow"), Step(), Step()])

        await kit.settle()

        assert [call.status for call in run.calls()] == ["completed"] * 4
        assert run.path == ["greet", "slow", "greet", "greet"]


@pytest.mark.parametrize("through", ["kit", "client", "execute_workflow", "get_workflow_handle"])
async def test_result_moves_time_no_further_than_its_run_needs(tenant_harness, through):
    async with tenant_harness(**EVERYTHING) as kit:
        unrelated = await kit.start_workflow(Approval, 3 * flows.HOUR)
        began, client = kit.now, kit.client()
        start = {"args": [flows.HOUR, 2], "id": "sleeper", "task_queue": "tenantkit"}

        if through == "kit":
            naps = await result_of(kit, Sleeper, flows.HOUR, 2)
        elif through == "client":
            naps = await (await client.start_workflow(Sleeper.run, **start)).result()
        elif through == "execute_workflow":
            naps = await client.execute_workflow(Sleeper.run, **start)
        else:
            await client.start_workflow(Sleeper.run, **start)
            naps = await client.get_workflow_handle("sleeper").result()

        assert (naps, whole(HOUR, kit.now - began)) == (2, 2)
        await unrelated.signal(Approval.approve)
        assert await unrelated.result() == "approved"


async def test_results_can_be_awaited_together(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        began = kit.now
        runs = [await kit.start_workflow(Sleeper, flows.HOUR, naps) for naps in (3, 1, 2)]

        assert await asyncio.gather(*(run.result() for run in runs)) == [3, 1, 2]
        assert whole(HOUR, kit.now - began) == 3


async def test_callbacks_run_in_order_at_their_virtual_times(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        approval = await kit.start_workflow(Approval, 48 * flows.HOUR)
        began, hours = kit.now, []
        kit.at(47 * HOUR, lambda: approval.signal(Approval.approve))
        kit.at(began + 5 * HOUR, lambda: hours.append(whole(HOUR, kit.now - began)))
        kit.at(2 * HOUR, lambda: hours.append(whole(HOUR, kit.now - began)))

        assert await approval.result() == "approved"

        assert (hours, whole(HOUR, kit.now - began)) == ([2, 5], 47)


async def test_a_callback_that_time_never_reaches_fails_the_test(tenant_harness):
    with pytest.raises(Inconclusive) as caught:
        async with tenant_harness(**EVERYTHING) as kit:
            kit.at(DAY, lambda: None)

    only_finding(caught, "clock/callback-never-ran")


async def test_the_clock_refuses_what_is_no_time(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        for no_duration in (5, -HOUR):
            with pytest.raises(UsageError, match="timedelta"):
                await kit.advance(no_duration)
        with pytest.raises(UsageError, match="time zone"):
            kit.at(datetime(2030, 1, 1), print)  # noqa: DTZ001


@pytest.mark.parametrize("cancellation", ["TRY_CANCEL", "ABANDON"])
@pytest.mark.parametrize("name", ["greet", "endless"], ids=["held", "real"])
async def test_an_activity_that_was_given_up_does_not_stop_the_clock(
    tenant_harness, cancellation, name
):
    async with tenant_harness(**EVERYTHING, timeout=20) as kit:
        begun = asyncio.Event()
        stub = kit.stub(name, when=lambda _: begun.set() or True)
        if name == "greet":
            stub.holds()
        kind = int(ActivityCancellationType[cancellation])
        run = await kit.start_workflow(GivesUpOnStep, Step(name, timeout=MONTH), kind)
        await begun.wait()

        await run.signal(GivesUpOnStep.give_up)

        assert await run.result() == "gave up"


async def test_a_held_activity_that_heartbeats_hears_of_its_cancellation(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(greet).holds()
        kind = int(ActivityCancellationType.WAIT_CANCELLATION_COMPLETED)
        run = await kit.start_workflow(GivesUpOnStep, Step(timeout=MONTH, heartbeat=600), kind)
        await kit.settle()

        await run.signal(GivesUpOnStep.give_up)

        assert await run.result() == "gave up"
        assert [call.status for call in run.calls()] == ["cancelled"]


async def test_time_moves_while_an_activity_awaits_asynchronous_completion(tenant_harness):
    tokens = []

    @activity.defn
    async def hand_off(name: str) -> str:
        tokens.append(activity.info().task_token)
        activity.raise_complete_async()

    async with tenant_harness(workflows=[RunStep, Sleeper], activities=[hand_off]) as kit:
        run = await kit.start_workflow(RunStep, Step("hand_off", timeout=MONTH))
        sleeper = await kit.start_workflow(Sleeper, 10 * flows.HOUR, 5)
        await kit.advance(DAY)
        assert await sleeper.query(Sleeper.naps) == 2

        await kit.client().get_async_activity_handle(task_token=tokens[0]).complete("by hand")

        assert await run.result() == "by hand"
        assert await sleeper.result() == 5
        assert [call.status for call in run.calls()] == ["handed-off"]


@pytest.mark.parametrize("name", ["greet", "endless"], ids=["held", "real"])
async def test_a_terminated_workflows_activity_does_not_stop_the_clock(tenant_harness, name):
    async with tenant_harness(**EVERYTHING) as kit:
        begun = asyncio.Event()
        stub = kit.stub(name, when=lambda _: begun.set() or True)
        if name == "greet":
            stub.holds()
        doomed = await kit.start_workflow(RunStep, Step(name, timeout=MONTH))
        await begun.wait()

        await doomed.terminate()

        assert await result_of(kit, Sleeper, flows.HOUR, 2) == 2


@pytest.mark.parametrize("wait", ["advance", "result"])
async def test_a_lock_that_arrives_just_before_a_jump_does_not_stop_the_clock(tenant_harness, wait):
    async with tenant_harness(**EVERYTHING) as kit:
        sleeper = await kit.start_workflow(Sleeper, flows.HOUR, 1)
        await kit.settle()
        began, locks = kit.now, []

        async def lock_once():
            if not locks:
                service = kit.client().test_service
                locks.append(await service.lock_time_skipping(LockTimeSkippingRequest()))

        kit._scenario.driver.when_idle.append(lock_once)
        await (kit.advance(HOUR) if wait == "advance" else sleeper.result())

        assert locks
        assert whole(HOUR / 4, kit.now - began) == 4
        later = await kit.start_workflow(Sleeper, flows.HOUR, 10)
        await kit.advance(2.5 * HOUR)
        assert await later.query(Sleeper.naps) == 2


async def test_a_jump_that_was_withdrawn_moves_no_time_later(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        scenario, service, began = kit._scenario, kit.client().test_service, kit.now
        await service.lock_time_skipping(LockTimeSkippingRequest())
        await scenario.driver._timekeeper.move_towards(began + DAY, 0)

        await service.unlock_time_skipping(UnlockTimeSkippingRequest())

        assert await result_of(kit, Sleeper, flows.HOUR, 2) == 2
        assert whole(HOUR, kit.now - began) == 2


async def test_result_follows_continue_as_new(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        began = kit.now
        run = await kit.start_workflow(flows.Countdown, 3)

        assert await run.result() == "child says hello ada"
        assert (run.path, whole(HOUR, kit.now - began)) == (["greet"], 3)


async def test_result_follows_workflow_retries(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        began, retries = kit.now, RetryPolicy(initial_interval=HOUR)
        run = await kit.start_workflow(flows.ThirdTimeLucky, retry_policy=retries)

        assert await run.result() == 3
        assert whole(HOUR, kit.now - began) == 3


@pytest.mark.parametrize("limit", ["run_timeout", "execution_timeout"])
async def test_result_moves_time_to_a_workflows_timeout(tenant_harness, limit):
    async with tenant_harness(**EVERYTHING) as kit:
        began = kit.now
        run = await kit.start_workflow(Approval, None, **{limit: DAY})

        with pytest.raises(WorkflowFailureError) as failure:
            await run.result()

        assert isinstance(failure.value.cause, TemporalTimeout)
        assert whole(HOUR, kit.now - began) == 24


async def test_result_moves_time_past_a_start_delay(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        began = kit.now
        run = await kit.start_workflow(RunStep, Step(), start_delay=timedelta(days=2))
        await kit.advance(DAY)
        assert run.calls() == []

        assert await run.result() == "hello ada"
        assert whole(HOUR, kit.now - began) == 48


async def test_a_crowd_of_timers_all_fire_and_none_early(tenant_harness):
    async with tenant_harness(**EVERYTHING, checks=[]) as kit:
        sleepers = [await kit.start_workflow(Sleeper, flows.HOUR, 10) for _ in range(60)]

        await kit.advance(1.5 * HOUR)

        assert {await sleeper.query(Sleeper.naps) for sleeper in sleepers} == {1}
