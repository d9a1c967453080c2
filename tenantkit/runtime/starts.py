"""Finding the run that a start has led to."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from temporalio.client import (
    ScheduleActionExecutionStartWorkflow,
    ScheduleHandle,
    WorkflowHandle,
    WorkflowUpdateHandle,
)

from tenantkit.model.errors import UsageError
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_POLL_SECONDS = 0.05


async def workflow_begun(
    scenario: Scenario, begun: object, tenant: Tenant, taken: Collection[str]
) -> WorkflowHandle[Any, Any]:
    """The workflow behind what the adapter's `start` returned. `taken` are other cases' runs."""
    client = scenario.client(tenant)
    if isinstance(begun, WorkflowHandle):
        return begun
    if isinstance(begun, WorkflowUpdateHandle):
        return client.get_workflow_handle(begun.workflow_id)
    if not isinstance(begun, ScheduleHandle):
        raise UsageError(
            "the adapter's start() must return a WorkflowHandle, a WorkflowUpdateHandle or a "
            f"ScheduleHandle: {begun!r}"
        )
    while True:
        for result in (await begun.describe()).info.recent_actions:
            action = result.action
            if not isinstance(action, ScheduleActionExecutionStartWorkflow):
                continue
            run_id = action.first_execution_run_id
            if run_id not in taken and run_id in scenario.state.runs.by_id:
                return client.get_workflow_handle(action.workflow_id, first_execution_run_id=run_id)
        await asyncio.sleep(_POLL_SECONDS)


async def run_behind(
    scenario: Scenario, handle: WorkflowHandle[Any, Any], tenant: Tenant | None, run_id: str = ""
) -> LiveRun:
    """The run that a handle was made for, or else the newest with its workflow id."""
    runs, namespace = scenario.state.runs, scenario.client(tenant).namespace
    run = runs.by_id.get(run_id or handle.result_run_id or handle.first_execution_run_id or "")
    if run is None and WorkflowRef(namespace, handle.id) not in runs.newest:
        await scenario.driver.settle()  # Another workflow may be about to start it.
    run = run or runs.newest.get(WorkflowRef(namespace, handle.id))
    if run is None:
        raise UsageError(
            f"{handle.id} was not seen to start in {namespace}: use the client that is given"
        )
    return run
