"""What the harness needs of a Temporal server. The defaults describe a real one."""

from __future__ import annotations

import contextlib
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from temporalio.api.failure.v1 import Failure
from temporalio.api.nexus.v1 import Endpoint, EndpointSpec, EndpointTarget
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionResponse,
    GetSystemInfoRequest,
)
from temporalio.client import Client, WorkflowHandle
from temporalio.common import SearchAttributeKey, WorkerDeploymentVersion
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.config.settings import Settings
from tenantkit.model.durations import format_roughly
from tenantkit.model.errors import NeedsTimeSkipping, ServerError
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.state.limits import Limits
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import Activation, Completion, RpcCall
from tenantkit.unpatched import asyncio

TaskCheck = Coroutine[Any, Any, bool]
"""Runs before a workflow task's completion is sent. False fails the task, so that it is retried."""

_UNANSWERED = (RPCStatusCode.CANCELLED, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.UNAVAILABLE)
_POLL_SECONDS = 0.02
_LONGEST_SLEEP_SECONDS = 0.25


class Timekeeper:
    """How time passes on a server. On a real one, short waits are waited out."""

    is_barrier = False
    """Whether `confirm_idle` can tell by itself, without the histories."""
    timeout_margin = timedelta(0)
    """How far short of a blocked task's timeout a jump must stop."""

    def __init__(self, state: ScenarioState) -> None:
        self._state = state

    async def confirm_idle(self, blocked: Sequence[datetime | None], *, certain: bool) -> bool:
        """Let a moment pass, and say whether nothing could run during it.

        Args:
            blocked: For each task that waits on purpose, the time until which it does.
            certain: Whether fresh histories have just shown that nothing else is going on.
        """
        await asyncio.sleep(_POLL_SECONDS)
        return certain

    def check_reachable(self, moment: datetime) -> None:
        """Refuse a moment that this server cannot get to."""
        wait, longest = moment - self._state.clock.now(), self._state.limits.real_wait
        if wait > longest:
            raise NeedsTimeSkipping(
                f"this test waits {format_roughly(wait.total_seconds())}, and this "
                f"server runs on real time; it runs here with deadlines under {longest}"
            )

    async def move_towards(self, moment: datetime, blocked: int) -> None:
        """Bring the time to this moment, or nearer to it."""
        seconds = (moment - self._state.clock.now()).total_seconds()
        await asyncio.sleep(min(max(seconds, _POLL_SECONDS), _LONGEST_SLEEP_SECONDS))

    def note_orphan(self) -> None:
        """Hear that a run has closed while one of its activity attempts was open."""

    def close(self) -> None:
        """End any call to the server that is still open."""


@dataclass(frozen=True, kw_only=True)
class DroppedTask:
    """A workflow task that its worker is done with, and that did not complete."""

    event_id: int
    """Of its start; 0 if it failed in the replay that comes before it."""
    failure: Failure | None
    """Why it failed; None if the server refused its completion."""
    commands: Sequence[str]


class Workarounds:
    """Where a server steps into the work of clients and workers. A real one has no need to."""

    def complete_start(self, run: LiveRun, start: Any) -> None:
        """Add what the server left out of a run's first job. Called on the workflow's thread."""

    def order_jobs(self, activation: Activation) -> None:
        """Put an activation's jobs in a real server's order. Called on the workflow's thread."""

    def split_off_earlier(self, run: LiveRun, activation: Activation) -> Activation | None:
        """Take out the jobs that a real server would have led the SDK to replay first."""
        return None

    def note_activation(self, run: LiveRun, activation: Activation, completion: Completion) -> None:
        """Follow an activation, replayed or not. Called on the workflow's thread."""

    def check_task(
        self, run: LiveRun, completion: Completion, *, can_wait: bool
    ) -> TaskCheck | None:
        """What to find out before this completion is sent. Called on the workflow's thread."""
        return None

    async def task_dropped(self, run: LiveRun, task: DroppedTask) -> None:
        """See to it that the run gets another task."""

    async def before_report(self, attempt: Attempt) -> None:
        """Hold back an activity's result or failure for as long as the server needs."""

    async def rpc(self, name: str, request: Any, call: RpcCall) -> Any:
        """Make one of a client's calls."""
        return await call()


