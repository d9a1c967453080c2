"""Starting the time-skipping server, and joining its workarounds together."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse
from temporalio.client import Client
from temporalio.common import SearchAttributeKey

from tenantkit.runtime.servers.base import DroppedTask, Server, TaskCheck, Timekeeper, Workarounds
from tenantkit.runtime.servers.executable import Binary, find_test_server
from tenantkit.runtime.servers.local import LocalServer, indexed_type, unused_process
from tenantkit.runtime.servers.process import ServerProcess
from tenantkit.runtime.servers.time_skipping.calls import call_as_a_real_server_answers
from tenantkit.runtime.servers.time_skipping.last_results import LastResults
from tenantkit.runtime.servers.time_skipping.late_cancellation import LateCancellations
from tenantkit.runtime.servers.time_skipping.lost_endings import LostEndings
from tenantkit.runtime.servers.time_skipping.refused_tasks import report_dropped
from tenantkit.runtime.servers.time_skipping.rejected_updates import RejectedUpdates
from tenantkit.runtime.servers.time_skipping.timekeeper import SkippingTimekeeper
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import Activation, Completion, RpcCall

_MESSAGES = ("signal_workflow", "do_update")
_blackholes: dict[Binary, ServerProcess] = {}


class TimeSkippingServer(LocalServer):
    """It ignores worker versions and fairness keys, and lacks visibility, schedules and reset."""

    skips_time = True
    expires_retries = False

    async def start(
        self, namespaces: Sequence[str], attributes: Sequence[SearchAttributeKey[Any]]
    ) -> None:
        binary = await find_test_server(self.settings.test_server, self.limits)
        self.process = unused_process(binary, _port_alone)
        await self.process.listening(min(self.limits.server_start, self.limits.timeout))
        # Before any other deadline runs, so that a program which never answers gets the blame.
        client = await self.connect(namespaces[0], {})
        if attributes:
            types = {key.name: indexed_type(key) for key in attributes}
            await client.operator_service.add_search_attributes(
                AddSearchAttributesRequest(namespace=namespaces[0], search_attributes=types),
                timeout=self.limits.rpc,
            )

    def timekeeper(self, state: ScenarioState) -> Timekeeper:
        return SkippingTimekeeper(state, next(iter(self.clients.values())).test_service)

    def workarounds(self, state: ScenarioState) -> Workarounds:
        return _Workarounds(self, state)

    async def describe(self, run: LiveRun) -> DescribeWorkflowExecutionResponse:
        """Between attempts the server shows the next as started, by the last one's worker."""
        description = await super().describe(run)
        for activity in description.pending_activities:
            started, ended = activity.last_started_time, activity.last_attempt_complete_time
            if activity.attempt > 1 and started.ToMilliseconds() <= ended.ToMilliseconds():
                activity.state = PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        return description

    async def blackhole_client(self) -> Client:
        assert self.process is not None
        binary = self.process.binary
        if binary not in _blackholes or _blackholes[binary].death():
            _blackholes[binary] = ServerProcess(binary, _port_alone)
        await _blackholes[binary].listening(self.limits.server_start)
        return await self._connect_to(_blackholes[binary])


class _Workarounds(Workarounds):
    def __init__(self, server: Server, state: ScenarioState) -> None:
        self._server = server
        self._state = state
        self._cancellations = LateCancellations(server, state)
        self._endings = LostEndings(server)
        self._last_results = LastResults(state)
        self._rejections = RejectedUpdates()

    def complete_start(self, run: LiveRun, start: Any) -> None:
        self._last_results.restore_job(run, start)

    def order_jobs(self, activation: Activation) -> None:
        """A real server puts a task's updates after its signals. This one does only in replay."""
        jobs = activation.jobs
        slots = [n for n, job in enumerate(jobs) if job.WhichOneof("variant") in _MESSAGES]
        ordered = sorted((copy.copy(jobs[n]) for n in slots), key=lambda j: j.HasField("do_update"))
        for slot, job in zip(slots, ordered, strict=True):
            jobs[slot].CopyFrom(job)

    def split_off_earlier(self, run: LiveRun, activation: Activation) -> Activation | None:
        return self._rejections.split_off_earlier(run, activation)

    def note_activation(self, run: LiveRun, activation: Activation, completion: Completion) -> None:
        self._cancellations.note(run, activation, completion)
        self._rejections.note(run, activation, completion)

    def check_task(
        self, run: LiveRun, completion: Completion, *, can_wait: bool
    ) -> TaskCheck | None:
        return self._cancellations.check(run) if can_wait else None

    async def task_dropped(self, run: LiveRun, task: DroppedTask) -> None:
        if not await self._endings.recover(run, task):
            await report_dropped(self._server, self._state, run, task)

    async def before_report(self, attempt: Attempt) -> None:
        await self._cancellations.let_pass(attempt)

    async def rpc(self, name: str, request: Any, call: RpcCall) -> Any:
        if name == "get_workflow_execution_history":
            response = await self._endings.history(request, call)
            self._last_results.restore_event(request, response)
            return response
        if name == "start_workflow_execution":
            await self._last_results.note_start(request)
        return await call_as_a_real_server_answers(self._state, name, request, call)


def _port_alone(port: int) -> list[str]:
    return [str(port)]
