"""Workarounds for client calls: those that the server lacks, and one that it never answers."""

from __future__ import annotations

from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.failure.v1 import ApplicationFailureInfo, Failure
from temporalio.api.update.v1 import Outcome, UpdateRef
from temporalio.api.workflowservice.v1 import (
    PollWorkflowExecutionUpdateResponse,
    UpdateWorkflowExecutionResponse,
)
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.model.errors import ServerError
from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import RpcCall
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_CUT_OFF = Failure(
    message="Workflow Update failed because the Workflow completed before the Update completed.",
    source="Server",
    application_failure_info=ApplicationFailureInfo(
        type="AcceptedUpdateCompletedWorkflow", non_retryable=True
    ),
)
"""What a real server answers, and what this one answers when a run ends in any other way."""


class MissingFeature(ServerError, RPCError):
    """Still an `RPCError`, for code that falls back when a server lacks a call."""


async def call_as_a_real_server_answers(
    state: ScenarioState, name: str, request: Any, call: RpcCall
) -> Any:
    """Make the call, or say where it can be made."""
    try:
        if name == "update_workflow_execution":
            execution, update_id = request.workflow_execution, request.request.meta.update_id
            answer: Any = UpdateWorkflowExecutionResponse
        elif name == "poll_workflow_execution_update":
            execution, update_id = (
                request.update_ref.workflow_execution,
                request.update_ref.update_id,
            )
            answer = PollWorkflowExecutionUpdateResponse
        else:
            return await call()
        runs = state.runs
        run = runs.by_id.get(execution.run_id) or runs.newest.get(
            WorkflowRef(request.namespace, execution.workflow_id)
        )
        return await _unless_cut_off(state, run, update_id, call, answer)
    except RPCError as error:
        if error.status != RPCStatusCode.UNIMPLEMENTED:
            raise
        state.recorder.unimplemented.add(name)
        raise MissingFeature(
            f"the time-skipping server does not implement {name}. Run this test on a dev server, "
            'with --tenantkit-server dev or Settings(server="dev").',
            error.status,
            error.raw_grpc_status,
        ) from None


async def _unless_cut_off(
    state: ScenarioState, run: LiveRun | None, update_id: str, call: RpcCall, answer: Any
) -> Any:
    """The server never answers an accepted update whose run continues as new."""
    if run is None:
        return await call()
    answering = asyncio.ensure_future(call())
    noticing = asyncio.create_task(_run_that_cut_off(state, run, update_id))
    try:
        await asyncio.wait([answering, noticing], return_when=asyncio.FIRST_COMPLETED)
        if answering.done():
            return answering.result()
        execution = WorkflowExecution(workflow_id=run.workflow_id, run_id=noticing.result().run_id)
        return answer(
            update_ref=UpdateRef(workflow_execution=execution, update_id=update_id),
            outcome=Outcome(failure=_CUT_OFF),
            stage=Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED,
        )
    finally:
        answering.cancel()
        noticing.cancel()


async def _run_that_cut_off(state: ScenarioState, run: LiveRun, update_id: str) -> LiveRun:
    while True:
        while run.closed and run.successor is not None:
            if update_id in run.pending.updates:
                return run
            run = run.successor
        await state.clock.changed.wait()
