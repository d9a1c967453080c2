"""Work that comes too late: an attempt after its case, a commit's result, an old approval."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ActivityError

from tenantkit import Effect, Fault, Recovery, RecoverySuite, Reviews, ReviewSuite
from tests.suites.shop import STORE, Shop, codes, has, save, step, verdicts_of, write


@activity.defn
async def mark(order: dict, state: str) -> None:
    row = (order["org"], order["key"])
    if not (order["is_fenced"] and STORE.get(row) == "done"):
        STORE[row] = state


@workflow.defn
class Marks:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(mark, order, "working")
        await step(save, order)
        await step(mark, order, "done")


class Marking(Shop):
    def effects(self):
        return [Effect(*row, data={"state": state}) for row, state in STORE.items()]


def findings(adapter, rule, **options):
    verdicts = verdicts_of(RecoverySuite, adapter, rule, cases=[options])
    return [(f.code, f.severity, f.detail.splitlines()[0]) for v in verdicts for f in v.findings]


async def test_a_late_attempt_works_once_its_workflow_has_closed(tenant_harness):
    async with tenant_harness(Marking(Marks, mark)) as kit:
        kit.inject(Fault("land-late", mark))
        await (await kit.start("north", is_fenced=False)).result()
        await kit.settle()

    assert [effect.data for effect in kit.trace.effects] == [{"state": "working"}]


@pytest.mark.parametrize("is_fenced", [True, False])
def test_a_late_attempt_that_changes_a_closed_case_warns(is_fenced):
    found = findings(Marking(Marks, mark), "beside_its_retry", is_fenced=is_fenced)

    line = "kit.inject(Fault('land-late', 'mark', tenant='north'))"
    assert [(code, severity, line in when) for code, severity, when in found] == (
        [] if is_fenced else [("recovery/unexpected-effect", "warning", True)]
    )


@activity.defn
async def hold(order: dict) -> None:
    write(order, "held", reversible=True)


@activity.defn
async def release(order: dict) -> None:
    if has(order, "held") and not (order["looks_up"] and has(order, "saved")):
        write(order, "released", undoes="held")


@workflow.defn
class Commits:
    @workflow.run
    async def run(self, order: dict) -> None:
        try:
            await step(hold, order)
            await step(save, order)
        except (ActivityError, asyncio.CancelledError):
            await asyncio.shield(step(release, order))
            raise


@pytest.mark.parametrize("rule", ["for_good", "cancellation"])
@pytest.mark.parametrize("looks_up", [True, False])
def test_undoing_a_commit_whose_result_never_came_warns(rule, looks_up):
    adapter = Shop(Commits, hold, release, recovery=Recovery(commit=save))

    found = {finding[:2] for finding in findings(adapter, rule, looks_up=looks_up)}

    assert found == (set() if looks_up else {("recovery/commit-undone", "warning")})


@activity.defn
async def ask(order: dict) -> None: ...


@activity.defn
async def escalate(order: dict) -> None: ...


@workflow.defn
class Amendable:
    @workflow.init
    def __init__(self, order: dict) -> None:
        self.order, self.stage, self.decision = order | {"amount": 1}, "open", None

    @workflow.run
    async def run(self, order: dict) -> None:
        await step(ask, self.order)
        if not await self.is_approved():
            self.stage = "overdue"
            await step(escalate, self.order)
        if await self.is_approved():
            await step(save, self.order)

    async def is_approved(self):
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.decision, timeout=timedelta(days=1))
        return self.decision

    @workflow.signal
    def decide(self, approve: bool, amount: int) -> None:
        if amount == self.order["amount"] or self.stage == self.order["is_lax_when"]:
            self.decision = self.decision or approve
            self.stage = self.stage if approve else "denied"

    @workflow.signal
    async def amend(self) -> None:
        if not self.decision:
            self.order = self.order | {"amount": 2}
            await step(ask, self.order)


class Amending(Shop):
    reviews = Reviews(
        opened=ask,
        gated=[save],
        deadline=timedelta(days=1),
        escalation=escalate,
        content=lambda call: call.args[0]["amount"],
    )

    async def decide(self, client, case, decision):
        args = [decision.approve, decision.request.args[0]["amount"]]
        await client.get_workflow_handle(case.workflow_id).signal("decide", args=args)

    async def amend(self, client, case):
        await client.get_workflow_handle(case.workflow_id).signal("amend")


@pytest.mark.parametrize("is_lax_when", ["denied", "overdue", "never"])
def test_an_approval_of_an_old_version_at_a_later_stage(is_lax_when):
    cases = [{"is_lax_when": is_lax_when}]

    found = codes(ReviewSuite, Amending(Amendable, ask, escalate), "what_was_approved", cases=cases)

    assert found == (set() if is_lax_when == "never" else {"review/content-changed"})
