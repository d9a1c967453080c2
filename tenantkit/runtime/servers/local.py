"""A server that the scenario starts for itself, as a process on this machine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.client import Client
from temporalio.common import SearchAttributeKey

from tenantkit.model.errors import ServerError
from tenantkit.runtime.servers.base import Server
from tenantkit.runtime.servers.executable import Binary
from tenantkit.runtime.servers.process import ServerProcess
from tenantkit.sdk.runtime import connect, quiet_runtime
from tenantkit.unpatched import asyncio

_spares: dict[tuple[object, ...], ServerProcess | None] = {}


class LocalServer(Server):
    """Always a fresh one. A leftover task locks the clock, so scenarios never share one."""

    process: ServerProcess | None = None

    async def connect(self, namespace: str, options: Mapping[str, Any]) -> Client:
        assert self.process is not None
        local = {k: v for k, v in options.items() if k not in ("namespace", "tls", "api_key")}
        return await self._connect_to(self.process, namespace=namespace, **local)

    def error(self, problem: str) -> ServerError:
        assert self.process is not None
        return self.process.error(problem)

    def death(self) -> ServerError | None:
        return self.process.death() if self.process else None

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()

    def stop(self) -> None:
        if self.process is not None:
            self.process.stop()

    async def _connect_to(self, process: ServerProcess, **options: Any) -> Client:
        try:
            async with asyncio.timeout(min(self.limits.server_start, self.limits.timeout)):
                return await connect(process.address, runtime=quiet_runtime(), **options)
        except (RuntimeError, TimeoutError) as error:
            problem = f"listens but does not answer as Temporal does: {str(error) or 'timed out'}"
            raise process.death() or process.error(problem) from None


def indexed_type(key: SearchAttributeKey[Any]) -> IndexedValueType.ValueType:
    """A search attribute's type, as the server's API has it."""
    return IndexedValueType.ValueType(int(key.indexed_value_type))


def unused_process(binary: Binary, arguments: Callable[[int], Sequence[str]]) -> ServerProcess:
    """A server that nothing has used. From the second request on, the next starts ahead of time."""
    kind = (binary, *arguments(0))
    spare = _spares.get(kind)
    if spare is not None and spare.death():
        spare.stop()
        spare = None
    for other, idle in _spares.items():
        if idle and other != kind and other[0] == binary:
            idle.stop()
            _spares[other] = None
    process = spare or ServerProcess(binary, arguments)
    _spares[kind] = ServerProcess(binary, arguments) if kind in _spares else None
    return process
