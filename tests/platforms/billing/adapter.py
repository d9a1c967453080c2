from tenantkit import Adapter, Tenant

from . import service, steps, wire


class Billing(Adapter):
    tenants = [Tenant("acme", region="us", budget=50), Tenant("acme-eu", region="eu", budget=50)]
    tenant_of = ["header:x-tenant"]
    shared = ["Semaphore"]
    regions = {"eu": ["*-eu"], "us": ["*-us"]}
    anywhere = ["control"]
    client_options = {"data_converter": wire.CONVERTER, "interceptors": [wire.Propagation()]}
    search_attributes = [wire.CUSTOMER]

    def world(self, folder):
        steps.db.reset(self.tenants)

    def workers(self, client):
        return service.workers(client)

    async def start(self, client, case):
        amount = 5000 if case.options.get("review") else 100
        invoice = wire.Invoice(number=case.key, customer=case.canary, amount=amount)
        return await service.Gateway(client, case.tenant.name).submit(invoice)

    def act_as(self, client, actor, case):
        api, target = service.Gateway(client, actor.name), case.workflow_id
        return {"summary": lambda: api.summary(target), "void": lambda: api.void(target)}
