"""Chaos plans that share a scenario give the findings that they give one by one."""

from temporalio import activity

from tenantkit import ChaosSuite, Fault
from tenantkit.suites.recovery.chaos import _Plan
from tests.suites.shop import write
from tests.suites.test_grouping import balances, counting, line
from tests.suites.twins import swept, twins


def forgets_on_a_third_attempt(order):
    write(order, "e", once=activity.info().attempt < 3, reversible=True)


def test_groups_give_the_same_shrunk_plan():
    adapter = line(e=forgets_on_a_third_attempt)

    grouped, single = twins(ChaosSuite, adapter, "combinations", runs=6, steps_per_tenant=1)

    assert grouped.findings == single.findings
    assert {finding[0] for finding in grouped.findings} == {"recovery/doubled-effect"}


def test_two_plans_whose_repeats_cancel_out_stay_apart():
    async def plans(suite, lab):
        return [_Plan(step, 0, (Fault("lose-ack", step, tenant="north"),)) for step in "be"]

    adapter = line(parts={"effects": balances}, b=counting(5), e=counting(-5))

    found = swept(ChaosSuite, adapter, "combinations", is_grouped=True, runs=2, _plans=plans)

    assert {(code, at) for code, _, at, _ in found.findings} == {
        ("recovery/unexpected-effect", "b")
    }


def test_a_correct_platform_meets_the_same_faults_in_fewer_scenarios():
    grouped, single = twins(ChaosSuite, line(), "combinations", runs=6, steps_per_tenant=1)

    assert grouped.findings == single.findings == set()
    assert grouped.faults == single.faults
    assert (grouped.scenarios, single.scenarios) == (4, 8)
