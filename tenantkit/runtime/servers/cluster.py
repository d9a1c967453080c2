"""An existing cluster, which others may be using at the same time."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.nexus.v1 import Endpoint
from temporalio.api.operatorservice.v1 import DeleteNexusEndpointRequest
from temporalio.api.workflowservice.v1 import (
    DeleteWorkflowExecutionRequest,
    DescribeNamespaceRequest,
)
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import SearchAttributeKey, WorkflowIDReusePolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.config.settings import Settings
from tenantkit.model.errors import ServerError, UsageError
from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.servers.base import Server, TaskCheck, Workarounds
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import COMMANDS_TO_OTHER_WORKFLOWS, Completion, variants
from tenantkit.sdk.runtime import connect, quiet_runtime
from tenantkit.unpatched import asyncio


class Cluster(Server):
    """Keeps a scenario to its namespaces, to task queues of its own, and to its own workflows."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.suffix = f"-tk{secrets.token_hex(4)}"
        self._connection: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
        self._connection.pop("namespace", None)
        self._plain_clients: dict[str, Client] = {}
        self._endpoints: list[Endpoint] = []
        # Taking these from the environment's defaults could aim a test at production.
        if not settings.namespaces:
            raise UsageError("name the namespaces set aside for tests, with --tenantkit-namespace")
        if not self._connection.get("target_host"):
            raise UsageError("set TEMPORAL_ADDRESS, or choose a profile with TEMPORAL_PROFILE")

    def default_namespace(self, wanted: str | None) -> str:
        return wanted if wanted in self.settings.namespaces else self.settings.namespaces[0]

    async def start(
        self, namespaces: Sequence[str], attributes: Sequence[SearchAttributeKey[Any]]
    ) -> None:
        if others := [name for name in namespaces if name not in self.settings.namespaces]:
            raise UsageError(
                f"the tenants live in {', '.join(others)}, which is not set aside for tests: "
                "add --tenantkit-namespace for each, or give the tenants other namespaces"
            )
        for namespace in namespaces:
            client = self._plain_clients[namespace] = await self.connect(namespace, {})
            try:
                await client.workflow_service.describe_namespace(
                    DescribeNamespaceRequest(namespace=namespace), timeout=self.limits.rpc
                )
            except RPCError as error:
                raise ServerError(f"namespace {namespace!r} cannot be used: {error}") from None

    async def connect(self, namespace: str, options: Mapping[str, Any]) -> Client:
        arguments = {**options, **self._connection, "namespace": namespace}
        try:
            async with asyncio.timeout(self.limits.rpc.total_seconds()):
                return await connect(runtime=quiet_runtime(), **arguments)
        except (RuntimeError, TimeoutError) as error:
            raise ServerError(
                f"cannot connect to {self._connection['target_host']}: "
                f"{str(error) or 'timed out'}; "
                "check TEMPORAL_ADDRESS and the TLS and API-key settings"
            ) from None

    def error(self, problem: str) -> ServerError:
        return ServerError(f"the Temporal server at {self._connection['target_host']} {problem}")

    def workarounds(self, state: ScenarioState) -> Workarounds:
        return _ForeignWorkflows(self, state)

    async def create_endpoint(self, name: str, namespace: str, queue: str) -> Endpoint:
        self._endpoints.append(await super().create_endpoint(name, namespace, queue))
        return self._endpoints[-1]

    async def claim(self, namespace: str, workflow_id: str) -> None:
        handle = self._plain_clients[namespace].get_workflow_handle(workflow_id)
        try:
            description = await handle.describe(rpc_timeout=self.limits.rpc)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return
            raise
        is_running = description.status == WorkflowExecutionStatus.RUNNING
        if is_running and not description.task_queue.endswith(self.suffix):
            raise UsageError(
                f"{workflow_id} is running in {namespace}, and this test did not start it, so it "
                "is left alone. Give each test run a namespace of its own, or end that workflow."
            )

    async def clean_up(self, runs: Sequence[LiveRun]) -> None:
        for endpoint in self._endpoints:
            service = self._plain_clients[endpoint.spec.target.worker.namespace].operator_service
            request = DeleteNexusEndpointRequest(id=endpoint.id, version=endpoint.version)
            with contextlib.suppress(RPCError):
                await service.delete_nexus_endpoint(request, timeout=self.limits.rpc)
        workflows = [(run.namespace, run.workflow_id, run.run_id) for run in runs]
        # Newest first, and by id for the chain: a run may have continued as new unseen.
        for namespace, workflow_id in dict.fromkeys(run[:2] for run in reversed(workflows)):
            with contextlib.suppress(RPCError):
                handle = self._plain_clients[namespace].get_workflow_handle(workflow_id)
                last = await handle.describe(rpc_timeout=self.limits.rpc)
                if last.task_queue.endswith(self.suffix):
                    workflows = [*workflows, (namespace, workflow_id, last.run_id)]
        for namespace, workflow_id, run_id in dict.fromkeys(workflows):
            await self._remove(self._plain_clients[namespace], workflow_id, run_id)

    async def _remove(self, client: Client, workflow_id: str, run_id: str) -> None:
        with contextlib.suppress(RPCError):  # Most have closed already.
            handle = client.get_workflow_handle(workflow_id, run_id=run_id)
            await handle.terminate(reason="the tenantkit test ended", rpc_timeout=self.limits.rpc)
        with contextlib.suppress(RPCError):  # Where deleting is not allowed, retention does it.
            execution = WorkflowExecution(workflow_id=workflow_id, run_id=run_id)
            await client.workflow_service.delete_workflow_execution(
                DeleteWorkflowExecutionRequest(
                    namespace=client.namespace, workflow_execution=execution
                ),
                timeout=self.limits.rpc,
            )


class _ForeignWorkflows(Workarounds):
    """Keeps a workflow's own commands from other people's workflows."""

    def __init__(self, cluster: Cluster, state: ScenarioState) -> None:
        self._cluster = cluster
        self._state = state
        self._cleared: set[WorkflowRef] = set()

    def check_task(
        self, run: LiveRun, completion: Completion, *, can_wait: bool
    ) -> TaskCheck | None:
        unknown = [
            target
            for target in _targets(run.namespace, completion)
            if target not in self._state.runs.newest and target not in self._cleared
        ]
        # A task that cannot wait is failed. Its check clears the way for the retry, and no further.
        self._cleared.difference_update(_targets(run.namespace, completion) if not unknown else ())
        return self._claim(unknown, remember=not can_wait) if unknown else None

    async def _claim(self, workflows: Sequence[WorkflowRef], *, remember: bool) -> bool:
        for namespace, workflow_id in workflows:
            if namespace not in self._cluster.clients:
                raise UsageError(f"{workflow_id} is in {namespace}, which this test may not use")
            await self._cluster.claim(namespace, workflow_id)
        self._cleared.update(workflows if remember else ())
        return True


def _targets(namespace: str, completion: Completion) -> Iterator[WorkflowRef]:
    """Each workflow that the commands would signal, cancel or replace."""
    for kind, command in variants(completion.successful.commands):
        replaces = (
            kind == "start_child_workflow_execution"
            and command.workflow_id_reuse_policy == WorkflowIDReusePolicy.TERMINATE_IF_RUNNING
        )
        if replaces or kind in COMMANDS_TO_OTHER_WORKFLOWS:
            target = command if replaces else command.workflow_execution
            if target.workflow_id:
                yield WorkflowRef(target.namespace or namespace, target.workflow_id)
