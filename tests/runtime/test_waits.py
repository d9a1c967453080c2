"""A wait ends on facts, or else says that it gave up. Real time accuses nobody."""

import _thread
import asyncio
import signal
import socket
import threading
import time
from dataclasses import replace
from datetime import timedelta
from unittest import mock

import freezegun
import psutil
import pytest
from temporalio import workflow
from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateStage
from temporalio.worker import Worker

from tenantkit import Harness, ServerError, Stuck, UsageError
from tenantkit.adapter import policy_of
from tenantkit.checks.comparison import check_unchanged
from tenantkit.runtime.state.limits import Limits
from tests.replay.knobs import compute_while_starved
from tests.runtime import flows
from tests.runtime.flows import Approval, Step
from tests.runtime.support import HOUR, SANDBOX, Greetings, line_of, only_finding, whole

stalls: list[float] = []


@workflow.defn(sandboxed=False)
class Ticker:
    """Sleeps a minute at a time, forever if `ticks` is negative, and then approves a run."""

    @workflow.run
    async def run(self, ticks: int, then_approve: str | None, with_steps: bool) -> None:
        while ticks:
            ticks -= 1
            await asyncio.sleep(60)
            if with_steps:
                await flows.begin(Step())
        if then_approve:
            await workflow.get_external_workflow_handle(then_approve).signal("approve")


@workflow.defn(sandboxed=False)
class Steps:
    """Runs activities in a row, forever if `count` is negative."""

    @workflow.run
    async def run(self, count: int) -> None:
        while count:
            count -= 1
            await flows.begin(Step())


@workflow.defn(sandboxed=False)
class Recall:
    @workflow.run
    async def run(self) -> None:
        await workflow.get_external_workflow_handle("nobody").cancel()


@workflow.defn(sandboxed=False)
class Desk:
    def __init__(self) -> None:
        self._asked = False

    @workflow.run
    async def run(self, continues: bool) -> None:
        await workflow.wait_condition(lambda: continues and self._asked)
        workflow.continue_as_new(False)

    @workflow.update
    async def cool_off(self, seconds: float) -> str:
        self._asked = True
        await asyncio.sleep(seconds)
        return "confirmed"


@workflow.defn(sandboxed=False)
class Starved:
    """Stands for workflow code on a machine that gives it no CPU."""

    @workflow.run
    async def run(self) -> str:
        if stalls:
            time.sleep(stalls.pop())  # noqa: ASYNC251
        return "done"

    @workflow.query
    def status(self) -> str:
        if stalls:
            time.sleep(stalls.pop())
        return "fine"


@workflow.defn(sandboxed=False)
class Slow:
    """Creeps on, as code does on a starved machine, or else blocks."""

    @workflow.run
    async def run(self, pause: float) -> None:
        for _ in range(round(5 / pause)):
            time.sleep(pause)  # noqa: ASYNC251


@workflow.defn(sandboxed=False)
class Heavy:
    """Computes for this much CPU time, with a quarter of a core."""

    @workflow.run
    async def run(self, seconds: float) -> None:
        compute_while_starved(seconds)


@pytest.fixture
def harness(tenant_harness):
    def build(**options):
        workflows = [Approval, Ticker, Steps, Desk, Starved]
        return tenant_harness(workflows=workflows, activities=[flows.greet], **options)

    return build


async def stuck_finding(code, awaitable):
    with pytest.raises(Stuck) as caught:
        await awaitable
    return only_finding(caught, code)


async def test_a_neighbour_wakes_the_run_after_many_timers(harness):
    async with harness() as kit:
        waiting = await kit.start_workflow(Approval, None)
        await kit.start_workflow(Ticker, 100, waiting.workflow_id, False)

        assert await waiting.result() == "approved"


async def test_a_neighbours_endless_timers_are_given_up_on(harness, monkeypatch):
    monkeypatch.setattr(Limits, "unrelated_jumps", 20)
    async with harness() as kit:
        waiting = await kit.start_workflow(Approval, None)
        await kit.start_workflow(Ticker, -1, None, False)

        assert not await waiting.ends()
        finding = await stuck_finding("hang/gave-up", waiting.result())

    assert finding.severity == "inconclusive"
    assert "after 20 time jumps" in finding.message
    assert finding.location.endswith(line_of("waits for approval"))


class Reviewed(Greetings):
    def workers(self, client):
        return Worker(client, task_queue="q", workflows=[Approval, Ticker], workflow_runner=SANDBOX)

    async def start(self, client, case):
        return await client.start_workflow(Approval.run, None, id=case.key, task_queue="q")


