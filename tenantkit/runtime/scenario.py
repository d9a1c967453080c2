"""Bringing one scenario's server, clients, workers and clock up, and down again."""

from __future__ import annotations

import asyncio
import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from temporalio.client import Client

from tenantkit.adapter import Adapter, policy_of
from tenantkit.model.errors import UsageError
from tenantkit.model.tenant import Tenant
from tenantkit.model.verdict import Finding
from tenantkit.runtime.adapters.calling import enter_world, resolved
from tenantkit.runtime.control.logs import capturing_logs
from tenantkit.runtime.control.plugin import HarnessPlugin, stand_in_worker
from tenantkit.runtime.hangs.blocked_loop import interrupting_blocked_loop
from tenantkit.runtime.hangs.watchdog import Watchdog
from tenantkit.runtime.servers.cluster import Cluster
from tenantkit.runtime.servers.local import DevServer, Server, TimeSkippingServer
from tenantkit.runtime.state.diagnostics import did_you_mean
from tenantkit.runtime.state.recorder import Actor, Journal, LiveRun, acting
from tenantkit.runtime.timing.driver import Clock, RealClock, SkippingClock
from tenantkit.runtime.timing.history_poller import HistoryPoller
from tenantkit.runtime.timing.survey import Surveyor
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.faults import Faults
from tenantkit.runtime.workers.pool import WorkerPool
from tenantkit.runtime.workers.stubs import Stubs
from tenantkit.settings import Settings

__tracebackhide__ = True

_SLOW_START_SECONDS = 0.5
_SERVERS: dict[str, type[Server]] = {
    "time-skipping": TimeSkippingServer,
    "dev": DevServer,
    "cluster": Cluster,
}


