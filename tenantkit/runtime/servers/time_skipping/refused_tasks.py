"""Workaround: the server leaves some workflow tasks open after their worker is done with them."""

from __future__ import annotations

from collections.abc import Sequence

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskFailedRequest

from tenantkit.model.errors import ServerError
from tenantkit.runtime.servers.base import DroppedTask, Server
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.java_server import workflow_task_token


async def report_dropped(
    server: Server, state: ScenarioState, run: LiveRun, task: DroppedTask
) -> None:
    """Report a failure that the SDK has not, or end the scenario if the server refused the task.

    The SDK reports only a first attempt's failure, and this server numbers a task as a second
    attempt whenever it directly follows another.
    """
    if state.alarm.problem:
        return
    events = (await server.handle(run).fetch_history()).events
    event_id = task.event_id or (len(events) if task.failure else 0)
    attempt = _open_attempt(events, event_id)
    if task.failure is None and attempt:
        raise ServerError(
            f"the time-skipping server refused a workflow task of {run.workflow_type} "
            f"({run.workflow_id}), and will give the run no other. The task had decided on: "
            f"{', '.join(task.commands) or 'nothing'}. This server refuses a second "
            "cancellation of one workflow, an activity id that is in use, the cancellation "
            "of what has just ended, and a continue-as-new of a run that was asked to cancel. "
            "To see what a real server does, use --tenantkit-server dev."
        )
    if task.failure is not None and attempt > 1:
        await _report_failure(server, state, run, event_id, task.failure)


async def _report_failure(
    server: Server, state: ScenarioState, run: LiveRun, event_id: int, failure: Failure
) -> None:
    if codec := state.converter(run.namespace, run.workflow_id).payload_codec:
        await codec.encode_failure(failure)
    request = RespondWorkflowTaskFailedRequest(
        namespace=run.namespace,
        task_token=workflow_task_token(run.namespace, run.workflow_id, run.run_id, event_id),
        cause=WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNSPECIFIED,
        failure=failure,
    )
    service = server.clients[run.namespace].workflow_service
    await service.respond_workflow_task_failed(request, timeout=state.limits.rpc)
    run.touch()
    state.alarm.suspect()


def _open_attempt(events: Sequence[HistoryEvent], event_id: int) -> int:
    """The task's attempt number, or 0 if the history has gone on past its start."""
    if len(events) != event_id or not events[-1].HasField("workflow_task_started_event_attributes"):
        return 0
    started = events[-1].workflow_task_started_event_attributes
    return events[started.scheduled_event_id - 1].workflow_task_scheduled_event_attributes.attempt
