"""What runs on the bare SDK runs under the harness."""

import asyncio
import contextlib
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
from temporalio import activity, workflow
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleSpec
from temporalio.common import Priority, VersioningBehavior, WorkerDeploymentVersion
from temporalio.exceptions import ActivityError
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError
from temporalio.worker import SharedStateManager, WorkerDeploymentConfig

from tenantkit import ServerError
from tests.runtime import flows
from tests.runtime.flows import Child, Parent, RunStep, Step, greet
from tests.runtime.support import EVERYTHING, HOUR, whole


def deployment(**options):
    version = WorkerDeploymentVersion("platform", "build-1")
    config = WorkerDeploymentConfig(version=version, use_worker_versioning=True, **options)
    return {"deployment_config": config}


@pytest.mark.parametrize("behaviour", [VersioningBehavior.PINNED, VersioningBehavior.AUTO_UPGRADE])
async def test_a_worker_with_a_default_versioning_behaviour(on_each_server, behaviour):
    options = deployment(default_versioning_behavior=behaviour)
    async with on_each_server(
        workflows=[RunStep], activities=[greet], worker_options=options
    ) as kit:
        assert await kit.execute_workflow(RunStep, Step()) == "hello ada"


@workflow.defn(sandboxed=False, versioning_behavior=VersioningBehavior.PINNED)
class PinnedParent(Parent):
    @workflow.run
    async def run(self, step: Step) -> str:
        return await super().run(step)


async def test_a_workflow_with_its_own_versioning_behaviour_and_a_stubbed_child(on_each_server):
    async with on_each_server(workflows=[PinnedParent], worker_options=deployment()) as kit:
        kit.stub(Child).returns("stubbed")

        assert await kit.execute_workflow(PinnedParent, Step("Child")) == "stubbed"


@pytest.mark.parametrize("completer", ["task", "thread", "consumer"])
async def test_an_activity_is_not_timed_out_while_its_completer_lives(tenant_harness, completer):
    jobs, tasks = asyncio.Queue(), []

    async def complete(handle):
        await handle.heartbeat()
        await asyncio.sleep(0.5)  # Stands for real work.
        await handle.complete("rendered")

    async def consume():
        await complete(await jobs.get())

    @activity.defn
    async def render(name: str) -> str:
        handle = activity.client().get_async_activity_handle(task_token=activity.info().task_token)
        if completer == "task":
            tasks.append(asyncio.create_task(complete(handle)))
        elif completer == "thread":
            threading.Thread(target=lambda: asyncio.run(complete(handle))).start()
        else:
            jobs.put_nowait(handle)
        activity.raise_complete_async()

    async with tenant_harness(workflows=[RunStep], activities=[render]) as kit:
        tasks.append(asyncio.create_task(consume()))
        step = Step("render", timeout=flows.HOUR, heartbeat=600, attempts=1)

        assert await kit.execute_workflow(RunStep, step) == "rendered"
        tasks[0].cancel()
    assert [call.status for call in kit.trace.calls] == ["handed-off"]


async def test_the_tests_heartbeats_keep_a_handed_off_activity_alive(tenant_harness):
    tokens = []

    @activity.defn
    async def render(name: str) -> str:
        tokens.append(activity.info().task_token)
        activity.raise_complete_async()

    async with tenant_harness(workflows=[RunStep], activities=[render]) as kit:
        step = Step("render", timeout=10 * flows.HOUR, heartbeat=2 * flows.HOUR, attempts=1)
        run, began = await kit.start_workflow(RunStep, step), kit.now
        for _ in range(3):
            await kit.advance(HOUR)
            await kit.client().get_async_activity_handle(task_token=tokens[0]).heartbeat()

        assert await run.ends()
        assert whole(HOUR, kit.now - began) == 5
    assert [call.status for call in kit.trace.calls] == ["timed-out"]


@workflow.defn(sandboxed=False)
class GivesUp:
    """Its deadline comes while its activity is between retries."""

    @workflow.run
    async def run(self, then: str) -> str:
        if then == "start afresh":
            return "started afresh"
        with contextlib.suppress(TimeoutError, ActivityError):
            await asyncio.wait_for(flows.begin(Step("broken", first_retry=flows.HOUR)), 3)
        if then == "continue":
            workflow.continue_as_new("start afresh")
        if then == "sleep":
            await asyncio.sleep(1)
        return "gave up"


@pytest.mark.parametrize(
    ("then", "result", "statuses"),
    [
        ("return", "gave up", ["completed"]),
        ("sleep", "gave up", ["completed"]),
        ("continue", "started afresh", ["continued", "completed"]),
    ],
)
async def test_a_deadline_on_an_activity_between_retries(on_each_server, then, result, statuses):
    async with on_each_server(workflows=[GivesUp], activities=[flows.broken]) as kit:
        assert await kit.execute_workflow(GivesUp, then) == result

    assert [run.status for run in kit.trace.runs] == statuses
    assert [(verdict.check, verdict.findings) for verdict in kit.verdicts] == [("replay", ())]


