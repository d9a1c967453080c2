"""What a suite does to a case is not the platform's fault."""

from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.common import Priority

from tenantkit import FairnessSuite, Fault, RecoverySuite, Suite, rule
from tests.suites.shop import Saves, Shop, codes, save, step
from tests.tools import require_tool

HOUR = timedelta(hours=1)


@activity.defn
async def wrap_up(order: dict) -> None:
    pass


@workflow.defn
class Amendable:
    is_done = False

    @workflow.init
    def __init__(self, order: dict) -> None:
        self.order = order  # An update in the first task is handled before `run` begins.

    @workflow.run
    async def run(self, order: dict) -> str:
        await workflow.wait_condition(lambda: self.is_done)
        return "done"

    @workflow.update
    async def amend(self) -> None:
        await step(save, self.order, attempts=1)
        self.is_done = True


@workflow.defn
class Confirmable:
    is_confirmed = False

    @workflow.run
    async def run(self, order: dict) -> str:
        try:
            await workflow.wait_condition(lambda: self.is_confirmed, timeout=HOUR)
        except TimeoutError:
            return "lapsed"
        await workflow.sleep(2 * HOUR)
        await step(save, order)
        return "done"

    @workflow.signal
    def confirm(self) -> None:
        self.is_confirmed = True


class Confirming(Shop):
    async def finish(self, run):
        await run.signal("confirm")


class Own(Suite):
    async def _confirm_clean_run(self, lab):
        pass

    @rule(sees=[])
    async def test_time_passes(self, lab):
        async with lab.scenario() as kit:
            kit.stub(save).holds()
            await kit.start("north")
            await kit.advance(HOUR)

    @rule(sees=[])
    async def test_an_update_awaits_it(self, lab):
        async with lab.scenario() as kit:
            kit.stub(save).holds()
            await (await kit.start("north")).update("amend")

    @rule(sees=[])
    async def test_too_late(self, lab):
        async with lab.scenario() as kit:
            await (await lab.run_case(kit, lab.tenants[0])).signal("anything")


def examined(adapter, name):
    return type("Suite", (Own,), {"adapter": adapter})().examine(name)


def test_a_hold_ends_before_its_step_would_time_out():
    _, [trace] = examined(Shop(), "test_time_passes")

    assert [(call.attempt, call.status) for call in trace.calls] == [(1, "completed")]


def test_a_hold_gives_way_at_once_to_an_update_that_awaits_it():
    _, [trace] = examined(Shop(Amendable), "test_an_update_awaits_it")

    [call] = trace.calls
    assert call.status == "completed"
    assert call.ended - call.started < timedelta(seconds=29)


def test_a_request_that_the_server_refuses_is_inconclusive():
    verdicts, _ = examined(Shop(), "test_too_late")

    [finding] = [finding for verdict in verdicts for finding in verdict.findings]
    assert (finding.code, finding.severity) == ("suite/server-refused", "inconclusive")
    assert "test_too_late()" in finding.message
    assert "NOT_FOUND" in finding.message


def test_so_is_one_that_is_refused_in_the_clean_run():
    class Misdirected(Shop):
        async def start(self, client, case):
            await client.get_workflow_handle("nobody").signal("wake")

    assert codes(RecoverySuite, Misdirected(), "cache") == {"suite/server-refused"}


def test_a_bystander_is_not_left_to_lapse():
    rules = ("cancellation_at_each_step", "failure_before_each_step")

    assert codes(RecoverySuite, Confirming(Confirmable), *rules) == set()


@workflow.defn
class Bounded:
    @workflow.run
    async def run(self, order: dict) -> None:
        limits = {"start_to_close_timeout": HOUR / 3, "schedule_to_close_timeout": HOUR / 2}
        await workflow.execute_activity(save, order, **limits)


async def test_an_outage_may_outlast_the_overall_timeout_of_a_retried_step(tenant_harness):
    async with tenant_harness(Shop(Bounded), restartable=True, checks=[]) as kit:
        hold = kit.stub(save).holds()
        run = await kit.start("north")
        await run.reaches(save)
        await kit.stop_workers()
        hold.remove()
        await kit.advance(HOUR)
        await kit.start_workers()

        assert await run.ends()


async def test_so_may_a_retry_that_is_lost(tenant_harness):
    async with tenant_harness(Shop(Bounded), checks=[]) as kit:
        kit.inject(Fault("lose-ack", save, attempt=None))
        run = await kit.start("north")

        assert await run.ends()
        assert [call.status for call in run.calls()] == ["timed-out"] * 2


class Weighted(Shop):
    async def start(self, client, case):
        name = case.tenant.name
        priority = Priority(fairness_key=name, fairness_weight=50 if name == "north" else 1)
        order = {"org": name, "key": case.key, "note": case.canary}
        return await client.start_workflow(
            Saves.run, order, id=f"{name}/{case.key}", task_queue="q", priority=priority
        )


@pytest.mark.slow
def test_a_heavier_tenant_may_go_first(tenantkit_settings):
    require_tool("temporal", "temporalio-cli from conda-forge")
    suite = type("Suite", (FairnessSuite,), {"adapter": Weighted()})()

    verdicts, _ = suite.examine(
        "test_a_backlog_does_not_starve_another_tenant", replace(tenantkit_settings, server="dev")
    )

    assert {verdict.status for verdict in verdicts} == {"held"}
    assert sum(verdict.examined.get("tasks in a backlog", 0) for verdict in verdicts) >= 10