@pytest.mark.parametrize(("ticks", "severity"), [(-1, "inconclusive"), (3, "violation")])
async def test_a_case_that_was_given_up_on_is_not_accused(
    tenant_harness, monkeypatch, ticks, severity
):
    monkeypatch.setattr(Limits, "unrelated_jumps", 10)
    async with tenant_harness(Reviewed(), checks=[]) as kit:
        await kit.start_workflow(Ticker, ticks, None, False)
        assert not await (await kit.start("acme")).ends()
    [case] = kit.trace.cases
    usual = replace(kit.trace, cases=(replace(case, status="completed"),))

    verdict = check_unchanged(
        [usual], kit.trace, policy_of(kit.adapter), tenant="acme", code="a/b", when="", likely=""
    )

    assert [finding.severity for finding in verdict.findings] == [severity]


async def test_a_run_waits_for_ever_once_its_neighbours_timers_have_stopped(harness):
    async with harness() as kit:
        waiting = await kit.start_workflow(Approval, None)
        neighbour = await kit.start_workflow(Ticker, 5, None, False)

        finding = await stuck_finding("hang/waits-forever", waiting.result())

        assert (await neighbour.handle.describe()).close_time is not None
    assert finding.severity == "violation"


async def test_a_timer_that_real_time_cannot_reach_proves_nothing(harness, on_dev):
    async with harness(settings=on_dev) as kit:
        waiting = await kit.start_workflow(Approval, None)
        await kit.start_workflow(Ticker, 1, waiting.workflow_id, False)

        assert "real time" in (await stuck_finding("hang/gave-up", waiting.result())).message


async def test_a_message_sent_during_the_last_look_still_counts(harness, monkeypatch):
    monkeypatch.setattr(Limits, "grace", 0)
    async with harness() as kit:
        run = await kit.start_workflow(Approval, None)
        driver = kit._scenario.driver
        beyond_hope, survey = driver._beyond_hope, driver._surveyor.survey

        async def survey_then_approve(**options):
            found = await survey(**options)
            if found[1]:
                monkeypatch.undo()
                await run.signal("approve")
            return found

        async def last_look(stretch):
            monkeypatch.setattr(driver._surveyor, "survey", survey_then_approve)
            return await beyond_hope(stretch)

        monkeypatch.setattr(driver, "_beyond_hope", last_look)

        assert await run.result() == "approved"


@pytest.mark.parametrize("run_timeout", [None, timedelta(days=1)])
async def test_a_thread_that_hands_its_message_to_the_loop_and_ends_just_before_a_look(
    harness, monkeypatch, run_timeout
):
    monkeypatch.setattr(Limits, "grace", 0)
    async with harness() as kit:
        run = await kit.start_workflow(Approval, None, run_timeout=run_timeout)
        driver, loop = kit._scenario.driver, asyncio.get_running_loop()

        async def approve():
            await asyncio.sleep(0.2)
            await run.signal("approve")

        def hand_over_then_look(*args):
            monkeypatch.undo()
            sending = (approve(), loop)
            sender = threading.Thread(target=asyncio.run_coroutine_threadsafe, args=sending)
            sender.start()
            sender.join()
            return driver._look_at_others(*args)

        monkeypatch.setattr(driver, "_look_at_others", hand_over_then_look)

        assert await run.result() == "approved"


@pytest.mark.parametrize("sender", ["task", "thread", "call_later"])
@pytest.mark.parametrize("run_timeout", [None, timedelta(days=1)])
async def test_a_slow_sender_in_the_test_may_still_wake_the_run(
    harness, monkeypatch, sender, run_timeout
):
    monkeypatch.setattr(Limits, "grace", 0)
    loop = asyncio.get_running_loop()
    async with harness() as kit:
        run = await kit.start_workflow(Approval, None, run_timeout=run_timeout)

        async def approve(after):
            await asyncio.sleep(after)
            await run.signal("approve")

        def from_a_thread():
            asyncio.run_coroutine_threadsafe(approve(0), loop)

        if sender == "task":
            sending = asyncio.create_task(approve(1))
        elif sender == "call_later":
            sending = loop.call_later(1, from_a_thread)
        else:
            (sending := threading.Timer(1, from_a_thread)).start()

        assert await run.result() == "approved", sending


async def test_the_tests_own_timeout_does_not_hold_back_a_runs(harness, monkeypatch):
    monkeypatch.setattr(Limits, "patience", 3600)
    async with harness(timeout=7200) as kit, asyncio.timeout(600):
        run = await kit.start_workflow(Approval, None, run_timeout=timedelta(days=1))

        assert await run.ends()


