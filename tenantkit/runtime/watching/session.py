"""Watching every client that a test run makes, and the servers that it starts."""

from __future__ import annotations

import contextlib
import functools
import shutil
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from temporalio import workflow
from temporalio.client import Client
from temporalio.service import ServiceClient
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from tenantkit.adapter import Adapter
from tenantkit.config.settings import Settings
from tenantkit.model.errors import ServerError
from tenantkit.model.policy import Policy
from tenantkit.model.verdict import Finding
from tenantkit.runtime.observers.plugin import ObservingPlugin
from tenantkit.runtime.servers.executable import Binary, find_dev_server, find_test_server
from tenantkit.runtime.servers.process import ServerProcess, guarded_program
from tenantkit.runtime.state.familiar import FamiliarRuns
from tenantkit.runtime.state.limits import Limits
from tenantkit.runtime.watching.hiding import without_ours
from tenantkit.runtime.watching.plugin import WatchingPlugin
from tenantkit.runtime.watching.server import WatchedServer, is_reader
from tenantkit.runtime.watching.watch import Watch
from tenantkit.sdk.private import around_rpcs, launching_test_servers
from tenantkit.sdk.runtime import quiet_runtime
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_JAVA = "start_time_skipping"
"""Every other way to start an environment runs Temporal's CLI."""


@dataclass
class _Test:
    settings: Settings
    interrupts: Callable[[Finding], bool]
    watches: list[Watch] = field(default_factory=list)


