"""A workflow of five activities, a 48-hour timer and a signal."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow


@dataclass
class Job:
    tenant_id: str
    customer: str


@activity.defn
async def work(job: Job) -> str:
    return job.customer


@workflow.defn
class Approval:
    def __init__(self) -> None:
        self.approved = False

    @workflow.run
    async def run(self, job: Job) -> int:
        for _ in range(5):
            await workflow.execute_activity(work, job, start_to_close_timeout=timedelta(seconds=30))
        await workflow.sleep(timedelta(hours=48))
        await workflow.wait_condition(lambda: self.approved)
        return 5

    @workflow.signal
    def approve(self) -> None:
        self.approved = True
