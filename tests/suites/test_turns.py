"""Cases that are begun by an update or a schedule, and suites of several kinds of case."""

from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleSpec,
    WithStartWorkflowOperation,
    WorkflowUpdateStage,
)
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.worker import Worker

import tenantkit
from tenantkit import Adapter, Tenant
from tests.tools import require_tool

MINUTE = timedelta(minutes=1)
remembered = []


@activity.defn
async def translate(ask: dict) -> str:
    remembered.append(ask["text"])
    return remembered[0] if ask.get("cached") else ask["text"]


@workflow.defn(sandboxed=False)
class Desk:
    @workflow.run
    async def run(self, ask: dict) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    async def ask(self, ask: dict) -> str:
        await workflow.sleep(timedelta(hours=1))
        return await workflow.execute_activity(translate, ask, start_to_close_timeout=MINUTE)


@workflow.defn(sandboxed=False)
class Digest:
    @workflow.run
    async def run(self, ask: dict) -> str:
        return await workflow.execute_activity(translate, ask, start_to_close_timeout=MINUTE)


class Translations(Adapter):
    tenants = [Tenant("acme"), Tenant("globex")]
    tenant_of = ["input:0.org"]

    def world(self, folder):
        remembered.clear()

    def workers(self, client):
        return Worker(client, task_queue="q", workflows=[Desk, Digest], activities=[translate])

    async def start(self, client, case):
        org = case.tenant.name
        start = WithStartWorkflowOperation(
            Desk.run,
            {"org": org},
            id=org,
            task_queue="q",
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        return await client.start_update_with_start_workflow(
            Desk.ask,
            {"org": org, "text": f"{case.key} {case.canary}", **case.options},
            start_workflow_operation=start,
            wait_for_stage=WorkflowUpdateStage.ACCEPTED,
        )


class Scheduled(Translations):
    async def start(self, client, case):
        name, ask = f"{case.tenant.name}/{case.key}", {"org": case.tenant.name, "text": case.canary}
        action = ScheduleActionStartWorkflow(Digest.run, ask, id=name, task_queue="q")
        schedule = Schedule(action, ScheduleSpec())
        return await client.create_schedule(name, schedule, trigger_immediately=True)


def codes_of(adapter, settings, **attributes):
    suite = type("Suite", (tenantkit.IsolationSuite,), {"adapter": adapter, **attributes})
    verdicts, traces = suite().examine("test_no_leak_one_after_another", settings)
    assert {case.status for trace in traces for case in trace.cases} == {"completed"}
    return {finding.code for verdict in verdicts for finding in verdict.findings}


async def test_each_update_is_a_case_with_its_own_result_and_steps(tenant_harness):
    async with tenant_harness(Translations()) as kit:
        first, second = await kit.start("acme"), await kit.start("acme")

        assert await first.result() == f"case-1 {kit.canary('acme')}"
        assert await second.result() == f"case-2 {kit.canary('acme')}"
        assert first.workflow_id == second.workflow_id
        assert [call.args[0]["text"][:6] for call in second.calls()] == ["case-2"]


def test_a_workflow_that_never_ends_is_left_alone(tenantkit_settings):
    assert codes_of(Translations(), tenantkit_settings) == set()


def test_a_rule_is_applied_to_each_kind_of_case(tenantkit_settings):
    found = codes_of(Translations(), tenantkit_settings, cases=[{}, {"cached": True}])

    assert found == {"isolation/foreign-data"}


@pytest.mark.slow
def test_a_schedule_may_start_the_case(tenantkit_settings):
    require_tool("temporal", "temporalio-cli from conda-forge")

    assert codes_of(Scheduled(), replace(tenantkit_settings, server="dev")) == set()