class Scenario:
    """The running machinery behind a `Harness`."""

    clock: Clock

    def __init__(
        self,
        adapter: Adapter,
        settings: Settings,
        *,
        strict: bool,
        max_attempts: int,
        workflow_cache: int | None,
    ) -> None:
        self.adapter = adapter
        self.settings = settings
        self.policy = policy_of(adapter)
        self.journal = Journal(self.policy, settings.rerun)
        self.server = _SERVERS[settings.server](settings)
        stubs = Stubs()
        self.pool = WorkerPool(self.journal, stubs, self._connect, adapter.external_queues)
        self.context = ScenarioContext(
            server=self.server,
            journal=self.journal,
            pool=self.pool,
            stubs=stubs,
            faults=Faults(self.journal, settings.seed),
            strict=strict,
            max_attempts=max_attempts,
            workflow_cache=workflow_cache,
        )
        self.poller = HistoryPoller(self.journal, self.pool, self.server.suffix)
        self.surveyor = Surveyor(self.journal, self.pool, self.poller)
        self.watchdog = Watchdog(self.context, self.surveyor, settings.timeout)
        self.canaries = {tenant.name: _canary(settings.seed, tenant) for tenant in adapter.tenants}
        self.default_namespace = self.server.default_namespace(
            adapter.client_options.get("namespace")
        )

    async def open(self, stack: AsyncExitStack) -> None:
        """Start everything, leaving on the stack what stops it."""
        adapter, pool = self.adapter, self.pool
        wanted = [tenant.namespace or self.default_namespace for tenant in adapter.tenants]
        namespaces = list(dict.fromkeys(wanted or [self.default_namespace]))
        stack.callback(self.server.kill)
        await self.server.start(namespaces, adapter.search_attributes)
        stack.enter_context(interrupting_blocked_loop(self.journal, self.settings.timeout))
        stack.enter_context(capturing_logs(self.journal))
        folder = tempfile.TemporaryDirectory(prefix="tenantkit-", ignore_cleanup_errors=True)
        stack.callback(folder.cleanup)
        world = AsyncExitStack()
        stack.push_async_callback(self._leave_world, world)
        stack.push_async_callback(self.watchdog.stop)
        self.watchdog.start()
        async with self.watchdog.waiting("setting up the world and the workers"):
            await enter_world(adapter.world(Path(folder.name)), world)
            for namespace in namespaces:
                pool.clients[namespace] = await self._connect(namespace)
            service = pool.clients[namespaces[0]].test_service
            self.clock = (
                SkippingClock(self.journal, self.surveyor, service)
                if self.server.skips_time
                else RealClock(self.journal, self.surveyor)
            )
            if self.context.workflow_cache == 0:
                pool.void = await self.server.void()
            stack.push_async_callback(self._remove_runs)
            stack.push_async_callback(pool.close)
            pool.factory, pool.make_stand_in = adapter.workers, stand_in_worker
            await pool.start()

    def close(self) -> None:
        """Wait for the server, which the stack has killed, to be gone."""
        self.server.stop()

    def tenant(self, tenant: str | int | Tenant) -> Tenant:
        """The adapter's tenant of this name or id."""
        name = tenant.name if isinstance(tenant, Tenant) else tenant
        if found := self.policy.tenant(name):
            return found
        known = [tenant.name for tenant in self.adapter.tenants]
        raise UsageError(
            f"there is no tenant {name!r}.{did_you_mean(str(name), known)} "
            f"The harness has {', '.join(known) or 'none, since it was given no adapter'}."
        )

    def client(self, tenant: Tenant | None) -> Client:
        """The client of a tenant's namespace."""
        namespace = (tenant and tenant.namespace) or self.default_namespace
        return self.pool.clients.get(namespace) or next(iter(self.pool.clients.values()))

    @contextmanager
    def acting_as(self, tenant: Tenant | None, *, probe: bool = False) -> Iterator[None]:
        """Attribute the client calls made within to this tenant."""
        token = acting.set(Actor(tenant.name if tenant else None, probe=probe))
        try:
            yield
        finally:
            acting.reset(token)

    async def run_out(self, run: LiveRun) -> bool:
        """Move time until the run's chain has ended. False if it never will."""
        async with self.watchdog.waiting(f"the run of {run.workflow_id}"):
            return await self.clock.run_until(lambda: run.latest.closed, run)

    async def finish(self, run: LiveRun) -> None:
        """Move time until the run's chain has ended, or raise with the line where it waits."""
        if not await self.run_out(run):
            finding = await self.watchdog.waits_for_ever(run, f"the result of {run.workflow_id}")
            raise self.journal.stuck(finding)

    async def see_through(self, start: Any) -> Any:
        """Await a case's start. If it waits on an update's answer, move time until that comes."""
        task = asyncio.ensure_future(resolved(start))
        try:
            while not (await asyncio.wait([task], timeout=_SLOW_START_SECONDS))[0]:
                for token, (_, request, attempt) in list(self.journal.requests.items()):
                    run = self.journal.newest.get((request.namespace, request.workflow_id))
                    if run and request.kind == "update" and attempt is None:
                        await self.clock.run_until(partial(self._is_answered, token), run)
            return task.result()
        finally:
            task.cancel()

    def _is_answered(self, token: object) -> bool:
        return token not in self.journal.requests

    async def _connect(self, namespace: str) -> Client:
        options = dict(self.adapter.client_options)
        options["plugins"] = [*options.get("plugins", ()), HarnessPlugin(self.context, self.finish)]
        return await self.server.connect(namespace, options)

    async def _leave_world(self, world: AsyncExitStack) -> None:
        """The watchdog has stopped by now, so the clean-up has a deadline of its own."""
        try:
            async with asyncio.timeout(self.settings.timeout) as deadline:
                await world.aclose()
        except TimeoutError:
            if not deadline.expired():
                raise
            message = f"the clean-up in world() took over {self.settings.timeout:g} real seconds"
            raise self.journal.stuck(Finding("hang/deadline", message)) from None

    async def _remove_runs(self) -> None:
        runs = self.journal.runs.values()
        await self.server.clean_up([(run.namespace, run.workflow_id, run.run_id) for run in runs])


def _canary(seed: int, tenant: Tenant) -> str:
    """Letters and digits, to pass validation; all of one length, so that none holds another."""
    return "canary" + hashlib.sha256(f"{seed}/{tenant.name}".encode()).hexdigest()[:10]
