"""The SQLite store, the tenants file, and the state that the tenancy workflows keep."""

from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

import activities
from activities.directory import TenantDirectory
from activities.errors import Refused
from activities.store import LoanStore
from workflows.models import Decision, Funds
from workflows.prices import PRICES
from workflows.tenancy.cap import ConcurrencyCap
from workflows.tenancy.ledger import BudgetLedger
from workflows.tenancy.messages import Permit
from workflows.tenancy.rate import WINDOW_SECONDS, RateLimit

FUNDS = Funds("acme", "loan-7", 10_000)


@pytest.fixture
def store(tmp_path):
    with closing(LoanStore(tmp_path / "loans.db")) as store:
        yield store


def kinds(store, tenant_id="acme"):
    return [record.kind for record in store.records(tenant_id)]


def test_funds_are_reserved_and_released_once(store):
    for write in (store.reserve_funds, store.release_funds):
        write(FUNDS)
        write(FUNDS)
    assert kinds(store) == ["reservation", "release"]


def test_tenants_with_the_same_application_id_keep_their_own_rows(store):
    store.reserve_funds(FUNDS)
    store.release_funds(FUNDS)
    store.reserve_funds(Funds("globex", "loan-7", 500))
    assert kinds(store, "globex") == ["reservation"]


def test_a_release_of_nothing_records_nothing_and_shuts_out_a_late_reservation(store):
    store.release_funds(FUNDS)
    with pytest.raises(Refused, match="abandoned"):
        store.reserve_funds(FUNDS)
    assert kinds(store) == []


def test_an_approval_does_not_outlive_its_funds(store):
    store.reserve_funds(FUNDS)
    store.record_decision(Decision("acme", "loan-7", "approved", "passed compliance"))
    store.release_funds(FUNDS)
    assert kinds(store) == ["reservation", "decision", "release", "withdrawal"]


def test_the_ledger_charges_once_up_to_the_exact_budget_and_refunds_unfinished_steps():
    ledger, steps = BudgetLedger(), ["pull_credit", "screen_sanctions"]
    cost = sum(PRICES[step] for step in steps)

    assert not ledger.reserve("a", steps, cost - 1)
    assert ledger.reserve("a", steps, cost)
    assert ledger.reserve("a", steps, cost)
    assert not ledger.reserve("b", ["screen_sanctions"], cost)
    ledger.settle("a", ["pull_credit"])
    ledger.settle("a", ["pull_credit"])
    assert ledger.spent == PRICES["pull_credit"]


def test_the_cap_serves_loans_in_order_and_ignores_repeats():
    cap = ConcurrencyCap()
    first, second, third = (Permit("acme", f"loan-{number}", 1) for number in range(3))

    assert [cap.acquire(permit, 1) for permit in (first, second, third, second)] == [0, 1, 2, 1]
    cap.release(first)
    cap.release(first)
    assert (cap.holders, cap.untold, cap.waiting) == ([second], [second], [third])


def test_the_rate_limit_moves_calls_to_later_windows():
    rate = RateLimit()
    slots = [rate.book(key, now=0, calls_per_minute=2) for key in "abcdea"]
    assert slots == [0, 0, WINDOW_SECONDS, WINDOW_SECONDS, 2 * WINDOW_SECONDS, 0]


def test_the_example_tenants_file_loads():
    path = Path(activities.__file__).with_name("tenants.example.toml")
    directory = TenantDirectory.from_toml(path)

    assert directory.settings.review_deadline == timedelta(hours=48)
    assert directory.get("acme").pool.pool_id == "acme-dedicated"
    assert directory.get("globex").pool.pool_id == "shared-us"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no .tenants.NAME. table"),
        ("[tenants.acme]\nregion = 'mars'", "region 'mars'"),
        ("[tenants.acme]\nregion = 'eu'\nbugdet = 5", "bugdet"),
    ],
    ids=["empty", "region", "misspelt"],
)
def test_a_wrong_tenants_file_is_refused(tmp_path, text, message):
    path = tmp_path / "tenants.toml"
    path.write_text(text)
    with pytest.raises(Refused, match=message):
        TenantDirectory.from_toml(path)
