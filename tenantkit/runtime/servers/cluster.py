"""An existing cluster, which others may be using at the same time."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import (
    DeleteWorkflowExecutionRequest,
    DescribeNamespaceRequest,
)
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import SearchAttributeKey
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.model.errors import ServerError, UsageError
from tenantkit.runtime.servers.local import RPC_TIMEOUT, Server
from tenantkit.sdk.runtime import quiet_runtime
from tenantkit.settings import Settings


class Cluster(Server):
    """Keeps a scenario to its namespaces, to task queues of its own, and to its own workflows."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.suffix = f"-tk{secrets.token_hex(4)}"
        self._connection: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
        self._connection.pop("namespace", None)
        self._plain_clients: dict[str, Client] = {}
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
                    DescribeNamespaceRequest(namespace=namespace), timeout=RPC_TIMEOUT
                )
            except RPCError as error:
                raise ServerError(f"namespace {namespace!r} cannot be used: {error}") from None

    async def connect(self, namespace: str, options: Mapping[str, Any]) -> Client:
        arguments = {**options, **self._connection, "namespace": namespace}
        try:
            async with asyncio.timeout(RPC_TIMEOUT.total_seconds()):
                return await Client.connect(runtime=quiet_runtime(), **arguments)
        except (RuntimeError, TimeoutError) as error:
            raise ServerError(
                f"cannot connect to {self._connection['target_host']}: "
                f"{str(error) or 'timed out'}; "
                "check TEMPORAL_ADDRESS and the TLS and API-key settings"
            ) from None

    async def claim(self, namespace: str, workflow_id: str) -> None:
        handle = self._plain_clients[namespace].get_workflow_handle(workflow_id)
        try:
            description = await handle.describe(rpc_timeout=RPC_TIMEOUT)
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

    async def clean_up(self, workflows: Sequence[tuple[str, str, str]]) -> None:
        # Newest first, and by id for the chain: a run may have continued as new unseen.
        for namespace, workflow_id in dict.fromkeys(run[:2] for run in reversed(workflows)):
            with contextlib.suppress(RPCError):
                handle = self._plain_clients[namespace].get_workflow_handle(workflow_id)
                last = await handle.describe(rpc_timeout=RPC_TIMEOUT)
                if last.task_queue.endswith(self.suffix):
                    workflows = [*workflows, (namespace, workflow_id, last.run_id)]
        for namespace, workflow_id, run_id in dict.fromkeys(workflows):
            await self._remove(self._plain_clients[namespace], workflow_id, run_id)

    async def _remove(self, client: Client, workflow_id: str, run_id: str) -> None:
        with contextlib.suppress(RPCError):  # Most have closed already.
            handle = client.get_workflow_handle(workflow_id, run_id=run_id)
            await handle.terminate(reason="the tenantkit test ended", rpc_timeout=RPC_TIMEOUT)
        with contextlib.suppress(RPCError):  # Where deleting is not allowed, retention does it.
            execution = WorkflowExecution(workflow_id=workflow_id, run_id=run_id)
            await client.workflow_service.delete_workflow_execution(
                DeleteWorkflowExecutionRequest(
                    namespace=client.namespace, workflow_execution=execution
                ),
                timeout=RPC_TIMEOUT,
            )
