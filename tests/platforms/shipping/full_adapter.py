from dataclasses import replace
from datetime import timedelta

from tenantkit import Budget, Concurrency, Effect, Recovery, Reviews, Tenant

from . import adapter, depot, flow


def state(name):
    return lambda result: result["state"] == name


class Platform(adapter.Shipping):
    tenants = [
        replace(adapter.Shipping.tenants[0], pool="rotterdam", max_concurrent=3, cap_group="big"),
        replace(adapter.Shipping.tenants[1], pool="singapore", max_concurrent=3, cap_group="big"),
        Tenant("solo", ids=[3], region="eu", namespace="ws-3", budget=10, max_concurrent=1),
    ]
    budget = Budget(costs={"geocode": 0.25}, stopped=state("no credit"))
    lease = timedelta(seconds=depot.LEASE)
    concurrency = Concurrency(step="geocode", reclaim_after=lease, rejected=state("busy"))
    recovery = Recovery(failed=state("failed"), unknown=state("unknown"))
    reviews = Reviews(
        opened="ask_customs",
        gated=["print_label", "call_courier"],
        refused=["return_to_sender"],
        deadline=flow.DEADLINE,
        escalation="chase_customs",
    )

    async def decide(self, client, case, decision):
        officer = (decision.tenant.ids[0], decision.pool)
        await self.office.answer(client, officer, case.tenant.ids[0], case.key, decision.approve)

    async def pool_of(self, client, case):
        return self.office.question(case.tenant.ids[0], case.key)[0]

    async def spent(self, client, tenant):
        return self.office.depot.spent(tenant.ids[0])

    def effects(self):
        for _, workspace, parcel, kind, data in self.office.depot.sql("SELECT * FROM bookings"):
            undoes = f"{parcel}/label" if kind == "void" else None
            key = f"{parcel}/{kind}"
            yield Effect(workspace, key, reversible=kind == "label", undoes=undoes, data=data)
