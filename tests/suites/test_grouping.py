"""Faults that share a scenario give the findings that they give one by one."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ActivityError

from tenantkit import Budget, Concurrency, Effect, RecoverySuite, Tenant
from tests.suites.shop import ROWS, STORE, Shop, has, step, write
from tests.suites.twins import swept, twins

NAMES = ["a", "b", "c", "d", "e", "f"]


@workflow.defn
class Line:
    """Runs the steps in turn, and undoes them if one fails or it is cancelled."""

    @workflow.run
    async def run(self, order: dict) -> str:
        try:
            for name in NAMES:
                try:
                    await step(name, order, attempts=order.get("attempts", {}).get(name, 3))
                except ActivityError:
                    if name not in order.get("swallowed", ""):
                        raise
        except (ActivityError, asyncio.CancelledError):
            if name not in order.get("never_undone", ""):
                await asyncio.shield(step("undo", order))
            raise
        return "done"


@workflow.defn
class Hurried:
    """Has time for one step to time out, and not for two."""

    @workflow.run
    async def run(self, order: dict) -> str:
        began = workflow.now()
        for name in NAMES:
            await step(name, order)
        return "done" if workflow.now() - began < timedelta(seconds=100) else "late"


def undo(order):
    for name in NAMES:
        if has(order, name):
            write(order, f"undo-{name}", undoes=name)


def line(flow=Line, parts=None, order=None, **bodies):
    def defined(name, body):
        @activity.defn(name=name)
        async def run(given: dict) -> None:
            body(given)

        return run

    usual = {name: lambda given, name=name: write(given, name, reversible=True) for name in NAMES}
    steps = [defined(name, body) for name, body in (usual | {"undo": undo} | bodies).items()]

    class Platform(Shop):
        async def start(self, client, case):
            case.options.update(order or {})
            return await super().start(client, case)

    return Platform(flow, *steps, **(parts or {}))


def twice(name):
    return lambda order: write(order, name, once=False, reversible=True)


def counting(by):
    def count(order):
        STORE[order["org"]] = STORE.get(order["org"], 0) + by

    return count


def balances():
    return [*ROWS, *(Effect(org, "balance", data={"held": n}) for org, n in STORE.items())]


def undo_for_everyone(order):
    undo(order)
    ROWS[:] = [e for e in ROWS if e.tenant == order["org"] or not e.key.startswith(order["key"])]


def once_for_a_tenant(order):
    if not STORE.setdefault(order["org"], []):
        STORE[order["org"]].append("b")
        write(order, "b", reversible=True)


PLATFORMS = {
    "correct": (line(), "lost_ack", set()),
    "two bugs": (line(b=twice("b"), f=twice("f")), "lost_ack", {"b", "f"}),
    "a bug behind a step with no retry": (
        line(order={"attempts": {"a": 1}}, e=twice("e")),
        "lost_ack",
        {"e"},
    ),
    "repeats that cancel out": (
        line(parts={"effects": balances}, b=counting(5), e=counting(-5)),
        "lost_ack",
        {"b", "e"},
    ),
    "time for one fault only": (line(Hurried), "lost_ack", set()),
    "correct endings": (line(), "for_good", set()),
    "a missed compensation": (line(order={"never_undone": "d"}), "for_good", {"d"}),
    "a swallowed failure": (line(order={"swallowed": "c"}), "for_good", {"c"}),
    "a missed compensation on cancellation": (line(order={"never_undone": "b"}), "cancel", {"b"}),
    "a clean-up that harms a neighbour": (line(undo=undo_for_everyone), "for_good", None),
    "an effect that only a first case has": (
        line(order={"never_undone": "c"}, a=lambda order: None, b=once_for_a_tenant),
        "for_good",
        {"c"},
    ),
}


@pytest.mark.parametrize(("adapter", "rule", "steps"), PLATFORMS.values(), ids=PLATFORMS)
def test_groups_find_what_single_faults_do(adapter, rule, steps):
    grouped, single = twins(RecoverySuite, adapter, rule)

    if steps is None:  # Which steps' faults meet the neighbour's rows depends on timing.
        assert {f[0] for f in grouped.findings} == {f[0] for f in single.findings} != set()
    else:
        assert grouped.findings == single.findings
        assert {finding[2] for finding in grouped.findings} == steps
    assert grouped.faults >= single.faults


@pytest.mark.parametrize(
    ("rule", "faults", "scenarios"),
    [("failure_before", 6, 1), ("crash_after", 6, 1), ("workflow_task", 14, 2)],
)
def test_a_correct_platform_meets_every_fault_in_few_scenarios(rule, faults, scenarios):
    clean_runs = 2

    assert swept(RecoverySuite, line(), rule, is_grouped=True) == (
        set(),
        faults,
        scenarios + clean_runs,
    )


def test_each_workflow_task_is_lost_once_and_not_the_first_many_times():
    bound = type("Suite", (RecoverySuite,), {"adapter": line()})()

    _, traces = bound.examine("test_a_crash_around_each_workflow_task")

    lost = [f for trace in traces for f in trace.faults if f.kind == "crash-before-task"]
    assert ["complete_workflow" in fault.attempted for fault in lost] == [False] * 6 + [True]


@activity.defn
async def take(order: dict) -> bool:
    is_free = STORE.get(order["org"], 0) < order["cap"]
    counting(is_free)(order)
    return is_free


@workflow.defn
class Capped:
    @workflow.run
    async def run(self, order: dict) -> str:
        if not await step(take, order):
            return "full"
        for name in "abf":
            await step(name, order)
        return "done"


def test_a_permit_that_is_taken_twice_is_not_hidden_by_a_second_release():
    tenants = [Tenant(name, max_concurrent=3) for name in ("north", "south")]
    cap = Concurrency(step="a", rejected=lambda result: result == "full")
    adapter = line(Capped, {"tenants": tenants, "concurrency": cap}, f=counting(-1))
    adapter.activities.append(take)

    found = swept(RecoverySuite, adapter, "lost_ack", is_grouped=True).findings

    assert ("concurrency/permit-leak", "take") in {(code, at) for code, _, at, _ in found}


def test_a_finding_that_needs_no_fault_is_not_narrowed_down():
    def leak(order):
        write(order, "b", reversible=True)
        activity.heartbeat(STORE.setdefault("first", order["note"]))

    found, _, scenarios = swept(RecoverySuite, line(b=leak), "failure_before", is_grouped=True)

    assert found == {("isolation/foreign-data", "violation", "b", "with no fault")}
    assert scenarios == 4


def test_one_cases_refund_does_not_hide_anothers_overcharge():
    def refund_unless_after_b(order):
        undo(order)
        STORE[order["org"]] -= has(order, "a") and has(order, "b") == has(order, "c")

    def spent(client, tenant):
        return STORE.get(tenant.name, 0)

    def paid(order):
        counting(1)(order)
        write(order, "a", reversible=True)

    def charges_again(order):
        write(order, "b", reversible=True)
        counting(1)(order)

    def gives_it_back(order):
        write(order, "c", reversible=True)
        counting(-1)(order)

    tenants = [Tenant(name, budget=5) for name in ("north", "south")]
    budget = Budget(costs={"a": 1}, stopped=lambda result: False)
    parts = {"tenants": tenants, "budget": budget, "spent": spent}
    adapter = line(
        parts=parts, a=paid, b=charges_again, c=gives_it_back, undo=refund_unless_after_b
    )

    grouped, single = twins(RecoverySuite, adapter, "cancel")

    assert grouped.findings == single.findings
    assert ("budget/overcharged", "b") in {finding[:3:2] for finding in grouped.findings}
