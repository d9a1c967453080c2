import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutType, WorkflowAlreadyStartedError
from temporalio.worker import Worker

from tenantkit import Fault, Inconclusive, Settings, Stuck, UsageError
from tests.runtime import flows
from tests.runtime.flows import Approval, RunStep, RunSteps, Step, greet
from tests.runtime.support import DAY, EVERYTHING, HOUR, Greetings, only_finding, result_of, whole

SLOW = Step(timeout=10 * flows.HOUR)


@pytest.fixture
def harness(tenant_harness):
    return tenant_harness(**EVERYTHING, restartable=True)


def attempts(kit):
    return [(call.ran, call.status) for call in kit.trace.calls]


def kinds_of_events(kit):
    return [event.kind for event in kit.trace.runs[0].events]


@pytest.mark.parametrize(
    ("kind", "first_attempt", "hours"),
    [
        ("fail", (False, "failed"), 0),
        ("lose-ack", (True, "timed-out"), 10),
        ("hang", (False, "timed-out"), 10),
        ("crash-before", (False, "timed-out"), 10),
        ("crash-after", (True, "timed-out"), 10),
    ],
)
@pytest.mark.parametrize("name", ["greet", "greet_in_thread"])
async def test_the_second_attempt_recovers(harness, name, kind, first_attempt, hours):
    async with harness as kit:
        kit.inject(Fault(kind, name))
        began = kit.now
        run = await kit.start_workflow(RunStep, Step(name, timeout=10 * flows.HOUR))

        assert await run.result() == "hello ada"
        assert whole(HOUR, kit.now - began) == hours
    assert attempts(kit) == [first_attempt, (True, "completed")]


@pytest.mark.parametrize(
    ("kind", "runs"), [("fail", 1), ("lose-ack", 2), ("crash-before", 1), ("crash-after", 2)]
)
async def test_a_local_activity_recovers(harness, kind, runs):
    async with harness as kit:
        kit.inject(Fault(kind, greet))
        run = await kit.start_workflow(RunStep, Step(local=True, first_retry=0.01))

        assert await run.result() == "hello ada"
        assert sum(call.ran for call in kit.calls()) == runs


async def test_fail_for_good_is_not_retried(harness):
    async with harness as kit:
        kit.inject(Fault("fail-for-good", greet))

        with pytest.raises(WorkflowFailureError):
            await result_of(kit, RunStep, Step())
    assert attempts(kit) == [(False, "failed")]


async def test_a_hang_lasts_until_the_heartbeat_timeout(harness):
    async with harness as kit:
        kit.inject(Fault("hang", greet))
        began, step = kit.now, Step(timeout=10 * flows.HOUR, heartbeat=2 * flows.HOUR, attempts=1)

        with pytest.raises(WorkflowFailureError) as failure:
            await result_of(kit, RunStep, step)

        assert failure.value.cause.cause.type == TimeoutType.HEARTBEAT
        assert whole(HOUR, kit.now - began) == 2


async def test_a_fixed_delay(harness):
    async with harness as kit:
        kit.inject(Fault("delay", greet, delay=3 * HOUR))
        await result_of(kit, RunStep, SLOW)

    [call] = kit.trace.calls
    assert whole(HOUR, call.ended - call.started) == 3


async def test_a_seeded_delay_follows_the_seed(tenant_harness):
    async def days(seed):
        async with tenant_harness(**EVERYTHING, settings=Settings(seed=seed)) as kit:
            kit.inject(Fault("delay", greet, delay=10 * DAY, up_to=900 * DAY))
            await kit.execute_workflow(RunStep, Step(timeout=24_000 * flows.HOUR))
        [call] = kit.trace.calls
        return whole(DAY, call.ended - call.started)

    first, again, other = await days(1), await days(1), await days(2)

    assert 10 <= first == again <= 900
    assert other != first


async def test_a_rate_limit_says_when_to_retry(harness):
    async with harness as kit:
        kit.inject(Fault("rate-limit", greet, delay=2 * HOUR))
        await result_of(kit, RunStep, Step())

    limited, retried = kit.trace.calls
    assert "RateLimited" in limited.error
    assert whole(HOUR, retried.started - limited.started) == 2


async def test_malformed_output_reaches_the_workflow(harness):
    async with harness as kit:
        kit.inject(Fault("malformed", greet, value="<html>"))

        assert await result_of(kit, RunStep, Step()) == "<html>"


@workflow.defn(sandboxed=False)
class Typed:
    @workflow.run
    async def run(self) -> str:
        return await workflow.execute_activity(greet, "ada", start_to_close_timeout=HOUR)


