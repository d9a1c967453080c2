import itertools
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ActivityError

from tenantkit import Fault
from tenantkit.coverage.measure import Tally, production_target
from tenantkit.coverage.transitions import Route, Turn, route_of, transitions
from tests.suites.branches import OPTIONS, Plan


def edges(text):
    names = {"^": "(start)", "$": "(completed)"}
    return {tuple(names.get(n, n) for n in pair.split(">")) for pair in text.split()}


async def routes_for(tenant_harness, plan, orders):
    """The plan's route when its held steps are let go in each order, and when none is held."""
    async with tenant_harness(**OPTIONS) as kit:
        for order in [*orders, ""]:
            holds = [kit.stub(step).holds() for step in order]
            run = await kit.start_workflow(Plan, plan)
            for hold in holds:
                await kit.settle()
                hold.remove()
            await run.result()
    return [route_of(run) for run in kit.trace.runs]


async def test_gathered_steps_give_the_same_transitions_in_any_order(tenant_harness):
    routes = await routes_for(tenant_harness, ["a", [["b"], ["c"]], "d"], ["bc", "cb"])
    assert routes[0] != routes[1]
    for route in routes:
        assert transitions(route) == edges("^>a a>b a>c b>d c>d d>$")


async def test_parallel_chains_cover_a_declared_graph_in_any_order(tenant_harness):
    declared = edges("^>a ^>c a>b c>d b>e d>e e>$")
    orders = ["abcd", "acbd", "acdb", "cabd", "cadb", "cdab"]
    routes = await routes_for(tenant_harness, [[["a", "b"], ["c", "d"]], "e"], orders)
    assert len(set(routes)) >= len(orders)
    for route in routes:
        assert transitions(route, declared) == declared

    # Nor does one order in production make a gap for a test that happens to take another.
    for production, test in itertools.product(routes[:-1], routes):
        tally = Tally()
        tally.add_routes([test], "test")
        assert tally.coverage(production_target([production])).untested == []


def test_chains_whose_steps_end_in_one_workflow_task_do_not_cross():
    turns = [("(start)",), ("a", "c"), ("b", "d"), ("(completed)",)]
    route = Route("Plan", tuple(itertools.starmap(Turn, itertools.pairwise(turns))))
    declared = edges("^>a ^>c a>b c>d b>$ d>$")
    assert transitions(route, declared) == declared


async def test_a_branch_that_starts_late_still_follows_the_fork(tenant_harness):
    [route] = await routes_for(tenant_harness, ["a", [["b"], [60, "c"]], "d"], [])
    declared = edges("^>a a>b a>c b>d c>d d>$")
    assert transitions(route, declared) == declared


async def test_steps_that_a_graph_declares_in_another_order_are_undeclared(tenant_harness):
    [route] = await routes_for(tenant_harness, ["a", "b", 60, "c", "d"], [])
    declared = edges("^>a a>b a>c b>d c>d d>$")
    assert transitions(route, declared) - declared == edges("b>c")


async def test_a_parallel_step_that_leads_nowhere_in_the_graph_is_undeclared(tenant_harness):
    declared = edges("^>a ^>b a>c c>$")
    for route in await routes_for(tenant_harness, [[["a"], ["b"]], "c"], ["ab", "ba"]):
        assert transitions(route, declared) - declared == edges("b>c")


@pytest.mark.parametrize("step", ["a", "local1"])
async def test_local_activities_are_steps_and_retries_are_not(tenant_harness, step):
    async with tenant_harness(**OPTIONS) as kit:
        kit.inject(Fault("fail", step))
        await (await kit.start_workflow(Plan, ["a", "local1", "local2", "b"])).result()
    assert transitions(route_of(kit.trace.runs[0])) == edges(
        "^>a a>local1 local1>local2 local2>b b>$"
    )


@activity.defn
async def work() -> None: ...


@activity.defn
async def tidy() -> None: ...


@workflow.defn(sandboxed=False)
class TidiesUp:
    @workflow.run
    async def run(self) -> None:
        limit = {"start_to_close_timeout": timedelta(minutes=1)}
        try:
            await workflow.execute_activity(work, **limit)
        except ActivityError:
            await workflow.execute_activity(tidy, **limit)


async def test_clean_up_follows_the_step_that_was_cancelled(tenant_harness):
    async with tenant_harness(workflows=[TidiesUp], activities=[work, tidy]) as kit:
        kit.stub(work).holds()
        run = await kit.start_workflow(TidiesUp)
        await run.reaches(work)
        await run.cancel()
        await run.result()
    assert transitions(route_of(kit.trace.runs[0])) == edges("^>work work>tidy tidy>$")
