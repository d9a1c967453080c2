"""Starting a case, and finding the run that this has led to."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from temporalio.client import (
    ScheduleActionExecutionStartWorkflow,
    ScheduleHandle,
    WorkflowHandle,
    WorkflowUpdateHandle,
)

from tenantkit.adapter import Case
from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.model.errors import PROGRAMMING_ERRORS, TenantkitError, UsageError
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.tenant import Tenant
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_POLL_SECONDS = 0.05


async def call_start(scenario: Scenario, case: Case, *, bears_faults: bool) -> object:
    """What the adapter's `start` returns.

    One that awaits a step, as an update-with-start may, raises if a fault strikes that step. If it
    `bears_faults`, it is then tried again as its caller would, or the case is the run that ended.
    """
    state, client = scenario.state, scenario.client(case.tenant)
    faults, known = len(state.recorder.faults), {*state.runs.by_id}

    async def start() -> object:
        return await scenario.see_through(scenario.hooks.call(scenario.adapter.start, client, case))

    try:
        return await start()
    except (TenantkitError, *PROGRAMMING_ERRORS):
        raise
    except Exception:
        struck = {fault.run_id for fault in state.recorder.faults[faults:]}
        new = (run for id, run in state.runs.by_id.items() if id not in known and not run.parent)
        run = next((r for r in new if any(one.run_id in struck for one in r.family())), None)
        if run is None or not bears_faults:
            raise
    await scenario.driver.settle()
    await scenario.poller.refresh()
    if not run.latest.closed:
        again = await answer_or_refusal(start())
        if not isinstance(again, Exception):
            return again
    signature = scenario.pool.signature(run.workflow_type, workflow=True)
    return client.get_workflow_handle(
        run.workflow_id,
        first_execution_run_id=run.run_id,
        result_type=signature.return_type if signature else None,
    )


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
