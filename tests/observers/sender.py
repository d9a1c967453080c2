"""A platform whose one activity runs whatever a test gives it."""

import inspect

from temporalio import activity, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import tenantkit
from tenantkit import Adapter, Tenant
from tests.suites.shop import step


@workflow.defn
class Sends:
    @workflow.run
    async def run(self, order: dict) -> str:
        await step("send", order)
        return "done"


class Sender(Adapter):
    tenants = [Tenant("north", region="eu"), Tenant("south", region="us")]
    tenant_of = ["input:0.org"]
    regions = {"eu": ["q-eu"], "us": ["q-us"]}
    flow = Sends

    def __init__(self, send, *destinations, **parts):
        self.send, self.outside_destinations = send, destinations
        vars(self).update(parts)

    def world(self, folder):
        self.folder, self.memory = folder, {}

    def workers(self, client):
        @activity.defn
        async def send(order: dict) -> None:
            # `first` is the first note that the worker saw, for the tests that plant a leak.
            first = self.memory.setdefault("note", order["note"])
            sending = self.send(order | {"first": first, "folder": self.folder})
            if inspect.isawaitable(sending):
                await sending

        options = {"workflows": [self.flow], "activities": [send]}
        options["workflow_runner"] = UnsandboxedWorkflowRunner()
        return [Worker(client, task_queue=f"q-{region}", **options) for region in self.regions]

    def order(self, case):
        name, region = case.tenant.name, case.tenant.region
        return {"org": name, "region": region, "key": case.key, "note": case.canary}

    async def start(self, client, case):
        name, queue = f"{case.tenant.name}/{case.key}", f"q-{case.tenant.region}"
        return await client.start_workflow(
            self.flow.run, self.order(case), id=name, task_queue=queue
        )


async def run(adapter, *checks, tenants=("north", "south"), **options):
    """The harness, once these tenants' cases have run in turn. A finding raises nothing."""
    kit = tenantkit.Harness(adapter, checks=checks, **options)
    try:
        async with kit:
            for tenant in tenants:
                await (await kit.start(tenant)).result()
    except tenantkit.Stuck:
        raise
    except tenantkit.CheckFailed:
        pass
    return kit


def found(verdicts):
    return {(f.code, f.severity) for verdict in verdicts for f in verdict.findings}
