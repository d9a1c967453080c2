from dataclasses import replace
from datetime import timedelta

from tenantkit import Budget, Concurrency, Effect, Reviews

from . import adapter, flows, service, steps


class Platform(adapter.Billing):
    tenants = [replace(t, pool=f"desk-{t.name}", max_concurrent=2) for t in adapter.Billing.tenants]
    budget = Budget(costs={steps.rate: 3, steps.add_tax: 2}, stopped=lambda r: r == "over budget")
    concurrency = Concurrency(step=steps.rate, reclaim_after=timedelta(seconds=flows.LEASE))
    reviews = Reviews(
        opened=steps.open_review,
        gated=[steps.hold_funds],
        refused=[steps.write_off],
        deadline=timedelta(seconds=flows.DEADLINE),
        escalation=steps.escalate,
    )

    async def decide(self, client, case, decision):
        api = service.Gateway(client, decision.tenant.name)
        await api.decide(case.workflow_id, decision.pool, decision.approve)

    async def comment(self, client, case):
        await service.Gateway(client, case.tenant.name).comment(case.workflow_id, "any news?")

    async def pool_of(self, client, case):
        return steps.db.desks.get((case.tenant.name, case.key))

    async def spent(self, client, tenant):
        return sum(steps.db.meter(tenant.name).values())

    def effects(self):
        for tenant, number, kind, data in steps.db.journal.values():
            undoes = f"{number}/hold" if kind == "free" else None
            key = f"{number}/{kind}"
            yield Effect(tenant, key, reversible=kind == "hold", undoes=undoes, data=data)
