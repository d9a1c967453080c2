"""Bugs that show only after a fault, at the cap, late in a case, or behind another finding."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ActivityError, ApplicationError

from tenantkit import (
    Budget,
    Concurrency,
    ConcurrencySuite,
    IsolationSuite,
    KnownDefect,
    Recovery,
    RecoverySuite,
    Reviews,
    ReviewSuite,
    Stuck,
    Tenant,
    UsageError,
)
from tenantkit.report.text import format_failures
from tests.suites.shop import ROWS, STORE, Shop, codes, has, save, step, verdicts_of, write

pytestmark = pytest.mark.slow

CAPPED = [Tenant("north", max_concurrent=2), Tenant("south", max_concurrent=2)]


@activity.defn
async def take(order: dict) -> bool:
    holders = STORE.setdefault(order["org"], set())
    if len(holders) < order["cap"]:
        holders.add(activity.info().workflow_id)
    return activity.info().workflow_id in holders


@activity.defn
async def give(order: dict) -> None:
    STORE[order["org"]].discard(activity.info().workflow_id)


@workflow.defn
class LosesItsPermit:
    @workflow.run
    async def run(self, order: dict) -> str:
        if not await step(take, order, attempts=1):
            return "busy"
        try:
            await step(save, order)
        finally:
            await step(give, order)
        return "done"


def test_a_permit_that_a_lost_acknowledgement_leaks():
    cap = Concurrency(step=save, rejected=lambda result: result == "busy")
    adapter = Shop(LosesItsPermit, take, give, tenants=CAPPED, concurrency=cap)
    verdicts = verdicts_of(RecoverySuite, adapter, "lost_acknowledgement")
    found = {(f.code, f.step) for verdict in verdicts for f in verdict.findings}
    assert found == {("concurrency/permit-leak", "take")}


@workflow.defn
class StarvesItsChild:
    @workflow.run
    async def run(self, order: dict) -> str:
        for _ in range(3):
            if await step(take, order):
                break
            await asyncio.sleep(10)
        else:
            raise ApplicationError("no permit")
        try:
            await step(save, order)
            if not workflow.info().parent:
                await workflow.execute_child_workflow(StarvesItsChild.run, order)
        finally:
            await step(give, order)
        return "done"


def test_parents_that_hold_the_permits_which_their_children_need():
    cap = Concurrency(step=save, admit_within=timedelta(seconds=11))
    adapter = Shop(StarvesItsChild, take, give, tenants=CAPPED, concurrency=cap)
    assert codes(ConcurrencySuite, adapter, "never_passed") == {"concurrency/deadlock"}


@activity.defn
async def charge(order: dict) -> None:
    STORE[order["org"]] = STORE.get(order["org"], 0) + 1


@workflow.defn
class ChargesEachAttempt:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(charge, order)
        await step(save, order)


def test_a_reservation_that_a_lost_acknowledgement_doubles():
    class Counting(Shop):
        tenants = [Tenant("north", budget=5), Tenant("south", budget=5)]
        budget = Budget(costs={save: 1}, stopped=lambda result: False)

        async def spent(self, client, tenant):
            return STORE.get(tenant.name, 0)

    adapter = Counting(ChargesEachAttempt, charge)
    assert codes(RecoverySuite, adapter, "lost_acknowledgement") == {"budget/overcharged"}


@activity.defn
async def hold(order: dict) -> None:
    write(order, "held", reversible=True)


@activity.defn
async def close(order: dict) -> None:
    if has(order, "held") and not has(order, "saved"):
        write(order, "released", undoes="held", once=order["once"])


@workflow.defn
class AlwaysCloses:
    @workflow.run
    async def run(self, order: dict) -> None:
        try:
            await step(hold, order)
            await step(save, order)
        finally:
            with contextlib.suppress(ActivityError):
                await step(close, order)


@pytest.mark.parametrize(("once", "found"), [(True, []), (False, ["compensation-repeated"])])
def test_a_clean_up_that_a_clean_run_has_too_is_interrupted(once, found):
    adapter = Shop(AlwaysCloses, hold, close)

    seen = codes(RecoverySuite, adapter, "for_good", cases=[{"once": once}])

    assert seen == {f"recovery/{code}" for code in found}


def test_a_refund_that_is_repeated_takes_the_counter_below_zero():
    class Counting(Shop):
        tenants = [Tenant("north", budget=5), Tenant("south", budget=5)]
        budget = Budget(costs={hold: 1, save: 0}, stopped=lambda result: False)

        async def spent(self, client, tenant):
            own = [row for row in ROWS if row.tenant == tenant.name]
            return sum(row.reversible - bool(row.undoes) for row in own)

    adapter = Counting(AlwaysCloses, hold, close)

    assert codes(RecoverySuite, adapter, "for_good", cases=[{"once": True}]) == set()
    assert "budget/undercounted" in codes(
        RecoverySuite, adapter, "for_good", cases=[{"once": False}]
    )


@activity.defn
async def release(order: dict) -> None:
    if has(order, "held"):
        write(order, "released", undoes="held")


@workflow.defn
class WaitsForItsCommit:
    @workflow.run
    async def run(self, order: dict) -> str:
        try:
            await step(hold, order)
        except ActivityError:
            await step(release, order)
            raise
        saving = step(save, order)
        try:
            await asyncio.shield(saving)
        except asyncio.CancelledError:
            await saving
            if order["undoes"]:
                await step(release, order)
                raise
        return "done"


@pytest.mark.parametrize(("undoes", "found"), [(False, set()), (True, {"recovery/commit-undone"})])
def test_a_cancelled_case_that_awaits_its_commit_knows_of_it(undoes, found):
    adapter = Shop(WaitsForItsCommit, hold, release, recovery=Recovery(commit=save))

    assert codes(RecoverySuite, adapter, "cancellation", cases=[{"undoes": undoes}]) == found


@activity.defn
async def ask(order: dict) -> None: ...


@activity.defn
async def escalate(order: dict) -> None: ...


@workflow.defn
class ApprovesItselfInTheEnd:
    decision = None

    @workflow.run
    async def run(self, order: dict) -> None:
        await step(ask, order)
        if not await self.is_decided(timedelta(days=1)):
            await step(escalate, order)
            await self.is_decided(timedelta(days=30))
        if self.decision is not False:
            await step(save, order)

    async def is_decided(self, within):
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.decision is not None, timeout=within)
        return self.decision is not None

    @workflow.signal
    def decide(self, approve: bool) -> None:
        self.decision = approve if self.decision is None else self.decision


class Reviewed(Shop):
    reviews = Reviews(opened=ask, gated=[save], escalation=escalate, deadline=timedelta(days=1))

    async def decide(self, client, case, decision):
        await client.get_workflow_handle(case.workflow_id).signal("decide", decision.approve)


def test_an_escalated_review_that_approves_itself_much_later():
    adapter = Reviewed(ApprovesItselfInTheEnd, ask, escalate)
    assert codes(ReviewSuite, adapter, "silence") == {"review/gate-skipped"}


@pytest.mark.parametrize("rule", ["cannot_overturn", "during_the_escalation"])
def test_an_escalation_may_be_given_as_a_predicate(rule):
    reviews = Reviews(
        opened=ask,
        gated=[save],
        escalation=lambda call: call.name == "escalate",
        deadline=timedelta(days=1),
    )
    adapter = Reviewed(ApprovesItselfInTheEnd, ask, escalate, reviews=reviews)
    assert codes(ReviewSuite, adapter, rule) == set()


@workflow.defn
class Tracked:
    stage = "new"

    @workflow.run
    async def run(self, order: dict) -> None:
        self.order = order
        await step(ask, order)
        self.stage = "late"
        await step(save, order)
        self.stage = "ended"

    @workflow.query
    def track(self, shows_at: str, field: str) -> dict:
        return {field: self.order[field]} if self.stage == shows_at else {}


@pytest.mark.parametrize(
    ("stage", "field", "leaks"),
    [("late", "note", True), ("ended", "note", True), ("new", "org", True), ("never", "", False)],
)
def test_a_read_that_leaks_at_one_stage_or_shows_only_the_owner(stage, field, leaks):
    class Tracking(Shop):
        async def act_as(self, client, actor, case):
            handle = client.get_workflow_handle(case.workflow_id)

            async def track():
                if not leaks and actor != case.tenant:
                    raise PermissionError
                return await handle.query("track", args=[stage, field])

            return {"track": track}

    found = codes(IsolationSuite, Tracking(Tracked, ask), "requests_across")
    assert ("isolation/foreign-access" in found) if leaks else found == set()


@activity.defn
async def open_job(order: dict) -> None:
    for part in "abcd":
        write(order, part)


@workflow.defn
class Swallows:
    @workflow.run
    async def run(self, order: dict) -> None:
        for definition in (open_job, save):
            with contextlib.suppress(ActivityError):
                await step(definition, order, attempts=1)


SUITE = """
import tenantkit
from tenantkit import KnownDefect
from tests.suites.test_misses import Shop, Swallows, open_job

