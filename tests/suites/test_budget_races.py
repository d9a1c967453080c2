"""A balance in SQLite that two cases, or a retry, may overdraw."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from temporalio import activity, workflow

from tenantkit import Budget, BudgetSuite, Tenant
from tests.suites.shop import Shop, codes, save, step

pytestmark = pytest.mark.slow


@workflow.defn
class PaysFirst:
    @workflow.run
    async def run(self, order: dict) -> str:
        if not await step("pay", order):
            return "no credit"
        await step(save, order)
        return "done"


class Prepaid(Shop):
    tenants = [Tenant("north", budget=5), Tenant("south", budget=5)]
    budget = Budget(costs={save: 1}, stopped=lambda result: result == "no credit")

    def world(self, folder):
        super().world(folder)
        self.file = folder / "payments.db"
        with self.locked() as db:
            db.execute("CREATE TABLE payments (org, key, paid)")

    @contextmanager
    def locked(self):
        with closing(sqlite3.connect(self.file, timeout=30, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            db.commit()

    def used(self, db, org):
        return db.execute("SELECT total(paid) FROM payments WHERE org = ?", [org]).fetchone()[0]

    def spent(self, client, tenant):
        with self.locked() as db:
            return self.used(db, tenant.name)

    def workers(self, client):
        @activity.defn
        def pay(order: dict) -> bool:
            org, key = order["org"], order["key"]
            with self.locked() as db:
                earlier = self.used(db, org)
            with self.locked() as db:
                query = "SELECT paid FROM payments WHERE org = ? AND key = ?"
                if row := db.execute(query, [org, key]).fetchone():
                    return bool(row[0]) or self.design == "any row counts"
                used = earlier if self.design == "checks first" else self.used(db, org)
                paid = used + 1 + (self.design == "one short") <= next(
                    t.budget for t in self.tenants if t.name == org
                )
                db.execute("INSERT INTO payments VALUES (?, ?, ?)", [org, key, paid])
                return paid

        return self.worker_with(
            client,
            activities=[pay, save],
            activity_executor=ThreadPoolExecutor(8),
            max_concurrent_activities=8,
        )


@pytest.mark.parametrize(
    ("design", "rule"), [("checks first", "concurrent"), ("any row counts", "a_retry")]
)
def test_an_overdraft_is_found_and_the_sound_design_passes(design, rule):
    assert "budget/overspent" in codes(BudgetSuite, Prepaid(PaysFirst, design=design), rule)
    assert codes(BudgetSuite, Prepaid(PaysFirst, design="sound"), rule) == set()


def test_a_tenant_that_is_refused_alone_too_is_not_said_to_share_a_counter():
    found = codes(BudgetSuite, Prepaid(PaysFirst, design="one short"), "other_tenants")

    assert found == {"budget/refused-within-limit"}