class WatchedSession:
    """Between `begin` and `end`, what clients and workers do belongs to one test."""

    def __init__(self, settings: Settings, policy: Policy, external_queues: Sequence[str]) -> None:
        self._settings = settings
        self._policy = policy
        self._external_queues = external_queues
        self._servers: dict[str, WatchedServer] = {}
        self._plugins = weakref.WeakKeyDictionary[ServiceClient, WatchingPlugin]()
        self._test: _Test | None = None
        self._familiar = FamiliarRuns()

    def begin(self, settings: Settings, interrupts: Callable[[Finding], bool]) -> None:
        """`interrupts` says which findings end the test at once."""
        self._test = _Test(settings, interrupts)

    def end(self, *, judge: bool) -> list[Watch]:
        """Record the test's runs, and judge them if asked. Call it outside any event loop."""
        watches, self._test = self._test.watches if self._test else [], None
        for watch in watches:
            watch.finish(self._familiar, judge=judge)
        # A request that breaks a limit is a finding, though it may have started nothing.
        return [watch for watch in watches if watch.saw_work or watch.state.alarm.problem]

    def release(self, watches: Sequence[Watch]) -> None:
        """Let go of a test's runs and stopped workers, once all has been read of them."""
        for watch in watches:
            watch.server.hand_over(list(watch.state.runs.by_id.values()))

    def server(self, service: ServiceClient) -> WatchedServer:
        """The server at the other end of a connection."""
        address = _address(service)
        if address not in self._servers:
            self._servers[address] = WatchedServer(self._settings)
        return self._servers[address]

    def watch(self, server: WatchedServer, *, begin: bool) -> Watch | None:
        """The running test's watch on a server. With `begin`, a new one if need be."""
        test = self._test
        if test is None:
            return None
        usable = (w for w in reversed(test.watches) if w.server is server and w.is_usable())
        if (watch := next(usable, None)) or not begin or not _is_on_a_loop():
            return watch
        adapter = Adapter()
        adapter.external_queues = self._external_queues if server.is_private else ["*"]
        test.watches.append(Watch(server, adapter, self._policy, test.settings, test.interrupts))
        return test.watches[-1]

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Change the SDK's `Client` and `WorkflowEnvironment` for as long as this lasts."""
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="tenantkit-")))
            stack.enter_context(mock.patch.object(Client, "__init__", self._client_init()))
            stack.enter_context(launching_test_servers(self._launch))
            for owner in (Client, Worker):
                stack.enter_context(mock.patch.object(owner, "config", without_ours(owner.config)))
            for name in (name for name in vars(WorkflowEnvironment) if name.startswith("start_")):
                start = self._starter(name, folder)
                stack.enter_context(mock.patch.object(WorkflowEnvironment, name, start))
            yield

    def _client_init(self) -> Callable[..., None]:
        """Here rather than in `connect`, for the clients that are rebuilt from another's config."""
        init = Client.__init__

        @functools.wraps(init)
        def init_watched(client: Client, service_client: ServiceClient, **options: Any) -> None:
            plugins = [p for p in options.get("plugins", ()) if not isinstance(p, WatchingPlugin)]
            is_harnesses = any(isinstance(plugin, ObservingPlugin) for plugin in plugins)
            if not (is_harnesses or is_reader(client)) and _is_users(service_client):
                options["plugins"] = [*plugins, self._plugin_for(service_client)]
            init(client, service_client, **options)

        return init_watched

    def _plugin_for(self, service: ServiceClient) -> WatchingPlugin:
        if service not in self._plugins:
            plugin = self._plugins[service] = WatchingPlugin(self, weakref.proxy(service))
            around_rpcs(service, plugin.rpc)
        return self._plugins[service]

    def _starter(self, name: str, folder: Path) -> Any:
        """The SDK still makes the environment, so that each of its options means what it did."""
        start = getattr(WorkflowEnvironment, name).__func__
        option = f"{'test' if name == _JAVA else 'dev'}_server_existing_path"

        async def start_watched(cls: type, /, **options: Any) -> WorkflowEnvironment:
            if path := options.get(option) or await self._find(name):
                options[option] = path if name == _JAVA else guarded_program(path, folder)
            environment: WorkflowEnvironment = await start(cls, **options)
            self._follow(environment)
            return environment

        return classmethod(functools.update_wrapper(start_watched, start))

    async def _launch(
        self, path: str, port: int | None, flags: Sequence[str]
    ) -> tuple[str, Callable[[], None]]:
        """Only a server that is started here can be kept to loopback."""
        binary = Binary(path, "given to the SDK, or found for it", "run `tenantkit doctor`")
        with contextlib.ExitStack() as on_failure:
            try:
                process = ServerProcess(binary, lambda port: [str(port), *flags], port)
                on_failure.callback(process.stop)
                await process.listening(Limits(self._settings.timeout).server_start)
            except ServerError as error:
                # What the SDK raises, which a fixture may catch in order to skip.
                raise RuntimeError(f"Failed starting test server: {error}") from None
            on_failure.pop_all()
        return process.address, process.stop

    async def _find(self, starter: str) -> str | None:
        """Without Temporal's CLI here, the SDK downloads its dev server as before."""
        if starter != _JAVA:
            return shutil.which(find_dev_server().path)
        settings = self._settings
        return (await find_test_server(settings.test_server, Limits(settings.timeout))).path

    def _follow(self, environment: WorkflowEnvironment) -> None:
        service, shut_down = environment.client.service_client, environment.shutdown
        address = _address(service)
        server = self._servers[address] = WatchedServer(self._settings)
        server.is_private = True

        async def record_and_shut_down() -> None:
            try:
                for watch in self._test.watches if self._test else ():
                    if watch.server is server:
                        await watch.fetch_the_rest()
            finally:
                self._servers.pop(address, None)
                await shut_down()

        environment.shutdown = record_and_shut_down  # type: ignore[method-assign]


def _address(service: ServiceClient) -> str:
    return service.config.target_host.replace("localhost", "127.0.0.1")


def _is_users(service: object) -> bool:
    """A real connection, and neither a mock nor one of the harness's."""
    if not isinstance(service, ServiceClient) or isinstance(service, mock.NonCallableMock):
        return False
    return hasattr(service, "config") and service.config.runtime is not quiet_runtime()


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return not workflow.in_workflow()
