"""The adapter."""

from datetime import timedelta

from temporalio.common import Priority
from temporalio.worker import Worker

import tenantkit
from tenantkit import Tenant

from . import flow, office

WEIGHTS = {"large": 50.0, "small": 1.0}
REGIONS = {"large": "eu", "small": "eu", "abroad": "us"}


class Platform(tenantkit.Adapter):
    tenants = [Tenant(name, region=r, max_concurrent=2, budget=100) for name, r in REGIONS.items()]
    tenant_of = ["input:0.firm"]
    regions = {"eu": ["eu"], "us": ["us"]}
    virtual_clock = True
    reviews = tenantkit.Reviews(
        opened="ask",
        gated=["pay"],
        refused=["close"],
        escalation="chase",
        deadline=flow.DEADLINE,
        expiry=flow.EXPIRY,
        options={},
    )
    concurrency = tenantkit.Concurrency(
        step="calculate", admit_within=flow.POLL, reclaim_after=office.LEASE
    )
    budget = tenantkit.Budget(
        costs={"calculate": office.FEE}, stopped=lambda result: result == "no credit"
    )
    suspension = tenantkit.Suspension(stops=["pay"], within=timedelta(minutes=6))

    def world(self, folder):
        self.office = office.Office()

    def workers(self, client):
        steps = self.office.activities()
        return [
            Worker(client, task_queue=queue, workflows=[flow.Payroll], activities=steps)
            for queue in self.regions
        ]

    async def start(self, client, case):
        firm = case.tenant
        if firm.region not in self.regions:
            raise ValueError(f"{firm.region} is not served")
        batch = {"firm": firm.name, "month": case.key, "memo": case.canary}
        return await client.start_workflow(
            flow.Payroll.run,
            batch | {"cap": firm.max_concurrent, "credit": firm.budget},
            id=f"{firm.name}/{case.key}",
            task_queue=firm.region,
            priority=Priority(fairness_key=firm.name, fairness_weight=WEIGHTS.get(firm.name)),
        )

    async def decide(self, client, case, decision):
        handle = client.get_workflow_handle(case.workflow_id)
        await handle.execute_update("decide", args=[decision.tenant.name, decision.approve])

    def act_as(self, client, actor, case):
        handle = client.get_workflow_handle(f"{actor.name}/{case.key}")
        return {
            "status": handle.describe,
            "history": handle.fetch_history,
            "approve": lambda: handle.execute_update("decide", args=[actor.name, True]),
        }

    async def spent(self, client, tenant):
        return sum(self.office.fees[tenant.name].values())

    async def suspend(self, client, tenant):
        self.office.frozen.add(tenant.name)

    def effects(self):
        books = self.office.books
        return [tenantkit.Effect(firm, key, data=memo) for (firm, key), memo in books.items()]
