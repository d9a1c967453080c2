import sys
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from benchmarks.harness_workload import Approval, Job, work

SERVER = str(Path(sys.executable).with_name("temporal-test-server"))


@pytest.mark.parametrize("number", range(50))
async def test_approval(number):
    async with (
        await WorkflowEnvironment.start_time_skipping(test_server_existing_path=SERVER) as env,
        Worker(env.client, task_queue="eu", workflows=[Approval], activities=[work]),
    ):
        job = Job("tenant-0", "customer")
        run = await env.client.start_workflow(Approval.run, job, id="job", task_queue="eu")
        await env.sleep(timedelta(hours=48))
        await run.signal(Approval.approve)
        assert await run.result() == 5