async def test_a_workflow_that_malformed_output_blocks_is_reported(tenant_harness):
    async with tenant_harness(workflows=[Typed], activities=[greet]) as kit:
        kit.inject(Fault("malformed", greet))

        with pytest.raises(Stuck) as caught:
            await result_of(kit, Typed)

    assert "malformed" in only_finding(caught, "hang/workflow-task-failed").likely


@workflow.defn(sandboxed=False)
class Quoting:
    @workflow.run
    async def run(self) -> None:
        once = RetryPolicy(maximum_attempts=1)
        try:
            await workflow.execute_activity(
                greet, "ada", start_to_close_timeout=HOUR, retry_policy=once
            )
        except ActivityError as error:
            raise RuntimeError(f"no greeting: {error.cause}") from None


async def test_a_workflow_that_crashes_quoting_an_injected_error_is_reported(tenant_harness):
    async with tenant_harness(workflows=[Quoting], activities=[greet]) as kit:
        kit.inject(Fault("fail", greet))

        with pytest.raises(Stuck) as caught:
            await result_of(kit, Quoting)

    assert "no greeting" in only_finding(caught, "hang/workflow-task-failed").message


async def test_a_fault_strikes_only_its_tenant_use_and_attempt(tenant_harness):
    async with tenant_harness(Greetings()) as kit:
        kit.inject(*(Fault("fail", greet, tenant="globex", nth=2, attempt=n) for n in (1, 2)))
        acme, globex = [await kit.start(name, steps=[Step()] * 3) for name in ("acme", "globex")]
        await acme.result()
        await globex.result()

        assert [call.attempt for call in acme.calls()] == [1, 1, 1]
        assert [call.attempt for call in globex.calls()] == [1, 1, 2, 3, 1]


@pytest.mark.parametrize("nth", [1, 2], ids=["first-task", "last-task"])
@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("fail-task", {"WorkflowTaskFailed"}),
        ("crash-before-task", {"WorkflowTaskTimedOut"}),
        ("crash-after-task", set()),
    ],
)
async def test_a_workflow_task_fault_repeats_no_step(harness, kind, mark, nth):
    async with harness as kit:
        kit.inject(Fault(kind, RunStep, nth=nth))

        assert await result_of(kit, RunStep, Step()) == "hello ada"

    assert {"WorkflowTaskFailed", "WorkflowTaskTimedOut"} & set(kinds_of_events(kit)) == mark
    assert sum(call.ran for call in kit.trace.calls) == 1
    assert [fault.kind for fault in kit.trace.faults] == [kind]


async def test_a_delayed_workflow_task_completes_late(harness):
    delay = timedelta(seconds=0.3)
    async with harness as kit:
        kit.inject(Fault("delay-task", RunStep, delay=delay))
        await result_of(kit, RunStep, Step())

    started, completed = kit.trace.runs[0].events[2:4]
    assert completed.time - started.time >= delay * 0.9


async def test_a_workflow_task_delayed_past_its_timeout_is_run_again(harness):
    async with harness as kit:
        kit.inject(Fault("delay-task", RunStep, delay=HOUR))

        assert await result_of(kit, RunStep, Step()) == "hello ada"

    assert "WorkflowTaskTimedOut" in kinds_of_events(kit)
    assert attempts(kit) == [(True, "completed")]


async def test_a_crash_during_a_human_wait_keeps_the_deadline(harness):
    async with harness as kit:
        began = kit.now
        run = await kit.start_workflow(Approval, 48 * flows.HOUR)
        await kit.advance(DAY)

        await kit.crash()

        assert await run.result() == "expired"
        assert whole(HOUR, kit.now - began) == 48


async def test_two_workers_resume_at_once(tenant_harness):
    class Counted(Greetings):
        built = 0

        def workers(self, client):
            self.built += 1
            return super().workers(client)

    async with tenant_harness(Counted(), workflow_cache=0) as kit:
        gate = kit.stub(greet).holds()
        case = await kit.start("acme", steps=[Step()] * 6)
        await kit.settle()

        await kit.crash(resume_with=2)
        gate.release()

        assert len(await case.result()) == sum(call.ran for call in case.calls()) == 6
        assert kit.adapter.built == 3


async def test_the_same_request_twice(tenant_harness):
    async with tenant_harness(Greetings()) as kit:
        gate = kit.stub(greet).holds()
        first = await kit.start("acme", key="order-1")

        with pytest.raises(WorkflowAlreadyStartedError):
            await kit.start("acme", key="order-1")

        gate.release()
        await first.result()
    assert [case.status for case in kit.trace.cases] == ["completed", "refused"]


