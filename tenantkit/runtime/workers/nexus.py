"""Nexus endpoints, and stubs of Nexus operations.

A call of a stubbed operation is sent to an endpoint of the harness's own. Its handler starts the
same stand-in workflow that a stubbed child has, so that stubs work one way for every kind of step.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import nexusrpc.handler
from temporalio import nexus
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.operatorservice.v1 import ListNexusEndpointsRequest
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.service import RPCError
from temporalio.worker import Worker

from tenantkit.model.errors import UsageError
from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.servers.base import Server, TaskCheck
from tenantkit.runtime.state.attempts import Actor, acting
from tenantkit.runtime.state.diagnostics import unknown_endpoint
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.workers.catch_all import any_workflow
from tenantkit.runtime.workers.pool import WorkerPool
from tenantkit.runtime.workers.stubs import Stubs
from tenantkit.sdk.private import SYSTEM_ENDPOINT_PREFIX, Completion, variants
from tenantkit.unpatched import asyncio

_QUEUE = "tenantkit-stubbed-operations"
_ORIGINAL = "tenantkit-original"
"""The header that holds the endpoint, service and operation that the workflow asked for."""
_CALLER = "tenantkit-caller"


class Nexus:
    """The endpoints of one scenario."""

    def __init__(
        self, state: ScenarioState, server: Server, pool: WorkerPool, stubs: Stubs
    ) -> None:
        self.targets: dict[str, tuple[str, str] | None] = {}
        """The namespace and queue of each endpoint known to exist; None if that is not known."""
        self._state = state
        self._server = server
        self._pool = pool
        self._stubs = stubs
        self._is_redirected: dict[tuple[str, int], bool] = {}
        self._declared: set[str] = set()
        self._confirmed: set[str] = set()
        """The server's own names of the endpoints that it has created or listed."""
        self._stub_endpoints: dict[str, asyncio.Task[None]] = {}

    async def declare(self, endpoints: Mapping[str, Any], default_namespace: str) -> None:
        """Create endpoints, each given a task queue, or a namespace and a task queue."""
        for name, target in endpoints.items():
            namespace, queue = (default_namespace, target) if isinstance(target, str) else target
            if namespace not in self._server.clients:
                raise UsageError(f"the Nexus endpoint {name} leads to {namespace}: no tenant's")
            await self._create(name, namespace, queue)

    def redirect(self, run: LiveRun, completion: Completion, *, is_replay: bool) -> None:
        """Send stubbed operations to the stand-in. Called on the workflow's thread."""
        for command in _operations(completion):
            call = (run.run_id, command.seq)
            if not is_replay:
                self._is_redirected[call] = self._is_stubbed(run, command)
            if self._is_redirected.get(call):
                original = [command.endpoint, command.service, command.operation]
                command.nexus_header[_ORIGINAL] = json.dumps(original)
                command.nexus_header[_CALLER] = run.run_id
                command.endpoint = self._stub_endpoint(run.namespace)
                command.service, command.operation = _StandIn.__name__, _StandIn.call.__name__
            if self._is_redirected.get(call) or command.endpoint in self._declared:
                command.endpoint += self._server.suffix

    def check_task(self, run: LiveRun, completion: Completion) -> TaskCheck | None:
        """Whether the task's endpoints exist, if any is not known to."""
        suffix = self._server.suffix
        calls = [(c.endpoint.removesuffix(suffix), c.operation) for c in _operations(completion)]
        unknown = [
            (endpoint, operation)
            for endpoint, operation in calls
            if endpoint not in self.targets and not endpoint.startswith(SYSTEM_ENDPOINT_PREFIX)
        ]
        return self._find_all(run, unknown) if unknown else None

    def is_server_lag(self, event: HistoryEvent) -> bool:
        """Whether a task failed only because the server's cache lacked an endpoint that exists."""
        message = event.workflow_task_failed_event_attributes.failure.message
        return any(f'endpoint "{name}" not found' in message for name in self._confirmed)

    def restore(self, event: HistoryEvent) -> None:
        """Make an event say what the workflow asked for, wherever the call was sent."""
        if not event.HasField("nexus_operation_scheduled_event_attributes"):
            return
        call = event.nexus_operation_scheduled_event_attributes
        call.endpoint = call.endpoint.removesuffix(self._server.suffix)
        if _ORIGINAL in call.nexus_header:
            call.endpoint, call.service, call.operation = json.loads(call.nexus_header[_ORIGINAL])
            del call.nexus_header[_ORIGINAL], call.nexus_header[_CALLER]

    def _is_stubbed(self, run: LiveRun, command: Any) -> bool:
        stubs = self._stubs.named(command.operation)
        if not stubs:
            return False
        signature = next((stub.signature for stub in stubs if stub.signature), None)
        converter = self._state.converters[run.namespace].payload_converter
        try:
            name, payloads = command.operation, [command.input]
            return self._stubs.answers(name, run.tenant, payloads, signature, converter)
        except Exception as error:
            self._state.alarm.fail(error)
            return False

    def _stub_endpoint(self, namespace: str) -> str:
        return f"tenantkit-stubs-{list(self._server.clients).index(namespace)}"

    async def _find_all(self, run: LiveRun, calls: Sequence[tuple[str, str]]) -> bool:
        for endpoint, operation in calls:
            if endpoint == self._stub_endpoint(run.namespace):
                if endpoint not in self._stub_endpoints:
                    serving = self._serve_stubs(endpoint, run.namespace)
                    self._stub_endpoints[endpoint] = self._pool.in_background(serving)
                await asyncio.wait([self._stub_endpoints[endpoint]])
            elif not await self._exists(run.namespace, endpoint):
                self._state.alarm.fail(unknown_endpoint(run, endpoint, operation, self._declared))
                return False
        return True

    async def _exists(self, namespace: str, name: str) -> bool:
        """The test may have created it by itself, and a cluster may have it already."""
        service = self._server.clients[namespace].operator_service
        try:
            found = await service.list_nexus_endpoints(
                ListNexusEndpointsRequest(name=name, page_size=1), timeout=self._state.limits.rpc
            )
        except RPCError:
            self.targets[name] = None  # Temporal Cloud has no operator service. Let it answer.
            return True
        for endpoint in found.endpoints:
            if endpoint.spec.name == name:
                self._confirmed.add(name)
                target = endpoint.spec.target.worker
                is_ours = target.namespace in self._server.clients and not self._server.suffix
                self.targets[name] = (target.namespace, target.task_queue) if is_ours else None
        return name in self.targets

    async def _create(self, name: str, namespace: str, queue: str) -> None:
        actual = name + self._server.suffix
        try:
            await self._server.create_endpoint(actual, namespace, self._pool.actual_queue(queue))
        except RPCError as error:
            raise UsageError(f"the Nexus endpoint {name!r} cannot be created: {error}") from None
        self._declared.add(name)
        self._confirmed.add(actual)
        self.targets[name] = (namespace, queue)

    async def _serve_stubs(self, endpoint: str, namespace: str) -> None:
        def build(client: Client) -> Worker:
            handlers = [_StandIn(self._state, self._server.suffix)]
            workflows = [any_workflow(versioned=False)]
            return Worker(
                client, task_queue=_QUEUE, workflows=workflows, nexus_service_handlers=handlers
            )

        await self._pool.add_helper(namespace, build)
        await self._create(endpoint, namespace, _QUEUE)


def _operations(completion: Completion) -> list[Any]:
    commands = variants(completion.successful.commands)
    return [command for kind, command in commands if kind == "schedule_nexus_operation"]


@nexusrpc.handler.service_handler
class _StandIn:
    def __init__(self, state: ScenarioState, suffix: str) -> None:
        self._state = state
        self._suffix = suffix
        self._numbers = itertools.count(1)

    @nexus.workflow_run_operation
    async def call(
        self, context: nexus.WorkflowRunOperationContext, input: RawValue
    ) -> nexus.WorkflowHandle[RawValue]:
        caller = self._state.runs.by_id[context.headers[_CALLER]]
        operation = json.loads(context.headers[_ORIGINAL])[2]
        # Not made from the caller's id: older SDKs cannot link to one that holds a slash.
        workflow_id = f"tenantkit-operation-{next(self._numbers)}{self._suffix}"
        self._state.runs.stand_ins[WorkflowRef(caller.namespace, workflow_id)] = caller
        acting.set(Actor(caller.tenant))
        return await context.start_workflow(operation, input, id=workflow_id)
