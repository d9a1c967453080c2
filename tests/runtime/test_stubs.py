import itertools
import threading
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import ApplicationError, ChildWorkflowError
from temporalio.exceptions import TimeoutError as TemporalTimeout

from tenantkit import CheckFailed, Stuck, UsageError
from tests.runtime import flows
from tests.runtime.flows import Child, Greeter, Parent, RunStep, RunSteps, Step, greet
from tests.runtime.support import DAY, EVERYTHING, HOUR, Greetings, only_finding, result_of, whole


@pytest.mark.parametrize(
    ("target", "step"),
    [
        pytest.param(greet, Step(), id="function"),
        pytest.param("greet", Step(), id="name"),
        pytest.param(Greeter.politely, Step("greet-politely"), id="method"),
        pytest.param(Greeter().politely, Step("greet-politely"), id="bound-method"),
        pytest.param(flows.greet_in_thread, Step("greet_in_thread"), id="threaded"),
        pytest.param(greet, Step(local=True), id="local"),
        pytest.param("unwritten", Step("unwritten"), id="unregistered"),
        pytest.param("unwritten", Step("unwritten", local=True), id="unregistered-local"),
        pytest.param(greet, Step(queue="nobody-polls"), id="unpolled-queue"),
    ],
)
async def test_a_stub_answers_for_an_activity(tenant_harness, target, step):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(target).returns("stubbed")

        assert await result_of(kit, RunStep, step) == "stubbed"

        [call] = kit.calls(target)
        assert (call.args, call.stubbed, call.status) == (("ada",), True, "completed")
        assert call.kind == ("local-activity" if step.local else "activity")
    assert kit.trace.stubbed == (step.name,)


@pytest.mark.parametrize(
    ("target", "step"),
    [
        pytest.param(Child, Step("Child"), id="class"),
        pytest.param(Child.run, Step("Child"), id="run-method"),
        pytest.param("Unwritten", Step("Unwritten"), id="unregistered"),
        pytest.param("Unwritten", Step("Unwritten", queue="nobody-polls"), id="unpolled-queue"),
    ],
)
async def test_a_stub_answers_for_a_child_workflow(tenant_harness, target, step):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(target).returns("stubbed")

        assert await result_of(kit, Parent, step) == "stubbed"

        assert [(call.kind, call.args) for call in kit.calls()] == [("child", ("ada",))]