@pytest.mark.parametrize(
    "patch",
    [
        lambda: freezegun.freeze_time("2020-01-01"),
        lambda: mock.patch("asyncio.sleep"),
        lambda: mock.patch("time.perf_counter", side_effect=[]),
    ],
    ids=["freezegun", "sleep", "perf_counter"],
)
async def test_a_patched_clock_does_not_reach_the_harness(harness, patch):
    async with harness() as kit:
        with patch():
            run = await kit.start_workflow(Approval, None)
            await kit.advance(timedelta(days=1))
            await run.signal("approve")

            assert await run.result() == "approved"


async def test_a_cancellation_that_the_server_never_answers_accuses_nobody(monkeypatch):
    monkeypatch.setattr(Limits, "grace", 0)
    async with Harness(workflows=[Recall]) as kit:
        finding = await stuck_finding("hang/gave-up", kit.execute_workflow(Recall))

    assert "its request to cancel nobody" in finding.message


async def test_a_task_that_never_stops_is_given_up_on_and_named(harness, monkeypatch):
    monkeypatch.setattr(Limits, "patience", 0)

    async def poll_for_ever():
        await asyncio.sleep(3600)

    async with harness() as kit:
        run = await kit.start_workflow(Approval, None)
        polling = asyncio.create_task(poll_for_ever())
        finding = await stuck_finding("hang/gave-up", run.result())
        polling.cancel()

    assert "poll_for_ever" in finding.message


async def test_a_thread_that_python_learns_of_late_is_no_sender(harness, monkeypatch):
    monkeypatch.setattr(Limits, "grace", 0)
    is_known, (theirs, ours) = threading.Event(), socket.socketpair()

    def receive():
        threading.current_thread()
        is_known.set()
        theirs.recv(1)

    with theirs, ours:
        async with harness() as kit:
            run = await kit.start_workflow(Approval, None)
            _thread.start_new_thread(receive, ())
            await asyncio.to_thread(is_known.wait)

            assert await stuck_finding("hang/waits-forever", run.result())


async def test_tasks_that_only_wait_for_each_other_wake_nothing(harness):
    async with harness() as kit:
        runs = [await kit.start_workflow(Approval, None) for _ in range(2)]
        results = await asyncio.gather(*(run.result() for run in runs), return_exceptions=True)

    assert [result.codes for result in results] == [{"hang/waits-forever"}] * 2


@pytest.mark.parametrize(
    ("flow", "args", "limit", "words"),
    [
        (Ticker, (-1, None, False), "jumps", "time jumps (the limit is 10)"),
        (Steps, (-1,), "workflow_tasks", "workflow tasks (the limit is 10)"),
    ],
)
async def test_an_endless_loop_ends_at_a_stated_limit(
    harness, monkeypatch, flow, args, limit, words
):
    monkeypatch.setattr(Limits, limit, 10)
    async with harness(timeout=8) as kit:
        finding = await stuck_finding("hang/deadline", kit.execute_workflow(flow, *args))

    assert words in finding.message
    assert finding.severity == "inconclusive"


@pytest.mark.slow
async def test_a_long_run_of_activities_is_not_given_up_on(monkeypatch):
    """With a sixth of the default timeout, this stands for 5,000 activities."""
    monkeypatch.setattr(Limits, "whole_wait", Limits().whole_wait)
    async with Harness(workflows=[Steps], activities=[flows.greet], timeout=10) as kit:
        await kit.execute_workflow(Steps, 834)

    assert len(kit.trace.calls) == 834


def test_the_default_limits_allow_what_a_real_server_does():
    events_of_a_history, events_of_a_step, minutes_of_a_day = 51_200, 6, 1440

    assert Limits().workflow_tasks > events_of_a_history / events_of_a_step
    assert Limits().unrelated_jumps > minutes_of_a_day


@pytest.mark.parametrize("with_steps", [False, True])
async def test_a_looping_runs_next_timer_is_known_without_its_history(harness, with_steps):
    async with harness() as kit:
        await kit.start_workflow(Ticker, 50, None, with_steps)
        await kit.settle()
        scenario = kit._scenario
        await scenario.watchdog.stop()
        first, _ = await scenario.surveyor.survey(thorough=True)
        [run] = scenario.state.runs.open()
        fetched, timekeeper = len(run.events), scenario.server.timekeeper(scenario.state)

        while kit.now < (moment := first.next_due + timedelta(seconds=150)):
            await timekeeper.move_towards(moment, 0)
        later, _ = await scenario.surveyor.survey()

        assert len(run.events) == fetched
        assert timedelta(0) < later.next_due - kit.now <= timedelta(seconds=60)