RULE = "test_a_failure_before_each_step"

class TestIt(tenantkit.RecoverySuite):
    adapter = Shop(Swallows, open_job)
    known_defects = [KnownDefect("recovery/missing-effect", "soon", **at) for at in {}]
"""


@pytest.mark.parametrize(
    ("limits", "outcome", "shown"),
    [
        ("[]", "failed", ["open_job", "save"]),
        ("[dict(step=open_job)]", "failed", ["save"]),
        ("[dict(tenant='south')]", "failed", ["open_job", "save"]),
        ("[dict(rule='test_the_same_request_twice')]", "failed", ["open_job", "save"]),
        ("[dict(step=open_job), dict(step='save', tenant='north', rule=RULE)]", "xfailed", []),
    ],
)
def test_each_cause_is_shown_unless_it_is_the_accepted_one(pytester, limits, outcome, shown):
    pytester.makepyfile(SUITE.format(limits))
    result = pytester.runpytest_inprocess("-k", "failure_before", "--show-capture=no")
    result.assert_outcomes(**{outcome: 1})
    said = result.stdout.str()
    assert [name for name in ("open_job", "save") if f"Fault('fail', '{name}'" in said] == shown


@pytest.mark.parametrize("limit", [{"rule": "test_a_crash"}, {"tenant": "nort"}, {"step": 3}])
def test_a_known_defect_that_names_nothing_is_refused(limit):
    defects = [KnownDefect("recovery/missing-effect", "soon", **limit)]
    with pytest.raises(UsageError, match="known defect"):
        codes(RecoverySuite, Shop(), "failure_before", known_defects=defects)


@workflow.defn
class Brittle:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(save, order, attempts=1)


def test_a_verdict_says_how_many_cases_failed_under_its_faults():
    verdicts = verdicts_of(RecoverySuite, Shop(Brittle), "failure_before")
    [recovery] = [verdict for verdict in verdicts if verdict.check == "recovery"]
    assert (recovery.status, recovery.examined["cases failed"]) == ("held", 1)
    assert "1 of the 1 cases that a fault hit failed" in recovery.notes


@activity.defn
async def look_up(order: dict) -> dict:
    return STORE.setdefault("order", order)


@workflow.defn
class WaitsAfterALeak:
    @workflow.run
    async def run(self, order: dict) -> None:
        found = await step(look_up, order)
        await workflow.wait_condition(lambda: found == order)


async def test_a_hang_comes_with_the_findings_that_explain_it(tenant_harness):
    async def both():
        async with tenant_harness(Shop(WaitsAfterALeak, look_up)) as kit:
            for tenant in ("north", "south"):
                await (await kit.start(tenant)).result()

    with pytest.raises(Stuck, match=r"(?s)hang/waits-forever.*may explain.*isolation/foreign-data"):
        await both()


def test_so_does_a_case_that_a_suite_cannot_end():
    verdicts = verdicts_of(IsolationSuite, Shop(WaitsAfterALeak, look_up), "one_after_another")
    assert "isolation/foreign-data" in format_failures(verdicts)


@pytest.mark.parametrize(("separator", "found"), [("/", {"isolation/id-collision"}), ("-", set())])
def test_a_tenant_whose_name_runs_into_the_key(separator, found):
    adapter = Shop(tenants=[Tenant("north"), Tenant(f"north{separator}east")])

    assert codes(IsolationSuite, adapter, "one_after_another") == found