async def test_a_stubbed_child_can_take_time_and_fail(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(Child).takes(DAY).raises(ApplicationError("no", type="Refused"))
        began = kit.now

        with pytest.raises(WorkflowFailureError) as failure:
            await result_of(kit, Parent, Step("Child"))

        assert isinstance(failure.value.cause, ChildWorkflowError)
        assert failure.value.cause.cause.type == "Refused"
        assert whole(HOUR, kit.now - began) == 24


async def test_a_child_that_no_stub_matches_runs_for_real(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(Child, when=lambda name: name == "bob").returns("stubbed")

        assert await result_of(kit, Parent, Step("Child", "ada")) == "child says hello ada"
        assert await result_of(kit, Parent, Step("Child", "bob")) == "stubbed"


async def test_a_workflow_can_be_tested_with_no_real_activity(tenant_harness):
    async with tenant_harness(workflows=[RunStep]) as kit:
        kit.stub(greet).runs(str.upper)

        assert await result_of(kit, RunStep, Step()) == "ADA"


async def test_real_and_stubbed_activities_mix(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(greet).returns("stubbed")

        steps = [Step(), Step("greet_in_thread"), Step("greet-politely")]
        assert await result_of(kit, RunSteps, steps) == ["stubbed", "hello ada", "good day ada"]
        assert [call.stubbed for call in kit.calls()] == [True, False, False]


async def test_a_stub_for_one_tenant_beats_a_later_one_for_all(tenant_harness):
    async with tenant_harness(Greetings()) as kit:
        kit.stub(greet, tenant="acme").returns("for acme")
        kit.stub(greet).returns("for all")
        acme, globex = await kit.start("acme"), await kit.start("globex")

        assert (await acme.result(), await globex.result()) == (["for acme"], ["for all"])
        assert [call.workflow_id for call in kit.calls(greet, tenant="acme")] == ["acme/case-1"]


async def test_each_tenant_goes_through_a_sequence_whose_last_answer_repeats(tenant_harness):
    async with tenant_harness(Greetings()) as kit:
        kit.stub(greet).returns("a", times=2).returns("b")
        cases = [await kit.start(tenant, steps=[Step()] * 4) for tenant in ("acme", "globex")]

        assert [await case.result() for case in cases] == [["a", "a", "b", "b"]] * 2


async def test_an_adapters_default_gives_way_to_a_tests_stub_and_may_go_unused(tenant_harness):
    class WithDefaults(Greetings):
        def stubs(self, kit):
            kit.stub(greet).returns("default")
            kit.stub(Child).returns("never asked")

    async with tenant_harness(WithDefaults()) as kit:
        kit.stub(greet, tenant="acme").returns("the test's")

        assert await (await kit.start("acme")).result() == ["the test's"]
        assert await (await kit.start("globex")).result() == ["default"]


async def test_a_function_answers_where_the_real_activity_would_run(tenant_harness):
    async def with_attempt(name):
        return f"{name} {activity.info().attempt}"

    def with_thread(name):
        return f"{activity.info().activity_type} {threading.current_thread().name != 'MainThread'}"

    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(greet).runs(with_attempt)
        kit.stub(flows.greet_in_thread).runs(with_thread).runs(with_attempt)

        steps = [Step(), Step("greet_in_thread"), Step("greet_in_thread")]
        assert await result_of(kit, RunSteps, steps) == ["ada 1", "greet_in_thread True", "ada 1"]


async def test_when_matches_on_arguments(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(greet, when=lambda name: name == "bob").returns("not you")

        steps = [Step(argument="ada"), Step(argument="bob")]
        assert await result_of(kit, RunSteps, steps) == ["hello ada", "not you"]


async def test_a_slip_in_when_fails_the_test_and_is_not_retried(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(greet, when=lambda name: name.nmae).returns("never")

        with pytest.raises(AttributeError, match="nmae"):
            await result_of(kit, RunStep, Step())


async def test_a_failed_assertion_in_a_stub_fails_the_test(tenant_harness):
    def expects_bob(name):
        assert name == "bob", "the wrong name"

    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(greet).runs(expects_bob)

        with pytest.raises(AssertionError, match="the wrong name"):
            await result_of(kit, RunStep, Step(attempts=1))


async def test_the_call_log_shows_a_retry_schedule(tenant_harness):
    async with tenant_harness(Greetings()) as kit:
        kit.stub(greet).raises(ConnectionError("down"), times=3).runs_real()

        await (await kit.start("acme", steps=[Step(first_retry=flows.HOUR)])).result()

        calls = kit.calls(greet)
        assert [(call.attempt, call.status) for call in calls] == [
            (1, "failed"),
            (2, "failed"),
            (3, "failed"),
            (4, "completed"),
        ]
        waits = [whole(HOUR, b.started - a.started) for a, b in itertools.pairwise(calls)]
        assert waits == [1, 2, 4]
        assert {(call.tenant, call.task_queue) for call in calls} == {("acme", "greetings")}
        assert calls[0].error == "ConnectionError: down"


@pytest.mark.parametrize("name", ["greet", "greet_in_thread"])
@pytest.mark.parametrize("heartbeat", [None, flows.HOUR], ids=["silent", "heartbeating"])
async def test_a_stub_takes_virtual_time(tenant_harness, name, heartbeat):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(name).takes(3 * HOUR)

        step = Step(name, timeout=9 * flows.HOUR, heartbeat=heartbeat)
        assert await result_of(kit, RunStep, step) == "hello ada"

        [call] = kit.calls()
        assert whole(HOUR, call.ended - call.started) == 3


async def test_a_stub_that_takes_too_long_is_timed_out_by_the_server(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        kit.stub(greet).takes(DAY).returns("late")

        with pytest.raises(WorkflowFailureError) as failure:
            await result_of(kit, RunStep, Step(timeout=flows.HOUR, attempts=2))

        assert isinstance(failure.value.cause.cause, TemporalTimeout)
    assert [call.status for call in kit.trace.calls] == ["timed-out", "timed-out"]


@pytest.mark.parametrize(
    "step", [Step(), Step("greet_in_thread"), Step(local=True)], ids=["async", "threaded", "local"]
)
async def test_a_stub_holds_calls_until_released(tenant_harness, step):
    async with tenant_harness(**EVERYTHING) as kit:
        gate = kit.stub(step.name).holds()
        runs = [await kit.start_workflow(RunStep, step) for _ in range(2)]
        await kit.settle()
        assert gate.held == 2
        assert [call.ran for call in kit.calls()] == [False, False]

        gate.release()

        assert [await run.result() for run in runs] == ["hello ada"] * 2
        assert gate.held == 0


async def test_a_call_held_after_its_work_has_had_its_effect(tenant_harness):
    done = []
    async with tenant_harness(**EVERYTHING) as kit:
        gate = kit.stub(greet).runs(lambda name: done.append(name) or "done").holds(after=True)
        run = await kit.start_workflow(RunStep, Step())
        await kit.settle()
        assert (done, kit.calls()[0].status) == (["ada"], "running")

        gate.release()

        assert await run.result() == "done"


async def test_an_answer_given_while_a_call_is_held_is_the_one_that_it_gets(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        gate = kit.stub(greet).holds()
        run = await kit.start_workflow(RunStep, Step())
        await kit.settle()

        kit.stub(greet).returns("decided later")
        gate.release()

        assert await run.result() == "decided later"


async def test_a_removed_stub_takes_no_more_calls(tenant_harness):
    async with tenant_harness(**EVERYTHING) as kit:
        stub = kit.stub(greet).returns("stubbed")
        assert await result_of(kit, RunStep, Step()) == "stubbed"

        stub.remove()

        assert await result_of(kit, RunStep, Step()) == "hello ada"


async def test_misuse_is_refused_on_the_line_that_does_it(tenant_harness):
    async with tenant_harness(Greetings()) as kit:
        with pytest.raises(UsageError, match="Did you mean 'greet'"):
            kit.stub("gret")
        with pytest.raises(UsageError, match="Did you mean 'greet'"):
            kit.calls("gret")
        with pytest.raises(UsageError, match="Did you mean 'acme'"):
            kit.stub(greet, tenant="acne")
        with pytest.raises(UsageError, match="not an activity"):
            kit.stub(print)

        stub = kit.stub(greet)
        with pytest.raises(UsageError, match="Fault"):
            stub.raises(TemporalTimeout)
        for no_exception in ("down", str):
            with pytest.raises(UsageError, match="takes an exception"):
                stub.raises(no_exception)
        with pytest.raises(UsageError, match="takes a function"):
            stub.runs("hello")
        for no_duration in (5, timedelta(seconds=-1)):
            with pytest.raises(UsageError, match="timedelta"):
                stub.takes(no_duration)
        with pytest.raises(UsageError, match="counts from 1"):
            stub.returns("hello", times=0)
        await (await kit.start("acme")).result()


async def test_an_unused_stub_fails_and_names_its_line(tenant_harness):
    async def scenario():
        async with tenant_harness(Greetings()) as kit:
            kit.stub(greet, tenant="globex").returns("unused")
            await (await kit.start("acme")).result()

    with pytest.raises(CheckFailed) as caught:
        await scenario()

    finding = only_finding(caught, "stub/unused")
    assert "greet for globex" in finding.message
    assert finding.location.endswith(f"test_stubs.py:{scenario.__code__.co_firstlineno + 2}")


async def test_strict_mode_refuses_an_activity_without_a_stub(tenant_harness):
    async with tenant_harness(**EVERYTHING, strict=True) as kit:
        kit.stub(greet).runs_real()
        assert await result_of(kit, RunStep, Step()) == "hello ada"

        with pytest.raises(Stuck) as caught:
            await result_of(kit, RunStep, Step("greet_in_thread"))

    assert "greet_in_thread" in only_finding(caught, "stub/missing").message
    assert not kit.calls("greet_in_thread")[0].ran
