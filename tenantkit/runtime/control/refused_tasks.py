"""Workflow tasks that a worker is done with, and the time-skipping server still shows as open."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Sequence

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.failure.v1 import Failure
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskFailedRequest
from temporalio.service import RPCError

from tenantkit.model.errors import ServerError
from tenantkit.runtime.servers.local import RPC_TIMEOUT
from tenantkit.runtime.state.recorder import LiveRun
from tenantkit.runtime.workers.context import ScenarioContext


async def report_failure(
    context: ScenarioContext, run: LiveRun, task: int, failure: Failure
) -> None:
    """Report a task's failure if the SDK has not.

    The SDK reports only a first attempt's, and this server numbers a task as a second attempt
    whenever it directly follows another. Should this fail, the task times out in real time.
    """
    client = context.pool.clients[run.namespace]
    with contextlib.suppress(RPCError):
        if context.journal.problem is not None or await _open_attempt(context, run, task) <= 1:
            return
        if codec := client.data_converter.payload_codec:
            await codec.encode_failure(failure)
        request = RespondWorkflowTaskFailedRequest(
            namespace=run.namespace,
            task_token=_token(run, task),
            cause=WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNSPECIFIED,
            failure=failure,
        )
        await client.workflow_service.respond_workflow_task_failed(request, timeout=RPC_TIMEOUT)
        run.stale = True
        context.journal.suspect()


async def report_refusal(
    context: ScenarioContext, run: LiveRun, task: int, commands: Sequence[str]
) -> None:
    """End the scenario if the server refused a task without failing it, since none will follow."""
    with contextlib.suppress(RPCError):
        if await _open_attempt(context, run, task):
            raise ServerError(
                f"the time-skipping server refused a workflow task of {run.workflow_type} "
                f"({run.workflow_id}), and will give the run no other. The task had decided on: "
                f"{', '.join(commands) or 'nothing'}. This server refuses a second cancellation "
                "of one workflow, an activity id that is in use, and the cancellation of what "
                "has just ended. To see what a real server does, use --tenantkit-server dev."
            )


async def _open_attempt(context: ScenarioContext, run: LiveRun, task: int) -> int:
    """The task's attempt number, or 0 if the history has gone on past its start."""
    events = (await context.handle(run).fetch_history()).events
    if len(events) != task:
        return 0
    started = events[-1].workflow_task_started_event_attributes
    return events[started.scheduled_event_id - 1].workflow_task_scheduled_event_attributes.attempt


def _token(run: LiveRun, task: int) -> bytes:
    """The SDK keeps a task's token to itself, but this server's holds only these four things."""
    names = (run.namespace, run.workflow_id, run.run_id)
    return b"".join(map(_as_java_writes, names)) + struct.pack(">i", task)


def _as_java_writes(text: str) -> bytes:
    """A length, then each UTF-16 unit as UTF-8."""
    units = (chr(unit) for (unit,) in struct.iter_unpack(">H", text.encode("utf-16-be")))
    data = "".join(units).encode("utf-8", "surrogatepass")
    return struct.pack(">H", len(data)) + data
