"""Spending is too high only if no start of the budget's period excuses it."""

from datetime import UTC, datetime, timedelta

import pytest

from tenantkit import Call, Policy, Tenant, Trace
from tenantkit.checks import CaseRecord, Checkpoint, check_budget

DAY = timedelta(days=1)
NOON = datetime(2031, 1, 31, 12, tzinfo=UTC)


def findings(period, days, counter=None):
    """Each step costs the whole budget. The counter is read after the last."""
    moments = [NOON + day * DAY for day in days]
    calls = (
        Call(name="pay", tenant="t", step_id=str(n), status="completed", started=at, start_order=n)
        for n, at in enumerate(moments)
    )
    reading = Checkpoint(time=moments[-1], order=99, spent={"t": counter} if counter else {})
    case = CaseRecord(tenant="t", key="k", started=NOON)
    trace = Trace(calls=tuple(calls), cases=(case,), checkpoints=(reading,))
    policy = Policy(tenants=[Tenant("t", budget=5)], costs={"pay": 5}, budget_period=period * DAY)
    return [finding.code for finding in check_budget(trace, policy).findings]


@pytest.mark.parametrize(
    ("period", "days"),
    [
        (1, [0, 0.6]),
        (7, [0, 1, 8, 15]),
        (30, [0, 1, 31]),
        (30, [0, 1, 29, 60]),  # The first of February, March and April.
        (91, [0, 1, 90]),
        (1 / 24, [0, 0.05]),
    ],
)
def test_spending_that_some_start_excuses(period, days):
    assert findings(period, days) == []


@pytest.mark.parametrize(
    ("period", "days"),
    [
        (1, [0, 0.1]),
        (1, [0, 0.6, 0.9, 1.2]),
        (7, [0, 3, 6]),
        (30, [0, 0.1]),
        (30, [0, 10, 20]),
        (30, [0, 20, 40, 60, 80, 100]),
        (365, [0, 100, 200]),
    ],
)
def test_spending_that_no_start_excuses(period, days):
    assert findings(period, days) == ["budget/overspent"]


@pytest.mark.parametrize(("counter", "codes"), [(5, []), (10, []), (15, ["budget/overcharged"])])
def test_a_counter_on_a_later_day_may_be_reset_but_not_too_high(counter, codes):
    assert findings(30, [0, 2], counter) == codes