@activity.defn
def process_id(name: str) -> str:
    return str(os.getpid())


async def test_an_activity_in_a_process_pool_is_stubbed_or_runs_there(tenant_harness):
    spawn, seen = multiprocessing.get_context("spawn"), []
    with spawn.Manager() as manager, ProcessPoolExecutor(1, spawn) as pool:
        options = {
            "activity_executor": pool,
            "shared_state_manager": SharedStateManager.create_from_multiprocessing(manager),
            "max_concurrent_activities": 1,
        }
        async with tenant_harness(
            workflows=[flows.RunSteps], activities=[process_id], worker_options=options
        ) as kit:
            stub = kit.stub(process_id).returns("fixed")
            stub.runs(lambda name: seen.append(name) or "computed").runs_real()

            results = await kit.execute_workflow(flows.RunSteps, [Step("process_id")] * 3)

    assert (results[:2], seen) == (["fixed", "computed"], ["ada"])
    assert int(results[2]) != os.getpid()


patches: list[str] = []


@contextlib.asynccontextmanager
async def patched_library():
    patches.append("calls go through activities")
    try:
        yield
    finally:
        patches.pop()


@workflow.defn(sandboxed=False)
class Agent:
    @workflow.run
    async def run(self) -> str:
        return await flows.begin(Step()) if patches else "the library made the call by itself"


@pytest.mark.parametrize("given_to", ["client_options", "worker_options"])
async def test_the_exit_replay_runs_in_the_plugins_context(tenant_harness, given_to):
    plugin = SimplePlugin("agents", activities=[greet], run_context=patched_library)
    options = {given_to: {"plugins": [plugin]}}
    async with tenant_harness(workflows=[Agent], activities=[flows.broken], **options) as kit:
        assert await kit.execute_workflow(Agent) == "hello ada"

    assert [(verdict.check, verdict.status) for verdict in kit.verdicts] == [("replay", "held")]


async def test_the_smallest_cache_runs_several_workflows(on_each_server):
    async with on_each_server(**EVERYTHING, workflow_cache=1) as kit:
        runs = [await kit.start_workflow(flows.RunSteps, [Step()] * 2) for _ in range(6)]

        assert [await run.result() for run in runs] == [["hello ada"] * 2] * 6


async def list_workflows(client):
    return [run async for run in client.list_workflows()]


async def create_schedule(client):
    action = ScheduleActionStartWorkflow(RunStep.run, Step(), id="a", task_queue="tenantkit")
    return await client.create_schedule("nightly", Schedule(action, ScheduleSpec()))


@pytest.mark.parametrize("call", [list_workflows, create_schedule])
async def test_a_call_that_the_time_skipping_server_lacks_points_to_dev(tenant_harness, call):
    async with tenant_harness(**EVERYTHING) as kit:
        with pytest.raises(ServerError, match="--tenantkit-server dev") as caught:
            await call(kit.client())

    assert isinstance(caught.value, RPCError)


@workflow.defn(sandboxed=False)
class Burst:
    @workflow.run
    async def run(self, tenant: str, size: int) -> None:
        priority = Priority(fairness_key=tenant)
        steps = (flows.begin(Step(argument=tenant), priority=priority) for _ in range(size))
        await asyncio.gather(*steps)


async def test_the_dev_server_honours_fairness_keys(tenant_harness, on_dev):
    options = {"max_concurrent_activities": 1, "disable_eager_activity_execution": True}
    async with tenant_harness(
        workflows=[Burst], activities=[greet], worker_options=options, settings=on_dev
    ) as kit:
        hold, runs = kit.stub(greet).holds(), []
        for tenant, size in (("noisy", 40), ("quiet", 1)):
            runs.append(await kit.start_workflow(Burst, tenant, size))
            await kit.settle()
        hold.release()
        for run in runs:
            await run.result()

    assert [call.args for call in kit.trace.calls].index(("quiet",)) < 20


async def test_the_dev_server_takes_more_arguments(tenant_harness, on_dev):
    arguments = ("--dynamic-config-value", "limit.maxIDLength=100")
    settings = replace(on_dev, dev_server_args=arguments)
    async with tenant_harness(**EVERYTHING, settings=settings) as kit:
        with pytest.raises(RPCError, match="length"):
            await kit.start_workflow(RunStep, Step(), id="x" * 101)


async def test_a_wrong_dev_server_argument_is_quoted(tenant_harness, on_dev):
    settings = replace(on_dev, dev_server_args=("--no-such-flag",))

    with pytest.raises(ServerError, match="unknown flag: --no-such-flag"):
        await tenant_harness(**EVERYTHING, settings=settings).__aenter__()
