"""The one way in which rules take a case through its review to its end."""

from datetime import timedelta

import pytest
from temporalio import activity, workflow

from tenantkit import Harness, Reviews, Settings
from tenantkit.suites.engine.cache import Shared
from tenantkit.suites.engine.lab import Lab
from tests.suites.shop import Shop, save, step


@activity.defn
async def ask(order: dict) -> None: ...


@workflow.defn
class Order:
    """It waits for an hour, for a decision if it is large, and for a confirmation."""

    stage, approved, is_confirmed = "cooling off", None, False

    @workflow.run
    async def run(self, order: dict) -> bool | None:
        await workflow.sleep(timedelta(hours=1))
        if order.get("asks") or order.get("amount", 0) > 100:
            await step(ask, order)
            self.stage = "in review"
            await workflow.wait_condition(lambda: self.approved is not None)
        self.stage = "saving"
        await step(save, order)
        self.stage = "unconfirmed"
        await workflow.wait_condition(lambda: self.is_confirmed)
        return self.approved

    @workflow.update
    async def decide(self, approve: bool) -> None:
        self.approved = approve
        await workflow.wait_condition(lambda: self.is_confirmed)

    @workflow.signal
    def confirm(self) -> None:
        self.is_confirmed = True

    @workflow.query
    def where(self) -> str:
        return self.stage


class Orders(Shop):
    reviews = Reviews(opened=ask, gated=[save], options={"asks": True})

    async def decide(self, client, case, decision):
        await client.get_workflow_handle(case.workflow_id).execute_update(
            "decide", decision.approve
        )

    async def finish(self, run):
        await run.signal("confirm")


@pytest.fixture
def lab():
    return Lab(Orders(Order, ask), Harness, Settings(), Shared())


async def test_each_wait_is_visited_before_the_case_is_moved_on(lab):
    stages = []
    async with lab.scenario() as kit:
        hold = kit.stub(save).holds()
        run = await kit.start("north", asks=True)

        async def visit(run):
            stages.append(await run.query("where"))
            if hold.held:
                hold.remove()

        assert await lab.complete(
            kit, run, approve=False, at_wait=visit, is_held=lambda: hold.held > 0
        )
        assert await run.result() is False

    assert stages[:4] == ["cooling off", "in review", "saving", "unconfirmed"]


@pytest.mark.parametrize(("amount", "approved"), [(5, None), (500, True)])
async def test_an_expected_review_is_decided_only_if_it_opens(lab, amount, approved):
    async with lab.scenario() as kit:
        run = await kit.start("north", amount=amount)
        lab.expect_review(run)

        assert await lab.complete(kit, run)
        assert await run.result() is approved


async def test_the_trace_has_a_decision_that_is_answered_as_the_case_ends(lab):
    async with lab.scenario() as kit:
        run = await kit.start("north", asks=True)
        await lab.lead_to(kit, run, "save")
        await run.signal("confirm")
        assert await run.ends()

    assert [(one.approve, one.error) for one in kit.trace.decisions] == [(True, None)]
