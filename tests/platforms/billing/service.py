"""The entry points and the workers."""

from temporalio.client import WithStartWorkflowOperation
from temporalio.common import SearchAttributePair, TypedSearchAttributes, WorkflowIDConflictPolicy
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from . import flows, steps, wire

REUSE = WorkflowIDConflictPolicy.USE_EXISTING
QUEUES = {"eu": "billing-eu", "us": "billing-us"}


class BillingWorker(Worker):
    def __init__(self, client, queue, workflows=(), activities=()):
        passed = SandboxRestrictions.default.with_passthrough_modules(steps.__name__, wire.__name__)
        runner = SandboxedWorkflowRunner(passed)
        super().__init__(
            client,
            task_queue=queue,
            workflows=workflows,
            activities=activities,
            workflow_runner=runner,
        )


def workers(client):
    yield BillingWorker(client, "control", [flows.Semaphore, flows.Tally], [steps.count])
    for region, queue in QUEUES.items():
        yield BillingWorker(client, queue, [flows.Billing, flows.Collection], steps.REGIONAL)
        yield BillingWorker(client, f"tax-{region}", activities=[steps.add_tax])


class Gateway:
    """The API as one authenticated tenant sees it."""

    def __init__(self, client, tenant):
        self.client, self.tenant = client, tenant

    async def submit(self, invoice):
        wire.tenant.set(self.tenant)
        account = steps.db.accounts[self.tenant]
        queue = QUEUES[account.region]
        await self.client.start_workflow(
            flows.Semaphore.run, id="semaphore", task_queue="control", id_conflict_policy=REUSE
        )
        start = WithStartWorkflowOperation(
            flows.Billing.run,
            args=[invoice, account.max_concurrent or 100],
            id=f"{self.tenant}/{invoice.number}",
            task_queue=queue,
            id_conflict_policy=REUSE,
            memo={"customer": invoice.customer},
            search_attributes=TypedSearchAttributes(
                [SearchAttributePair(wire.CUSTOMER, invoice.customer)]
            ),
        )
        await self.client.execute_update_with_start_workflow(
            "accept", start_workflow_operation=start
        )
        return await start.workflow_handle()

    async def summary(self, workflow_id):
        return await self._own(workflow_id).query(flows.Billing.summary)

    async def comment(self, workflow_id, text):
        await self._own(workflow_id).signal(flows.Billing.comment, text)

    async def void(self, workflow_id):
        await self._own(workflow_id).cancel()

    async def decide(self, workflow_id, desk, approved):
        wire.tenant.set(self.tenant)
        verdict = wire.Verdict(tenant=self.tenant, desk=desk, approved=approved)
        await self.client.get_workflow_handle(workflow_id).signal(flows.Billing.decide, verdict)

    def _own(self, workflow_id):
        wire.tenant.set(self.tenant)
        if not workflow_id.startswith(f"{self.tenant}/"):
            raise PermissionError("no such invoice")
        return self.client.get_workflow_handle(workflow_id)
