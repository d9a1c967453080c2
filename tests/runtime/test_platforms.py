"""Ways in which users set up their clients, workers and workflows."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WithStartWorkflowOperation, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import CancelledError
from temporalio.worker import (
    ActivityInboundInterceptor,
    Interceptor,
    UnsandboxedWorkflowRunner,
    Worker,
)

from tenantkit import Stuck
from tenantkit.sdk.compat import RawArguments
from tests.runtime import flows
from tests.runtime.flows import Approval, Parent, RunStep, Sleeper, Step, greet
from tests.runtime.support import DAY, EVERYTHING, HOUR, line_of, only_finding, result_of, whole


def with_worker_options(**options):
    return EVERYTHING | {"worker_options": EVERYTHING["worker_options"] | options}


async def test_the_users_interceptors_run_around_a_stub(tenant_harness):
    class Shouting(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            return (await super().execute_activity(input)).upper()

    class Loud(Interceptor):
        def intercept_activity(self, next):
            return Shouting(next)

    async with tenant_harness(**with_worker_options(interceptors=[Loud()])) as kit:
        kit.stub(greet).returns("stubbed")

        assert await result_of(kit, RunStep, Step()) == "STUBBED"


async def test_a_users_dynamic_activity_keeps_its_place(tenant_harness):
    @activity.defn(dynamic=True)
    async def anything(args: RawArguments) -> str:
        return activity.info().activity_type

    async with tenant_harness(workflows=[RunStep], activities=[anything]) as kit:
        kit.stub("stubbed").returns("a stub")

        assert await result_of(kit, RunStep, Step("real")) == "real"
        assert await result_of(kit, RunStep, Step("stubbed")) == "a stub"


async def test_a_worker_that_the_test_builds_is_watched_too(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        async with Worker(kit.client(), task_queue="side", activities=[greet]):
            assert await result_of(kit, RunStep, Step(queue="side")) == "hello ada"

        assert [call.task_queue for call in kit.calls()] == ["side"]


@pytest.mark.parametrize(
    "options", [{"workflow_runner": UnsandboxedWorkflowRunner()}, {"max_cached_workflows": 0}]
)
async def test_a_stuck_run_has_its_line_however_it_is_run(tenant_harness, options):
    async with tenant_harness(**with_worker_options(**options)) as kit:
        with pytest.raises(Stuck) as caught:
            await result_of(kit, Parent, Step("Approval", None))

    location = only_finding(caught, "hang/waits-forever").location
    assert location.endswith(line_of("waits for approval"))


async def test_time_moves_while_held_calls_fill_every_slot(tenant_harness):
    async with tenant_harness(**with_worker_options(max_concurrent_activities=1)) as kit:
        kit.stub(greet).takes(HOUR)
        began, step = kit.now, Step(timeout=2 * flows.HOUR)
        runs = [await kit.start_workflow(RunStep, step) for _ in range(3)]

        assert [await run.result() for run in runs] == ["hello ada"] * 3
        assert whole(HOUR, kit.now - began) == 3


async def test_the_result_of_an_update_with_start_moves_time(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        start = WithStartWorkflowOperation(
            Approval.run,
            flows.HOUR,
            id="approval",
            task_queue="tenantkit",
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        send = kit.client().execute_update_with_start_workflow

        assert await send(Approval.double, 2, start_workflow_operation=start) == 4
        assert await (await start.workflow_handle()).result() == "expired"


async def test_a_cron_workflow_runs_as_time_is_moved(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        run = await kit.start_workflow(RunStep, Step(), cron_schedule="0 * * * *")
        await kit.settle()
        at_first = len(run.calls())

        await kit.advance(3 * HOUR + timedelta(seconds=1))

        assert len(run.calls()) - at_first in (3, 4)


async def test_cancelling_a_parent_cancels_its_held_child_stub(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(flows.Child).holds().returns("never")
        parent = await kit.start_workflow(Parent, Step("Child"))
        await kit.advance(DAY)

        await parent.cancel()

        with pytest.raises(WorkflowFailureError) as failure:
            await parent.result()
        assert isinstance(failure.value.cause, CancelledError)
        assert await result_of(kit, Sleeper, flows.HOUR, 1) == 1


async def test_an_activity_can_wait_for_a_workflow_that_sleeps(tenant_harness):
    @activity.defn
    async def delegate(name: str) -> str:
        naps = await kit.client().execute_workflow(
            Sleeper.run, args=[flows.HOUR, 2], id=name, task_queue="tenantkit"
        )
        return f"{naps} naps"

    async with tenant_harness(**EVERYTHING | {"activities": [delegate]}) as kit:
        step = Step("delegate", timeout=9 * flows.HOUR)

        assert await result_of(kit, RunStep, step) == "2 naps"


@workflow.defn(sandboxed=False)
class Spins:
    @workflow.run
    async def run(self) -> None:
        while True:
            workflow.time()


async def test_workflow_code_that_never_yields_is_reported(tenant_harness):
    async with tenant_harness(workflows=[Spins]) as kit:
        with pytest.raises(Stuck) as caught:
            await result_of(kit, Spins)

    finding = only_finding(caught, "hang/workflow-task-failed")
    assert "deadlock" in finding.message
    assert "test_platforms.py" in finding.location


async def test_a_test_may_start_and_stop_a_worker_of_its_own(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        run = await kit.start_workflow(flows.Approval, None, task_queue="own")
        await asyncio.sleep(0.6)  # Stands for a slow set-up, in which the harness looks around.
        async with Worker(kit.client(), task_queue="own", workflows=[flows.Approval]):
            await kit.settle()
        await run.signal(flows.Approval.approve)

    # The server may yet hand the task to the stopped worker's last poll, but nothing completes it.
    assert kit.trace.runs[0].events[-1].kind in ("WorkflowTaskScheduled", "WorkflowTaskStarted")
