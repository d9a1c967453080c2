"""Chaos plans that share a scenario give the findings that they give one by one."""

import pytest
from temporalio import activity

from tenantkit import ChaosSuite
from tests.suites.shop import write
from tests.suites.test_grouping import balances, counting, line
from tests.suites.twins import twins


def forgets_on_a_third_attempt(order):
    write(order, "e", once=activity.info().attempt < 3, reversible=True)


PLATFORMS = {
    "a bug that needs two faults": (
        line(e=forgets_on_a_third_attempt),
        {"recovery/doubled-effect"},
    ),
    "repeats that cancel out": (
        line(parts={"effects": balances}, b=counting(5), e=counting(-5)),
        {"recovery/unexpected-effect"},
    ),
}


@pytest.mark.parametrize(("adapter", "codes"), PLATFORMS.values(), ids=PLATFORMS)
def test_groups_give_the_same_shrunk_plan(adapter, codes):
    grouped, single = twins(ChaosSuite, adapter, "combinations", runs=6, steps_per_tenant=1)

    assert grouped.findings == single.findings
    assert {finding[0] for finding in grouped.findings} == codes


def test_a_correct_platform_meets_the_same_faults_in_fewer_scenarios():
    grouped, single = twins(ChaosSuite, line(), "combinations", runs=6, steps_per_tenant=1)

    assert grouped.findings == single.findings == set()
    assert grouped.faults == single.faults
    assert (grouped.scenarios, single.scenarios) == (4, 8)
