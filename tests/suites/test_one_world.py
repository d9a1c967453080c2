"""No rule has two of the adapter's worlds open at once."""

import asyncio

import pytest

import tenantkit
from tests.suites.shop import Shop


def examined(body, **parts):
    """The rule's findings and traces, and how many worlds were open as each one began."""
    now_open, seen = [], []

    class Counting(Shop):
        def world(self, folder):
            seen.append(len(now_open))
            now_open.append(folder)
            yield super().world(folder)
            now_open.remove(folder)

    class Own(tenantkit.Suite):
        adapter = Counting(**parts)

        @tenantkit.rule(sees=[])
        async def test_it(self, lab):
            await body(lab)

    verdicts, traces = Own().examine("test_it")
    return [f.code for verdict in verdicts for f in verdict.findings], len(traces), set(seen)


async def asking_inside(lab):
    async with lab.scenario("isolation") as kit:
        for tenant in lab.tenants:
            await lab.run_case(kit, tenant)
            assert (await lab.clean_run(tenant)).cases[0].tenant == tenant.name


def test_a_clean_run_that_is_asked_for_inside_a_scenario_comes_first():
    assert examined(asking_inside) == ([], 3, {0})


def test_one_that_is_not_clean_ends_the_rule():
    recovery = tenantkit.Recovery(failed=lambda result: True)

    assert examined(asking_inside, recovery=recovery) == (["suite/no-clean-run"], 2, {0})


def test_scenarios_in_two_tasks_take_turns():
    async def one(lab, tenant):
        async with lab.scenario() as kit:
            await lab.run_case(kit, tenant)

    assert examined(lambda lab: asyncio.gather(*(one(lab, t) for t in lab.tenants))) == ([], 3, {0})


def test_a_scenario_inside_another_is_refused():
    async def nested(lab):
        async with lab.scenario(), lab.scenario():
            pass

    with pytest.raises(tenantkit.UsageError, match="inside another"):
        examined(nested)
