from tenantkit import Adapter, Tenant

from .office import Office


class Shipping(Adapter):
    tenants = [
        Tenant("north", ids=[1], region="eu", namespace="ws-1", budget=10),
        Tenant("south", ids=[2], region="ap", namespace="ws-2", budget=10),
    ]
    tenant_of = ["input:4.auth.workspace", "input:*.auth.workspace"]
    regions = {"eu": ["depot-eu"], "ap": ["depot-ap"]}

    def world(self, folder):
        self.office = Office(self.tenants)
        return self.office

    def workers(self, client):
        return self.office.workers(client)

    async def start(self, client, case):
        abroad = bool(case.options.get("review"))
        return await self.office.send(client, case.tenant.ids[0], case.key, case.canary, abroad)

    def outcome(self, result):
        return result["state"]

    def act_as(self, client, actor, case):
        return {"track": lambda: self.office.track(client, case.key)}
