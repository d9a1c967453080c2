"""The Temporal server of one scenario."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import ListOpenWorkflowExecutionsRequest
from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.service import RPCError

from tenantkit.model.errors import ServerError
from tenantkit.runtime.servers.executable import Binary, find_dev_server, find_test_server
from tenantkit.runtime.servers.process import ServerProcess
from tenantkit.sdk.runtime import quiet_runtime
from tenantkit.settings import Settings

RPC_TIMEOUT = timedelta(seconds=20)
_START_SECONDS = 30.0
# The dev server opens its port to see that it is free, closes it, and opens it again before the
# server behind it is ready.
_STARTING = ("ConnectionRefused", "ConnectionReset", "Unavailable")
_spares: dict[object, ServerProcess | None] = {}
_voids: dict[Binary, ServerProcess] = {}


class Server:
    """A fresh local server. A leftover task locks the clock, so scenarios never share one."""

    skips_time = False
    suffix = ""
    """What marks this scenario's task queues and business keys, where the server is shared."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.process: ServerProcess | None = None

    async def start(
        self, namespaces: Sequence[str], attributes: Sequence[SearchAttributeKey[Any]]
    ) -> None:
        """Bring it up, with these namespaces and search attributes."""
        raise NotImplementedError

    def default_namespace(self, wanted: str | None) -> str:
        """The namespace of the tenants that have none of their own."""
        return wanted or "default"

    async def connect(self, namespace: str, options: Mapping[str, Any]) -> Client:
        """A client with the platform's options, less those that say where production is."""
        assert self.process is not None
        local = {k: v for k, v in options.items() if k not in ("namespace", "tls", "api_key")}
        return await _connect(self.process, self.settings, namespace=namespace, **local)

    async def void(self) -> Client | None:
        """A client of an empty server, where a crashed worker's reports go unheard."""
        return None

    async def claim(self, namespace: str, workflow_id: str) -> None:
        """Refuse to let the scenario touch a workflow that is someone else's."""

    async def clean_up(self, workflows: Sequence[tuple[str, str, str]]) -> None:
        """Remove the scenario's runs, given by namespace, workflow id and run id."""

    def death(self) -> ServerError | None:
        """The error to raise if the server has died."""
        return self.process.death() if self.process else None

    def kill(self) -> None:
        """Begin to stop it, if this scenario started it. The checks run while it goes."""
        if self.process is not None:
            self.process.kill()

    def stop(self) -> None:
        """Wait until it has gone."""
        if self.process is not None:
            self.process.stop()


class TimeSkippingServer(Server):
    """Temporal's time-skipping test server."""

    skips_time = True

    async def start(
        self, namespaces: Sequence[str], attributes: Sequence[SearchAttributeKey[Any]]
    ) -> None:
        binary = await find_test_server(self.settings.test_server)
        self.process = _take(binary, _port_alone)
        await self.process.listening(min(_START_SECONDS, self.settings.timeout))
        if attributes:
            types = {key.name: _indexed_type(key) for key in attributes}
            client = await self.connect(namespaces[0], {})
            await client.operator_service.add_search_attributes(
                AddSearchAttributesRequest(namespace=namespaces[0], search_attributes=types),
                timeout=RPC_TIMEOUT,
            )

    async def void(self) -> Client:
        assert self.process is not None
        binary = self.process.binary
        if binary not in _voids or _voids[binary].death():
            _voids[binary] = ServerProcess(binary, _port_alone)
        await _voids[binary].listening(_START_SECONDS)
        return await _connect(_voids[binary], self.settings)


class DevServer(Server):
    """`temporal server start-dev`, which runs on real time."""

    async def start(
        self, namespaces: Sequence[str], attributes: Sequence[SearchAttributeKey[Any]]
    ) -> None:
        flags = ["--headless", "--ip", "127.0.0.1", "--log-level", "error"]
        for namespace in namespaces:
            flags += ["--namespace", namespace]
        for key in attributes:
            kind = IndexedValueType.Name(_indexed_type(key)).removeprefix("INDEXED_VALUE_TYPE_")
            flags += ["--search-attribute", f"{key.name}={kind.title().replace('_', '')}"]
        self.process = _take(
            find_dev_server(), lambda port: ["server", "start-dev", "--port", str(port), *flags]
        )
        await self.process.listening(_START_SECONDS)
        client = await self.connect(namespaces[0], {})
        for namespace in namespaces:
            await self._serving(client, namespace)

    async def _serving(self, client: Client, namespace: str) -> None:
        """The port opens a moment before the namespaces are known."""
        assert self.process is not None
        deadline = time.monotonic() + _START_SECONDS
        request = ListOpenWorkflowExecutionsRequest(namespace=namespace)
        while True:
            try:
                await client.workflow_service.list_open_workflow_executions(
                    request, timeout=RPC_TIMEOUT
                )
                return
            except RPCError as error:
                if self.death() or time.monotonic() > deadline:
                    raise self.process.error(f"does not serve {namespace!r}: {error}") from None
            await asyncio.sleep(0.02)


def _port_alone(port: int) -> list[str]:
    return [str(port)]


def _indexed_type(key: SearchAttributeKey[Any]) -> IndexedValueType.ValueType:
    return IndexedValueType.ValueType(int(key.indexed_value_type))


def _take(binary: Binary, arguments: Callable[[int], Sequence[str]]) -> ServerProcess:
    """An unused server. From the second request on, the next one starts ahead of time."""
    kind = (binary, *arguments(0))
    spare = _spares.get(kind)
    if spare is not None and spare.death():
        spare.stop()
        spare = None
    process = spare or ServerProcess(binary, arguments)
    _spares[kind] = ServerProcess(binary, arguments) if kind in _spares else None
    return process


async def _connect(process: ServerProcess, settings: Settings, **options: Any) -> Client:
    try:
        async with asyncio.timeout(min(_START_SECONDS, settings.timeout)):
            while True:
                try:
                    return await Client.connect(process.address, runtime=quiet_runtime(), **options)
                except RuntimeError as error:
                    if not any(sign in str(error) for sign in _STARTING) or process.death():
                        raise
                await asyncio.sleep(0.05)
    except (RuntimeError, TimeoutError) as error:
        problem = f"listens but does not answer as Temporal does: {str(error) or 'timed out'}"
        raise process.death() or process.error(problem) from None