class Server:
    """The server of one scenario."""

    skips_time = False
    """Whether a long timer costs no real time."""
    expires_retries = True
    """Whether an activity's overall timeout also fires once its first attempt is over."""
    suffix = ""
    """What marks this scenario's task queues and business keys, where the server is shared."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.limits = Limits(settings.timeout)
        self.clients: dict[str, Client] = {}
        """The scenario's own client of each namespace."""

    async def start(
        self, namespaces: Sequence[str], attributes: Sequence[SearchAttributeKey[Any]]
    ) -> None:
        """Bring it up, with these namespaces and search attributes."""
        raise NotImplementedError

    async def connect(self, namespace: str, options: Mapping[str, Any]) -> Client:
        """A client with the platform's options, less those that say where production is."""
        raise NotImplementedError

    def error(self, problem: str) -> ServerError:
        """An error that says which server has this problem."""
        raise NotImplementedError

    def timekeeper(self, state: ScenarioState) -> Timekeeper:
        """How this scenario's time is moved."""
        return Timekeeper(state)

    def workarounds(self, state: ScenarioState) -> Workarounds:
        """What this scenario has to do for the server's sake."""
        return Workarounds()

    def default_namespace(self, wanted: str | None) -> str:
        """The namespace of the tenants that have none of their own."""
        return wanted or "default"

    def handle(self, run: LiveRun) -> WorkflowHandle[Any, Any]:
        """The SDK's handle on exactly this run."""
        return self.clients[run.namespace].get_workflow_handle(run.workflow_id, run_id=run.run_id)

    async def describe(self, run: LiveRun) -> DescribeWorkflowExecutionResponse:
        """The run's open activities and Nexus operations, as a real server describes them."""
        return (await self.handle(run).describe(rpc_timeout=self.limits.rpc)).raw_description

    async def task_recorded(self, run: LiveRun, seconds: float) -> None:
        """Wait, this long at most, until the history has the end of the run's newest task."""
        task = run.tasks[-1]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while len((await self.handle(run).fetch_history()).events) <= task:
                    await asyncio.sleep(0.002)

    async def blackhole_client(self) -> Client | None:
        """A client of an empty server, where a crashed worker's reports go unheard."""
        return None

    async def claim(self, namespace: str, workflow_id: str) -> None:
        """Refuse to let the scenario touch a workflow that is someone else's."""

    async def make_current(self, namespace: str, version: WorkerDeploymentVersion) -> None:
        """Have new workflows go to this version, where that is the harness's to decide."""

    async def create_endpoint(self, name: str, namespace: str, queue: str) -> Endpoint:
        """Add a Nexus endpoint that leads to a task queue."""
        target = EndpointTarget(worker=EndpointTarget.Worker(namespace=namespace, task_queue=queue))
        response = await self.clients[namespace].operator_service.create_nexus_endpoint(
            CreateNexusEndpointRequest(spec=EndpointSpec(name=name, target=target)),
            timeout=self.limits.rpc,
        )
        return response.endpoint

    async def clean_up(self, runs: Sequence[LiveRun]) -> None:
        """Remove what the scenario has left on a server that outlives it."""

    def death(self) -> ServerError | None:
        """The error to raise if the server has died."""
        return None

    async def failure(self) -> ServerError | None:
        """The error to raise if the server has died, or has stopped answering."""
        client = next(iter(self.clients.values()), None)
        if client is None or self.death():
            return self.death()
        wait = timedelta(seconds=self.limits.clean_up)
        try:
            await client.workflow_service.get_system_info(GetSystemInfoRequest(), timeout=wait)
        except RPCError as error:
            if is_unanswered(error):
                return self.death() or self.error("has stopped answering")
        return None

    def kill(self) -> None:
        """Begin to stop it, if this scenario started it. The checks run while it goes."""

    def stop(self) -> None:
        """Wait until it has gone."""


def is_unanswered(error: BaseException) -> bool:
    """Whether a call failed for want of any answer from the server."""
    cause = error if isinstance(error, RPCError) else error.__cause__
    return isinstance(cause, RPCError) and cause.status in _UNANSWERED
