"""The adapter of that workflow."""

from __future__ import annotations

from typing import Any

from temporalio.client import Client, WorkflowHandle
from temporalio.worker import Worker

from benchmarks.harness_workload import Approval, Job, work
from tenantkit import Adapter, Case, Tenant


class Jobs(Adapter):
    tenant_of = ["input:0.tenant_id"]
    regions = {"eu": ["eu"]}

    def __init__(self, tenants: int = 1) -> None:
        self.tenants = [Tenant(f"tenant-{number}", region="eu") for number in range(tenants)]

    def workers(self, client: Client) -> Worker:
        return Worker(client, task_queue="eu", workflows=[Approval], activities=[work])

    async def start(self, client: Client, case: Case) -> WorkflowHandle[Any, Any]:
        job, name = Job(case.tenant.name, case.canary), f"{case.tenant.name}/{case.key}"
        return await client.start_workflow(Approval.run, job, id=name, task_queue="eu")
