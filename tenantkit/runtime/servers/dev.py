"""`temporal server start-dev`: a real server, on real time."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.workflowservice.v1 import (
    ListOpenWorkflowExecutionsRequest,
    SetWorkerDeploymentCurrentVersionRequest,
)
from temporalio.common import SearchAttributeKey, WorkerDeploymentVersion
from temporalio.service import RPCError

from tenantkit.model.errors import ServerError
from tenantkit.runtime.servers.executable import find_dev_server
from tenantkit.runtime.servers.local import LocalServer, indexed_type, unused_process
from tenantkit.unpatched import asyncio, time

T = TypeVar("T")
_DYNAMIC_CONFIG = (
    "matching.enableFairness=true",
    # Fairness holds only within a partition.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    # Or an endpoint is unknown for a moment after it is created. Not every version has this.
    "system.forceNexusEndpointRefreshOnRead=true",
)


class DevServer(LocalServer):
    """The harness owns it, so it also decides which worker version is current."""

    async def start(
        self, namespaces: Sequence[str], attributes: Sequence[SearchAttributeKey[Any]]
    ) -> None:
        flags = ["--headless", "--ip", "127.0.0.1", "--log-level", "error"]
        for namespace in namespaces:
            flags += ["--namespace", namespace]
        for key in attributes:
            kind = IndexedValueType.Name(indexed_type(key)).removeprefix("INDEXED_VALUE_TYPE_")
            flags += ["--search-attribute", f"{key.name}={kind.title().replace('_', '')}"]
        extra = self.settings.dev_server_args
        for value in _DYNAMIC_CONFIG:
            if not any(f"{value.partition('=')[0]}=" in argument for argument in extra):
                flags += ["--dynamic-config-value", value]
        self.process = unused_process(
            find_dev_server(),
            lambda port: ["server", "start-dev", "--port", str(port), *flags, *extra],
        )
        await self.process.listening(self.limits.server_start)
        # It opens its port once to see that it is free, and again before it is ready.
        connect = functools.partial(self.connect, namespaces[0], {})
        service = (await self._once_ready(connect, "does not answer")).workflow_service
        for namespace in namespaces:
            request = ListOpenWorkflowExecutionsRequest(namespace=namespace)
            ask = functools.partial(
                service.list_open_workflow_executions, request, timeout=self.limits.rpc
            )
            await self._once_ready(ask, f"does not serve {namespace!r}")

    async def make_current(self, namespace: str, version: WorkerDeploymentVersion) -> None:
        request = SetWorkerDeploymentCurrentVersionRequest(
            namespace=namespace,
            deployment_name=version.deployment_name,
            build_id=version.build_id,
            ignore_missing_task_queues=True,
            identity="tenantkit",
        )
        call = self.clients[namespace].workflow_service.set_worker_deployment_current_version
        ask = functools.partial(call, request, timeout=self.limits.rpc)
        # The server does this in workflows of its own, whose tasks time out on a starved machine.
        problem = f"refuses the version {version.to_canonical_string()}"
        await self._once_ready(ask, problem, max(self.limits.server_start, self.limits.timeout))

    async def _once_ready(
        self, ask: Callable[[], Awaitable[T]], problem: str, seconds: float = 0
    ) -> T:
        """The server knows a namespace, or a version, only a moment after it comes to exist."""
        deadline = time.monotonic() + (seconds or self.limits.server_start)
        while True:
            try:
                return await ask()
            except (RPCError, ServerError) as error:
                if self.death() or time.monotonic() > deadline:
                    first_line = str(error).partition("\n")[0]
                    advice = "On a busy machine, raise --tenantkit-timeout"
                    raise self.death() or self.error(f"{problem}: {first_line}. {advice}") from None
            await asyncio.sleep(0.02)