@workflow.defn(name="RunSteps", sandboxed=False)
class SleepsFirst:
    @workflow.run
    async def run(self, steps: list[Step]) -> list[str]:
        await asyncio.sleep(1)
        return []


async def test_a_restart_on_incompatible_code_is_reported(tenant_harness):
    def new_code(client):
        return Worker(client, task_queue="greetings", workflows=[SleepsFirst], activities=[greet])

    async with tenant_harness(Greetings(), workflow_cache=0) as kit:
        gate = kit.stub(greet).holds()
        case = await kit.start("acme")
        await kit.settle()

        await kit.crash(workers=new_code)
        gate.release()

        with pytest.raises(Stuck) as caught:
            await case.result()

    assert "workflow.patched" in only_finding(caught, "hang/workflow-task-failed").likely


async def test_a_crash_leaves_no_chance_to_clean_up(tenant_harness):
    seen, begun = [], asyncio.Event()

    @activity.defn
    async def careful(name: str) -> str:
        if activity.info().attempt == 1:
            try:
                begun.set()
                await asyncio.Event().wait()
            except BaseException:
                seen.append("except")
                raise
            finally:
                seen.append("finally")
        return name

    async with tenant_harness(workflows=[RunStep], activities=[careful], workflow_cache=0) as kit:
        run = await kit.start_workflow(RunStep, Step("careful"))
        await begun.wait()

        await kit.crash()

        assert await run.result() == "ada"
        assert seen == []
    assert attempts(kit) == [(True, "timed-out"), (True, "completed")]


async def test_the_trace_records_a_fault_and_the_recovery(tenant_harness):
    async with tenant_harness(Greetings()) as kit:
        kit.inject(Fault("lose-ack", greet, nth=2))
        await (await kit.start("acme", steps=[Step()] * 2)).result()

    [fault], [run] = kit.trace.faults, kit.trace.runs
    assert (fault.kind, fault.step, fault.tenant, fault.attempt) == ("lose-ack", "greet", "acme", 1)
    scheduled = [event.id for event in run.events if event.kind == "ActivityTaskScheduled"]
    assert fault.last_durable_event == scheduled[1]
    assert fault.attempted.startswith("it ran")
    assert fault.recovery == "attempt 2 completed, the run is completed"


async def test_a_fault_that_never_fired_fails_the_test(harness):
    async def scenario():
        async with harness as kit:
            kit.inject(Fault("fail", greet, nth=3))
            await kit.execute_workflow(RunSteps, [Step()] * 2)

    with pytest.raises(Inconclusive) as caught:
        await scenario()

    assert "Fault('fail', 'greet', nth=3)" in only_finding(caught, "fault/never-fired").message


async def test_a_fault_that_cannot_work_is_refused(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        with pytest.raises(UsageError, match="restartable=True"):
            kit.inject(Fault("crash-after", greet))
        with pytest.raises(UsageError, match="restartable=True"):
            await kit.crash()
        with pytest.raises(UsageError, match="Did you mean 'greet'"):
            kit.inject(Fault("fail", "gret"))
        kit.inject(Fault("delay-task", delay=HOUR))
        with pytest.raises(UsageError, match="restartable=True"):
            await result_of(kit, RunStep, Step())


async def test_a_retry_that_has_not_begun_is_not_taken_for_a_dead_workers(harness):
    """The time-skipping server describes it as started, by the worker of the attempt before."""
    async with harness as kit:
        kit.inject(Fault("crash-before", greet))
        run = await kit.start_workflow(RunStep, Step(timeout=60, first_retry=10 * flows.HOUR))
        await kit.advance(HOUR)
        await kit._scenario.surveyor.survey(thorough=True)

        assert await run.result() == "hello ada"
    assert attempts(kit) == [(False, "timed-out"), (True, "completed")]


async def test_a_call_that_a_crash_froze_is_not_work(tenant_harness):
    @activity.defn
    async def ask(workflow_id: str) -> str:
        await activity.client().get_workflow_handle(workflow_id).execute_update("await_approval")
        return "approved"

    async with tenant_harness(**EVERYTHING | {"activities": [ask]}, workflow_cache=0) as kit:
        gate = await kit.start_workflow(flows.Approval, None)
        await kit.start_workflow(RunStep, Step("ask", gate.workflow_id, timeout=10 * flows.HOUR))
        await kit.settle()
        await kit.crash()
        await gate.signal("approve")

        await kit.advance(HOUR)

        assert [call.status for call in kit.calls()] == ["running"]
