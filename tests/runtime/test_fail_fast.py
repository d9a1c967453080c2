"""Each of these would hang a bare test."""

import asyncio
import sys
import threading
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.client import WorkflowFailureError

from tenantkit import Fault, Stuck
from tenantkit.runtime.controls.disturbances import end_crashes_with_faults
from tests.runtime import flows
from tests.runtime.flows import (
    Approval,
    Buggy,
    BuggyLater,
    OtherInReplay,
    Parent,
    RunStep,
    Step,
    greet,
)
from tests.runtime.support import DAY, EVERYTHING, line_of, only_finding, result_of

THIS_FILE = sys.modules[__name__]


@pytest.fixture
def stuck(tenant_harness):
    """Runs a workflow that cannot finish, and gives the finding, which must have this code."""

    async def run(code, workflow, *args, prepare=lambda kit: None, harness=(), **options):
        async def scenario():
            async with tenant_harness(**EVERYTHING | dict(harness)) as kit:
                prepare(kit)
                await kit.execute_workflow(workflow, *args, **options)

        with pytest.raises(Stuck) as caught:
            await scenario()
        return only_finding(caught, code)

    return run


async def test_an_exception_in_workflow_code(stuck):
    finding = await stuck("hang/workflow-task-failed", Buggy)

    assert "KeyError" in finding.message
    assert finding.location.endswith(line_of("the bug is here"))


@pytest.mark.parametrize("workflow_id", ["plain", "größe/名前/🙂"])
@pytest.mark.parametrize("cache", [0, 100])
async def test_an_exception_in_a_task_that_directly_follows_another(stuck, cache, workflow_id):
    finding = await stuck(
        "hang/workflow-task-failed",
        BuggyLater,
        prepare=lambda kit: kit.stub(greet).takes(timedelta(seconds=2)),
        harness={"workflow_cache": cache},
        id=workflow_id,
    )

    assert "KeyError" in finding.message
    assert finding.location.endswith(line_of("the later bug is here"))


async def _crash_before_a_replay(tenant_harness, raises, *, cached=False, **options):
    async with tenant_harness(workflows=[OtherInReplay], activities=[greet], **options) as kit:
        kit.inject(Fault("crash-before-task", "OtherInReplay", nth=2))
        if cached:
            end_crashes_with_faults(kit)
        await kit.execute_workflow(OtherInReplay, raises)


async def test_an_exception_in_the_replay_for_a_tasks_second_attempt(tenant_harness):
    with pytest.raises(Stuck) as caught:
        await _crash_before_a_replay(tenant_harness, True, restartable=True)

    assert "KeyError" in only_finding(caught, "hang/workflow-task-failed").message


async def test_nondeterminism_in_a_second_attempt_on_a_worker_with_a_cache(tenant_harness):
    with pytest.raises(Stuck) as caught:
        await _crash_before_a_replay(tenant_harness, False, cached=True, restartable=True)

    message = only_finding(caught, "hang/workflow-task-failed").message
    assert ("Nondeterminism" in message, "Failure {" in message) == (True, False)


@pytest.mark.slow
async def test_nondeterminism_that_the_sdk_does_not_report_explains_the_hang(tenant_harness):
    with pytest.raises(Stuck) as caught:
        await _crash_before_a_replay(tenant_harness, False, restartable=True, timeout=8)

    codes = [finding.code for finding in caught.value.findings]
    assert codes == ["hang/deadline", "replay/nondeterminism"]


async def test_an_unregistered_workflow(stuck):
    finding = await stuck("hang/unregistered-workflow", "RunStap", Step())

    assert "Did you mean 'RunStep'" in finding.message


async def test_an_unregistered_child_workflow(stuck):
    finding = await stuck("hang/unregistered-workflow", Parent, Step("Chilt"))

    assert "Did you mean 'Child'" in finding.message
    assert finding.location.endswith(line_of("starts the child"))


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_an_unregistered_activity(stuck, local):
    finding = await stuck("hang/unregistered-activity", RunStep, Step("gret", local=local))

    assert "Did you mean 'greet'" in finding.message
    assert finding.location.endswith(line_of("local" if local else "remote"))


async def test_a_stub_that_always_raises(stuck):
    def prepare(kit):
        kit.stub(greet).raises(ConnectionError("down"))  # the stub is set here

    finding = await stuck("hang/endless-retry", RunStep, Step(), prepare=prepare)

    assert "ConnectionError: down" in finding.detail
    assert finding.location.endswith(line_of("the stub is set here", THIS_FILE))


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_an_activity_that_always_raises(stuck, local):
    finding = await stuck("hang/endless-retry", RunStep, Step("broken", local=local))

    assert finding.location.endswith(line_of("broken raises here"))


@pytest.mark.parametrize("local", [False, True], ids=["remote", "local"])
async def test_arguments_that_do_not_decode(stuck, local):
    finding = await stuck("contract/arguments", RunStep, Step(argument={"a": 1}, local=local))

    assert "greet" in finding.message
    assert finding.location.endswith(line_of("local" if local else "remote"))


async def test_an_activity_on_a_queue_that_nobody_polls(stuck):
    finding = await stuck("hang/unpolled-queue", RunStep, Step(queue="tenantkid"))

    assert "Did you mean 'tenantkit'" in finding.message
    assert finding.location.endswith(line_of("remote"))