@pytest.mark.parametrize("way", ["execute", "start"])
async def test_an_update_whose_handler_sleeps_is_answered(harness, way):
    async with harness() as kit:
        run, began = await kit.start_workflow(Desk, False), kit.now
        if way == "execute":
            answer = run.update(Desk.cool_off, flows.HOUR)
        else:
            accepted = WorkflowUpdateStage.ACCEPTED
            started = run.handle.start_update(Desk.cool_off, flows.HOUR, wait_for_stage=accepted)
            answer = (await started).result()

        assert await answer == "confirmed"
        assert whole(HOUR, kit.now - began) == 1


async def test_an_update_in_the_background_leaves_time_to_the_test(harness):
    async with harness() as kit:
        run = await kit.start_workflow(Desk, False)
        answer = asyncio.create_task(run.update(Desk.cool_off, 2 * flows.HOUR))

        await kit.advance(HOUR)
        assert not answer.done()

        await kit.advance(2 * HOUR)
        assert answer.done()
        assert await answer == "confirmed"


@pytest.mark.filterwarnings("ignore::temporalio.workflow.UnfinishedUpdateHandlersWarning")
async def test_an_update_cut_off_by_continue_as_new_gets_the_servers_error(on_each_server):
    async with on_each_server(workflows=[Desk]) as kit:
        run = await kit.start_workflow(Desk, True)

        with pytest.raises(WorkflowUpdateFailedError) as caught:
            await run.update(Desk.cool_off, flows.HOUR)

    assert caught.value.cause.type == "AcceptedUpdateCompletedWorkflow"


async def test_one_stalled_workflow_task_is_retried(on_each_server):
    stalls[:] = [2.5]
    async with on_each_server(workflows=[Starved]) as kit:
        assert await kit.execute_workflow(Starved) == "done"

    assert "WorkflowTaskFailed" in [event.kind for event in kit.trace.runs[0].events]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pause", "code", "severity"),
    [(0.02, "hang/deadline", "inconclusive"), (2.5, "hang/workflow-task-failed", "violation")],
    ids=["starved", "blocked"],
)
async def test_stalls_in_a_row_accuse_only_code_that_is_seen_to_cause_them(
    on_each_server, pause, code, severity
):
    async with on_each_server(workflows=[Slow]) as kit:
        finding = await stuck_finding(code, kit.execute_workflow(Slow, pause))

    assert finding.severity == severity
    assert "test_waits.py" in finding.location


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "code"), [(0.6, "hang/deadline"), (1e6, "hang/workflow-task-failed")]
)
async def test_starved_code_is_accused_only_once_its_cpu_time_shows_a_spin(
    tenant_harness, seconds, code
):
    async with tenant_harness(workflows=[Heavy]) as kit:
        finding = await stuck_finding(code, kit.execute_workflow(Heavy, seconds))

    assert "test_waits.py" in finding.location


@pytest.mark.slow
async def test_workflow_code_that_stays_blocked_is_reported(harness):
    stalls[:] = [11]
    async with harness(timeout=8) as kit:
        finding = await stuck_finding("hang/workflow-task-failed", kit.execute_workflow(Starved))

    assert "test_waits.py" in finding.location


@pytest.mark.parametrize("pauses", [[2.5], [2.5, 0]], ids=["in its replay", "in its handler"])
async def test_one_stalled_query_is_asked_again(harness, pauses):
    async with harness() as kit:
        run = await kit.start_workflow(Starved)
        await run.result()
        stalls[:] = pauses

        assert await run.query(Starved.status) == "fine"

    assert not stalls


@pytest.mark.slow
async def test_a_server_that_stops_answering_is_named(on_each_server):
    async def scenario():
        async with on_each_server(workflows=[Approval], timeout=8) as kit:
            run = await kit.start_workflow(Approval, None)
            port = kit.client().service_client.config.target_host.rpartition(":")[2]
            [server] = [child for child in psutil.Process().children() if port in child.cmdline()]
            server.send_signal(signal.SIGSTOP)
            await run.result()

    with pytest.raises(ServerError, match="has stopped answering"):
        await scenario()


@pytest.mark.parametrize("use", ["harness", "client"])
def test_use_from_another_event_loop_says_so(harness, use):
    kit = harness()

    async def from_another_loop():
        start = kit.client().start_workflow(Steps.run, 0, id="a", task_queue="tenantkit")
        if use == "harness":
            start.close()
            start = kit.start_workflow(Steps, 0)
        with pytest.raises(UsageError, match="another event loop"):
            await start

    with asyncio.Runner() as fixtures_loop:
        fixtures_loop.run(kit.__aenter__())
        try:
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as tests_loop:
                tests_loop.run(from_another_loop())
        finally:
            fixtures_loop.run(kit.__aexit__(None, None, None))
