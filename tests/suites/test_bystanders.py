"""Whatever a rule is about, a case that it leaves alone ends as it does alone."""

import sqlite3
from contextlib import closing

import pytest
from temporalio import activity, workflow

import tenantkit
from tenantkit import Adapter, IsolationSuite, RecoverySuite
from tests.suites.shop import STORE, Shop, codes, save, step, verdicts_of

INTERFERENCE = "isolation/interference"


@activity.defn
async def lock(order: dict) -> bool:
    return STORE.setdefault(STORE["name"].format(**order), order["org"]) == order["org"]


@activity.defn
async def unlock(order: dict) -> None:
    STORE.pop(STORE["name"].format(**order), None)


@workflow.defn
class SkipsWhenLocked:
    @workflow.run
    async def run(self, order: dict) -> None:
        if await step(lock, order):
            await step(save, order)
            await step(unlock, order)


class Locking(Shop):
    def world(self, folder):
        super().world(folder)
        STORE["name"] = self.lock


@pytest.mark.parametrize(("name", "expected"), [("{key}", {INTERFERENCE}), ("{org}/{key}", set())])
def test_a_shared_lock_that_skips_a_tenants_work(name, expected):
    adapter = Locking(SkipsWhenLocked, lock, unlock, lock=name)

    assert codes(IsolationSuite, adapter, "at_once") == expected


@pytest.mark.parametrize(("compares", "expected"), [(True, ["warning"]), (False, [])])
def test_in_a_rule_of_ones_own_it_is_a_warning(compares, expected):
    class Own(tenantkit.Suite):
        @tenantkit.rule(sees=[])
        async def test_locked_out(self, lab):
            async with lab.scenario(compares=compares) as kit:
                STORE["case-1"] = "north"
                for tenant in lab.tenants[::-1]:
                    await lab.run_case(kit, tenant)

    verdicts = verdicts_of(Own, Locking(SkipsWhenLocked, lock, unlock, lock="{key}"), "locked_out")

    assert [f.severity for v in verdicts for f in v.findings] == expected


@activity.defn
async def check(order: dict) -> None:
    if STORE.get("broken"):
        raise ValueError("the circuit is open")


@activity.defn
async def open_circuit() -> None:
    STORE["broken"] = True


@workflow.defn
class SharesACircuitBreaker:
    @workflow.run
    async def run(self, order: dict) -> None:
        try:
            await step(save, order)
        except Exception:
            await step(open_circuit)
            raise
        await workflow.sleep(5)
        await step(check, order, attempts=1)


def test_a_bystander_may_not_fail_of_another_tenants_fault():
    adapter = Shop(SharesACircuitBreaker, check, open_circuit)

    assert codes(RecoverySuite, adapter, "for_good") == {INTERFERENCE}


@activity.defn
async def insert(order: dict) -> None:
    with closing(sqlite3.connect(STORE["file"])) as db, db:
        db.execute(
            "INSERT OR IGNORE INTO orders (org, key, note) VALUES (:org, :key, :note)", order
        )


@workflow.defn
class Inserts:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(insert, order)


class Stored(Shop):
    effects = Adapter.effects

    def world(self, folder):
        STORE["file"] = folder / "shop.db"
        with closing(sqlite3.connect(STORE["file"])) as db:
            columns = "id INTEGER PRIMARY KEY, org, key, note"
            db.execute(f"CREATE TABLE orders ({columns}, UNIQUE ({self.unique}))")


@pytest.mark.parametrize(("unique", "expected"), [("key", {INTERFERENCE}), ("org, key", set())])
def test_with_no_effects_the_stored_data_is_compared(unique, expected):
    assert codes(IsolationSuite, Stored(Inserts, insert, unique=unique), "at_once") == expected