async def test_a_workflow_on_a_queue_that_nobody_polls(stuck):
    finding = await stuck("hang/unpolled-queue", RunStep, Step(), task_queue="elsewhere")

    assert "RunStep from task queue elsewhere" in finding.message


async def test_a_signal_that_never_comes(stuck):
    finding = await stuck("hang/waits-forever", Approval, None)

    assert finding.location.endswith(line_of("waits for approval"))


async def test_an_update_that_never_answers(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        run = await kit.start_workflow(Approval, None)
        assert await run.update(Approval.double, 2) == 4

        with pytest.raises(Stuck) as caught:
            await run.update(Approval.await_approval)

    finding = only_finding(caught, "hang/waits-forever")
    assert "await_approval" in finding.message
    assert finding.location.endswith(line_of("the update waits here"))


async def test_a_call_that_is_never_released(stuck):
    finding = await stuck(
        "hang/waits-forever",
        RunStep,
        Step(timeout=10 * 365 * 24 * flows.HOUR),
        prepare=lambda kit: kit.stub(greet).holds(),
    )

    assert "release" in finding.likely


async def test_a_blocked_event_loop(stuck):
    @activity.defn
    async def blocking(name: str) -> str:
        threading.Event().wait()  # blocks here
        return name

    harness = {"activities": [blocking], "timeout": 5}
    finding = await stuck("hang/blocked-loop", RunStep, Step("blocking"), harness=harness)

    assert finding.location.endswith(line_of("blocks here", THIS_FILE))


async def test_an_endless_activity(stuck):
    finding = await stuck("hang/deadline", RunStep, Step("endless"), harness={"timeout": 5})

    assert finding.location.endswith(line_of("endless waits here"))


async def test_an_endless_threaded_activity(stuck):
    test_is_over = threading.Event()

    @activity.defn
    def endless_thread(name: str) -> str:
        test_is_over.wait()  # the thread waits here
        return name

    harness = {"activities": [endless_thread], "timeout": 5}
    try:
        finding = await stuck("hang/deadline", RunStep, Step("endless_thread"), harness=harness)
    finally:
        test_is_over.set()

    assert finding.location.endswith(line_of("the thread waits here", THIS_FILE))


async def test_a_problem_reaches_a_test_that_waits_on_something_else(tenant_harness):
    async def scenario():
        async with tenant_harness(**EVERYTHING) as kit:
            await kit.start_workflow(Buggy)
            await asyncio.Event().wait()

    with pytest.raises(Stuck) as caught:
        await scenario()

    only_finding(caught, "hang/workflow-task-failed")


async def test_a_problem_fails_a_test_that_never_looked(tenant_harness):
    with pytest.raises(Stuck) as caught:
        async with tenant_harness(**EVERYTHING) as kit:
            await kit.start_workflow(Buggy)

    only_finding(caught, "hang/workflow-task-failed")


async def test_failures_that_the_test_declared_are_no_endless_retry(tenant_harness):
    async with tenant_harness(**EVERYTHING, max_attempts=2) as kit:
        kit.inject(*(Fault("fail", greet, attempt=attempt) for attempt in (1, 2, 3)))
        kit.stub(greet).raises(ConnectionError, times=3).returns("at last")

        assert await result_of(kit, RunStep, Step()) == "at last"
        assert len(kit.calls()) == 7


@pytest.mark.parametrize("limit", [{"attempts": 4}, {"overall": 10 * flows.HOUR}], ids=str)
async def test_a_policy_that_gives_up_is_no_endless_retry(tenant_harness, limit):
    async with tenant_harness(**EVERYTHING, max_attempts=2) as kit:
        run = await kit.start_workflow(RunStep, Step("broken", first_retry=flows.HOUR, **limit))

        with pytest.raises(WorkflowFailureError):
            await run.result()
        assert len(kit.calls()) == 4


async def test_a_declared_outage_is_no_unpolled_queue(tenant_harness):
    async with tenant_harness(**EVERYTHING, workflow_cache=0) as kit:
        await kit.stop_workers()
        run = await kit.start_workflow(RunStep, Step())
        await kit.advance(DAY)
        assert kit.calls() == []

        await kit.start_workers()

        assert await run.result() == "hello ada"


async def test_awaiting_a_result_during_an_outage_says_so(tenant_harness):
    async with tenant_harness(**EVERYTHING, workflow_cache=0) as kit:
        await kit.stop_workers()
        run = await kit.start_workflow(RunStep, Step())

        with pytest.raises(Stuck) as caught:
            await run.result()

    assert "start_workers" in only_finding(caught, "hang/waits-forever").likely


async def test_an_update_sent_during_an_outage_is_answered_after_it(tenant_harness):
    async with tenant_harness(**EVERYTHING, workflow_cache=0) as kit:
        run = await kit.start_workflow(Approval, None)
        await kit.settle()
        await kit.stop_workers()
        answer = asyncio.ensure_future(run.update(Approval.double, 2))
        await kit.settle()
        assert not answer.done()

        await kit.start_workers()

        assert await answer == 4


async def test_awaiting_an_update_during_an_outage_says_so(tenant_harness):
    async with tenant_harness(**EVERYTHING, workflow_cache=0) as kit:
        run = await kit.start_workflow(Approval, None)
        await kit.settle()
        await kit.stop_workers()

        with pytest.raises(Stuck) as caught:
            await run.update(Approval.double, 2)

    assert "start_workers" in only_finding(caught, "hang/waits-forever").likely
