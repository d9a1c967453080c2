"""Cases that poll for a permit without end still get a verdict, and the right one."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ActivityError, ApplicationError

from tenantkit import Concurrency, ConcurrencySuite, IsolationSuite, RecoverySuite, Tenant
from tests.suites.shop import STORE, Shop, codes, save, step, verdicts_of

POLL = timedelta(minutes=7)


@activity.defn
async def acquire(order: dict, holder: str) -> bool:
    holders = STORE.setdefault(order["org"], set())
    if len(holders) < order["cap"]:
        holders.add(holder)
    return holder in holders


@activity.defn
async def release(order: dict, holder: str) -> None:
    STORE[order["org"]].discard(holder)


@activity.defn
async def notify(order: dict) -> None:
    pass


async def wait_for_a_permit(order):
    holder = workflow.info().workflow_id
    while not await step(acquire, order, holder):
        await workflow.sleep(POLL)
    return holder


@workflow.defn
class Careless:
    @workflow.run
    async def run(self, order: dict) -> None:
        holder = await wait_for_a_permit(order)
        await step(save, order)
        await step(notify, order)
        await step(release, order, holder)


@workflow.defn
class Delegates:
    """Only the child does the capped step, so with the cap full no case ever gets there."""

    @workflow.run
    async def run(self, order: dict) -> None:
        holder = await wait_for_a_permit(order)
        try:
            if workflow.info().parent:
                await step(save, order)
            else:
                await workflow.execute_child_workflow(Delegates.run, order)
        finally:
            await step(release, order, holder)


@workflow.defn
class Impatient:
    """Correct. Its own timer gives the step up long before the next poll."""

    @workflow.run
    async def run(self, order: dict) -> str:
        holder = await wait_for_a_permit(order)
        try:
            await asyncio.wait_for(step(save, order), timeout=90)
        except (TimeoutError, ActivityError) as error:
            raise ApplicationError("too slow") from error
        finally:
            await step(release, order, holder)
        return "done"


def capped(flow, cap=2):
    return Shop(
        flow,
        acquire,
        release,
        notify,
        tenants=[Tenant(name, max_concurrent=cap) for name in ("north", "south")],
        concurrency=Concurrency(step=save, admit_within=POLL),
    )


@pytest.mark.parametrize(
    ("suite", "rule"),
    [
        (ConcurrencySuite, "after_failure"),
        (ConcurrencySuite, "after_cancellation"),
        (ConcurrencySuite, "after_termination"),
        (RecoverySuite, "cancellation_at_each_step"),
        (IsolationSuite, "when_a_step_fails"),
    ],
)
def test_a_leak_is_named_within_a_few_polls(suite, rule):
    bound = type("Suite", (suite,), {"adapter": capped(Careless)})()
    [name] = [name for name in bound.rule_names() if rule in name]

    verdicts, traces = bound.examine(name)

    assert {f.code for verdict in verdicts for f in verdict.findings} == {"concurrency/permit-leak"}
    assert max(trace.ended - trace.cases[0].started for trace in traces) < 8 * POLL


@pytest.mark.parametrize(("rule", "cap"), [("after_failure", 2), ("never_passed", 1)])
def test_children_that_need_a_second_permit_are_a_deadlock(rule, cap):
    verdicts = verdicts_of(ConcurrencySuite, capped(Delegates, cap), rule)

    found = {(f.code, f.severity) for verdict in verdicts for f in verdict.findings}
    assert found == {("concurrency/deadlock", "violation")}


def test_a_timer_that_a_hold_outlasts_is_not_held_against_the_platform():
    assert codes(ConcurrencySuite, capped(Impatient), "never_passed", "frees_one") == set()


@activity.defn
async def is_due_a_notice(order: dict) -> bool:
    return order["key"] == "case-1" and "has failed" not in STORE


@activity.defn
async def note_failure(order: dict) -> None:
    STORE["has failed"] = True


@workflow.defn
class NotifiesOnce:
    """Only a tenant's first case comes to `notify`, and a failure there keeps the permit."""

    @workflow.run
    async def run(self, order: dict) -> None:
        holder = await wait_for_a_permit(order)
        try:
            is_due = await step(is_due_a_notice, order)
            await step(save, order)
        except ActivityError:
            await step(note_failure, order)
            await step(release, order, holder)
            raise
        if is_due:
            await step(notify, order)
        await step(release, order, holder)


def notifying_once():
    adapter = capped(NotifiesOnce)
    adapter.activities += [is_due_a_notice, note_failure]
    return adapter


def test_a_step_of_the_first_case_alone_is_made_to_fail():
    assert codes(ConcurrencySuite, notifying_once(), "after_failure") == {"concurrency/permit-leak"}


def test_a_step_that_no_case_comes_to_again_is_a_gap():
    adapter = notifying_once()
    STORE.clear()
    # It frees the permits and remembers a failure, which ends the notices for good.
    adapter.world = lambda folder: STORE.update(north=set())

    verdicts = verdicts_of(ConcurrencySuite, adapter, "after_failure")

    [gap] = [finding for verdict in verdicts for finding in verdict.findings]
    assert (gap.code, gap.severity) == ("suite/not-tried", "inconclusive")
    assert "no case came to notify" in gap.message
