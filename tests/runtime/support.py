"""What the harness's tests share."""

import inspect
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from tenantkit import Adapter, Tenant
from tests.runtime import flows

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
# Importing the workflows afresh for each run would take much of these tests' time.
SANDBOX = SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_modules("tests"))
EVERYTHING = {
    "workflows": flows.WORKFLOWS,
    "activities": flows.ACTIVITIES,
    "worker_options": {"workflow_runner": SANDBOX},
}


class Greetings(Adapter):
    """Two tenants. A case runs the `steps` among its options, on the tenant's canary."""

    tenants = [Tenant("acme"), Tenant("globex")]

    def workers(self, client):
        return Worker(
            client,
            task_queue="greetings",
            workflows=flows.WORKFLOWS,
            activities=[flows.greet],
            workflow_runner=SANDBOX,
        )

    async def start(self, client, case):
        argument = f"{case.fake.name()} {case.canary}"
        steps = [replace(s, argument=argument) for s in case.options.get("steps", [flows.Step()])]
        return await client.start_workflow(
            flows.RunSteps.run, steps, id=f"{case.tenant.name}/{case.key}", task_queue="greetings"
        )


async def result_of(kit, workflow, *args):
    return await kit.execute_workflow(workflow, *args)


def line_of(remark, module=flows):
    """The `file:line` of the line that ends with this comment."""
    path = Path(inspect.getfile(module))
    lines = path.read_text().splitlines()
    [number] = [n for n, line in enumerate(lines, 1) if line.endswith(f"# {remark}")]
    return f"{path.name}:{number}"


def only_finding(caught, code):
    """The one finding of the error that `pytest.raises` caught, which must have this code."""
    assert [finding.code for finding in caught.value.findings] == [code], str(caught.value)
    return caught.value.findings[0]


def whole(unit, duration):
    """Virtual time also ticks in real time, so durations are compared in large units."""
    return round(duration / unit)
