"""What an effect holds is compared with a clean run's, less what varies anyway."""

import itertools
import json
import uuid
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from temporalio import activity, workflow

from tenantkit import Call, Effect, IsolationSuite, Policy, RecoverySuite, Tenant, Trace
from tenantkit.checks import CaseRecord, Value
from tenantkit.checks.recovery.check import check_recovery
from tests.suites.shop import ROWS, STORE, Shop, step, verdicts_of

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def holding(*data):
    case = CaseRecord(tenant="t", key="k", started=NOW, status="completed")
    return Trace(cases=(case,), effects=tuple(Effect("t", "pay", data=one) for one in data))


def messages(now, clean, *again):
    verdict = check_recovery(clean, now, Policy(tenants=[Tenant("t")]), tenant="t", again=again)
    return [finding.message for finding in verdict.findings]


@pytest.mark.parametrize(
    ("usual", "now", "path"),
    [
        (10, 20, "data"),
        ({"id": 1, "amount": 10}, {"id": 2, "amount": 20}, "data.amount"),
        (
            {"lines": [{"net": 1}, {"net": 2}]},
            {"lines": [{"net": 1}, {"net": 4}]},
            "data.lines[1].net",
        ),
        ('{"amount": 10}', '{"amount": 20}', "data.amount"),
        ("10 on 2030-01-01", "20 on 2030-01-02", "data"),
        ({"amount": 10, "payee": "ann"}, {"amount": 10}, "data.payee"),
        ({"items": ["a"]}, {"items": ["a", "a"]}, "data.items[1]"),
        ({"account_id": "main"}, {"account_id": "default"}, "data.account_id"),
        ({"account_id": "acct-1"}, {"account_id": "acct-2"}, "data.account_id"),
        ({"id": 7, "payeeId": 1}, {"id": 8, "payeeId": 2}, "data.payeeId"),
        ({"sk_live_4eC39Hq": "hunter2"}, {"sk_live_4eC39Hq": "hunter3"}, "data.*"),
    ],
)
def test_a_change_is_named_by_its_path_alone(usual, now, path):
    assert messages(holding(now), holding(usual)) == [f"pay differs from a clean run's in {path}"]


@pytest.mark.parametrize(
    ("usual", "now"),
    [
        ({"rowId": 1, "attempt": 1, "paid_at": "noon"}, {"rowId": 3, "attempt": 2, "paid_at": "1"}),
        (f"receipt {uuid.UUID(int=1)}", f"receipt {uuid.UUID(int=2)}"),
        (["2030-01-01T10:00:00Z", NOW.timestamp()], ["2030-01-02 11:00:00", NOW.timestamp() + 9]),
        ({"checks": ["fraud", "credit"]}, {"checks": ["credit", "fraud"]}),
        ({"invoice_id": "INV-1", "payment_ref": 1}, {"invoice_id": "INV-2", "payment_ref": 2}),
        ({"user": {"id": 1}, "user_id": 1}, {"user": {"id": 2}, "user_id": 2}),
        (float("nan"), float("nan")),
    ],
)
def test_what_varies_by_its_nature(usual, now):
    assert messages(holding(now), holding(usual)) == []


@pytest.mark.parametrize(
    ("name", "result"),
    [("open_account", None), ("sign_up", None), ("prepare", {"number": "acct-1"})],
)
def test_an_account_that_a_step_may_have_made(name, result):
    call = Call(name=name, started=NOW, values=(Value("result", "", result),))
    clean = replace(holding({"account_id": "acct-1"}), calls=(call,))

    assert messages(holding({"account_id": "acct-2"}), clean) == []


def test_a_field_that_varies_between_clean_runs_hides_no_other():
    clean = [holding(["a", 10]), holding(["b", 10])]

    assert messages(holding(["c", 10]), *clean) == []
    assert messages(holding(["c", 20]), *clean) == ["pay differs from a clean run's in data[1]"]


def test_effects_under_one_key_are_all_compared():
    assert messages(holding(2, 1), holding(1, 2)) == []
    assert messages(holding(1, 1), holding(1, 2)) == ["pay differs from a clean run's in data"]


@workflow.defn
class Pays:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step("pay", order)


def paying(amount):
    """Its invoices are numbered across tenants, and each has a random token."""

    @activity.defn
    async def pay(order: dict) -> None:
        key = f"{order['key']}/paid"
        ROWS[:] = (row for row in ROWS if (row.tenant, row.key) != (order["org"], key))
        number = next(STORE.setdefault("numbers", itertools.count(1)))
        data = {"invoice": number, "token": str(uuid.uuid4().int), "amount": amount(order)}
        ROWS.append(Effect(order["org"], key, data=json.dumps(data)))

    return Shop(Pays, pay)


def own_price(order):
    return len(order["org"]) + (order["org"] == "north")


def added_up(order):
    STORE[order["org"]] = STORE.get(order["org"], 0) + 10
    return STORE[order["org"]]


def cached_price(order):
    return STORE.setdefault("price", own_price(order))


def test_an_id_that_the_case_was_given_is_compared():
    @activity.defn
    async def pay(order: dict) -> None:
        order_id = order["key"] if activity.info().attempt == 1 else "lost-1"
        ROWS[:] = (row for row in ROWS if row.tenant != order["org"])
        ROWS.append(Effect(order["org"], "paid", data={"order_id": order_id}))

    verdicts = verdicts_of(RecoverySuite, Shop(Pays, pay), "lost_ack")

    (finding,) = (f for verdict in verdicts for f in verdict.findings if f.fails)
    assert "data.order_id" in finding.message


@pytest.mark.parametrize(
    ("suite", "rule", "amount", "expected"),
    [
        (RecoverySuite, "lost_ack", own_price, []),
        (RecoverySuite, "lost_ack", added_up, ["recovery/unexpected-effect"]),
        (IsolationSuite, "beside_others", own_price, []),
        (IsolationSuite, "beside_others", cached_price, ["isolation/interference"]),
    ],
)
def test_a_suite_finds_a_wrong_amount_and_nothing_else(suite, rule, amount, expected):
    found = [f for v in verdicts_of(suite, paying(amount), rule) for f in v.findings if f.fails]

    assert [finding.code for finding in found] == expected
    assert all(f"{f.message}\n{f.detail}".count("data.") == 1 for f in found)
    assert all("data.amount" in f"{f.message}\n{f.detail}" for f in found)
