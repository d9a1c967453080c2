"""Workaround: the server loses the end of a run that continues as new in one particular task.

That task also cancels an activity which no worker has, as between retries. The server starts the
next run, then fails, and writes none of the task's events. The ending is put back here, from the
next run's first event. The rest of that task stays missing.
"""

from __future__ import annotations

from temporalio.api.enums.v1 import ContinueAsNewInitiator, EventType, HistoryEventFilterType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryResponse,
)

from tenantkit.runtime.servers.base import DroppedTask, Server
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.sdk.private import RpcCall


class LostEndings:
    """The endings that the server has lost in one scenario."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._endings: dict[str, HistoryEvent] = {}

    async def recover(self, run: LiveRun, task: DroppedTask) -> bool:
        """Whether a task that the server refused has continued its run as new all the same."""
        if task.failure is not None or "continue_as_new_workflow_execution" not in task.commands:
            return False
        if len((await self._server.handle(run).fetch_history()).events) != task.event_id:
            return False
        client = self._server.clients[run.namespace]
        run_id = (await client.get_workflow_handle(run.workflow_id).describe()).run_id
        while run_id and run_id != run.run_id:
            handle = client.get_workflow_handle(run.workflow_id, run_id=run_id)
            first = (await handle.fetch_history()).events[0]
            previous = first.workflow_execution_started_event_attributes.continued_execution_run_id
            if previous == run.run_id:
                self._endings[run.run_id] = _ending(task.event_id + 1, run_id, first)
                run.touch()
                return True
            run_id = previous
        return False

    async def history(
        self, request: GetWorkflowExecutionHistoryRequest, call: RpcCall
    ) -> GetWorkflowExecutionHistoryResponse:
        """A history, with its ending if that was lost."""
        ending = self._endings.get(request.execution.run_id)
        only_end = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
        response = GetWorkflowExecutionHistoryResponse()
        if ending is None or request.history_event_filter_type != only_end:
            response = await call()
        if ending is not None:
            response.history.events.append(ending)
        return response


def _ending(event_id: int, next_run_id: str, first: HistoryEvent) -> HistoryEvent:
    start = first.workflow_execution_started_event_attributes
    event = HistoryEvent(
        event_id=event_id,
        event_time=first.event_time,
        event_type=EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW,
    )
    ending = event.workflow_execution_continued_as_new_event_attributes
    ending.new_execution_run_id = next_run_id
    ending.initiator = ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
    ending.workflow_type.CopyFrom(start.workflow_type)
    ending.task_queue.CopyFrom(start.task_queue)
    ending.input.CopyFrom(start.input)
    return event
