"""Bringing one scenario's server, clients, workers and clock up, and down again."""

from __future__ import annotations

import hashlib
import inspect
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from temporalio.client import Client

from tenantkit.adapter import Adapter, policy_of
from tenantkit.adapter.calling import Hooks, resolved
from tenantkit.adapter.validation import destination_problems
from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.config.settings import Settings
from tenantkit.model.errors import UsageError, did_you_mean
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Queue
from tenantkit.model.verdict import Finding
from tenantkit.runtime.control.network import Network
from tenantkit.runtime.control.overlapping import land_late_attempts
from tenantkit.runtime.control.plugin import HarnessPlugin
from tenantkit.runtime.control.redirect import redirecting_clients
from tenantkit.runtime.hangs.blocked_loop import interrupting_blocked_loop
from tenantkit.runtime.hangs.explanations import unreached
from tenantkit.runtime.hangs.updates import Updates
from tenantkit.runtime.hangs.watchdog import Watchdog
from tenantkit.runtime.observers.logs import loguru_logs, standard_logs, structlog_logs
from tenantkit.runtime.observers.protocol import Observer, observing
from tenantkit.runtime.servers.base import Server, Timekeeper
from tenantkit.runtime.servers.kinds import SERVERS
from tenantkit.runtime.state.attempts import Actor, acting
from tenantkit.runtime.state.clock import real_loop_time
from tenantkit.runtime.state.modules import noting_changes
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.timing.driver import TimeDriver, Unreached
from tenantkit.runtime.timing.history_poller import HistoryPoller
from tenantkit.runtime.timing.survey import Surveyor
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.external_workflows import OutsideWorkflows
from tenantkit.runtime.workers.faults import Faults
from tenantkit.runtime.workers.held_results import HeldResults
from tenantkit.runtime.workers.nexus import Nexus
from tenantkit.runtime.workers.order_faults import OrderFaults
from tenantkit.runtime.workers.pool import WorkerPool
from tenantkit.runtime.workers.stubs import Stubs
from tenantkit.runtime.workers.untimely_messages import UntimelyMessages
from tenantkit.runtime.workers.worker import WorkerState
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_LOG_OBSERVERS = (standard_logs, structlog_logs, loguru_logs)


class Scenario:
    """The running machinery behind a `Harness`."""

    poller: HistoryPoller
    surveyor: Surveyor
    driver: TimeDriver
    updates: Updates

    def __init__(
        self,
        adapter: Adapter,
        settings: Settings,
        *,
        strict: bool = False,
        max_attempts: int = 25,
        workflow_cache: int | None = None,
        keeps_workflows: bool = False,
        activity_slots: int | None = None,
        unpatched: Iterable[str] = (),
        server: Server | None = None,
        policy: Policy | None = None,
    ) -> None:
        self.adapter = adapter
        self.hooks = Hooks(adapter)
        self.settings = settings
        self.policy = policy or policy_of(adapter)
        self.server = server = server or SERVERS[settings.server](settings)
        self.state = state = ScenarioState(
            self.policy,
            server.limits,
            settings.rerun,
            settings.server_limits,
            show_values=settings.show_values,
        )
        stubs = Stubs()
        self.pool = WorkerPool(state, server, stubs, self._connect, adapter.external_queues)
        order = OrderFaults(state)
        held = HeldResults(state, server, order)
        self.context = ScenarioContext(
            state=state,
            server=server,
            workarounds=server.workarounds(state),
            pool=self.pool,
            stubs=stubs,
            faults=Faults(state, settings.seed),
            order_faults=order,
            held=held,
            untimely=UntimelyMessages(state, order, held, skips_time=server.skips_time),
            nexus=Nexus(state, server, self.pool, stubs),
            outside=OutsideWorkflows(state, server, self.pool, stubs),
            unpatched=dict.fromkeys(unpatched, False),
            strict=strict,
            max_attempts=max_attempts,
            workflow_cache=workflow_cache,
            keeps_workflows=keeps_workflows,
            activity_slots=activity_slots,
        )
        self.watchdog = Watchdog(self.context)
        self.network = Network(state, refuses_undeclared=adapter.refuse_undeclared_hosts)
        self.padding = ""
        """What follows the canary in each case's data, so as to make that large."""
        self.data_keys: dict[str, str] = {}
        """For a case's key, that of the case whose generated data it gets."""
        self.canaries = {tenant.name: _canary(settings.seed, tenant) for tenant in adapter.tenants}
        state.recorder.outgoing.backlog.canaries = Canaries(self.canaries)
        self.default_namespace = server.default_namespace(adapter.client_options.get("namespace"))

    async def open(self, stack: AsyncExitStack) -> None:
        """Start everything, leaving on the stack what stops it."""
        adapter, server, pool = self.adapter, self.server, self.pool
        wanted = [tenant.namespace or self.default_namespace for tenant in adapter.tenants]
        namespaces = list(dict.fromkeys(wanted or [self.default_namespace]))
        if adapter.refuse_undeclared_hosts and not self.settings.observe:
            raise UsageError("refuse_undeclared_hosts needs `observe` to be on")
        stack.enter_context(real_loop_time())
        stack.callback(server.kill)
        await server.start(namespaces, adapter.search_attributes)
        if adapter.virtual_clock:
            stack.enter_context(self.state.clock.machine.virtual(self.state.clock.now()))
        stack.enter_context(self.observing())
        if adapter.redirect_clients:
            stack.enter_context(redirecting_clients(self._connect_for_platform))
        folder = tempfile.TemporaryDirectory(prefix="tenantkit-", ignore_cleanup_errors=True)
        stack.callback(folder.cleanup)
        self.state.recorder.folder = folder.name
        self.state.recorder.varying += filter(None, (Path(folder.name).name, server.suffix))
        world = AsyncExitStack()
        stack.push_async_callback(self._leave_world, world)
        stack.push_async_callback(self.watchdog.stop)
        self.watchdog.start()
        async with self.watchdog.waiting("setting up the world and the workers"):
            await self.hooks.enter_world(Path(folder.name), world)
            for problem in destination_problems(adapter):
                raise UsageError(f"after world(), {problem}")
            self.network.destinations = adapter.outside_destinations
            for namespace in namespaces:
                server.clients[namespace] = await self._connect(namespace)
            stack.callback(self.start_timing().close)
            self.watchdog.start_surveys(self.surveyor, self.updates.watch)
            if self.context.workflow_cache == 0:
                pool.blackhole = await server.blackhole_client()
            stack.push_async_callback(self._clean_up_server)
            stack.push_async_callback(pool.close)
            stack.callback(self.context.untimely.close)
            await self.context.nexus.declare(adapter.nexus_endpoints, self.client(None).namespace)
            pool.factory = adapter.workers
            await pool.start()
        stack.enter_context(self.observing_logs())
        if self.settings.observe:
            steps = (step for one in self.own_workers() for step in one.config["activities"])
            stack.enter_context(noting_changes(steps))
        self.driver.ignore_running_libraries()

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
        namespace, clients = (
            (tenant and tenant.namespace) or self.default_namespace,
            self.server.clients,
        )
        return clients.get(namespace) or next(iter(clients.values()))

    def own_workers(self) -> list[WorkerState]:
        """Those built so far, without the harness's helpers."""
        return [worker for worker in list(self.pool.workers.values()) if not worker.is_helper]

    async def queues(
        self, used: Iterable[tuple[str, str]] = (), *, ask: bool = True
    ) -> tuple[Queue, ...]:
        """The workers' queues and these others, with the regions that an async adapter gives."""
        polled = (worker.place for worker in self.own_workers())
        region_of = self.adapter.region_of
        ask = ask and inspect.iscoroutinefunction(region_of)
        queues = []
        for namespace, name in sorted({*polled, *used}):
            region = await resolved(region_of(namespace, name)) if ask else None
            queues.append(Queue(namespace=namespace, name=name, region=region))
        return tuple(queues)

    def registered(self) -> set[str]:
        """What the workers have, such as `activity charge` and `Order signal approve`."""
        workers = self.pool.workers.values()
        steps = {f"activity {name}" for worker in workers for name in worker.steps if name}
        return steps | self.handlers("signal", "update", "query")

    def handlers(self, *kinds: str) -> set[str]:
        """The workflows' handlers of these kinds, named as in `registered`."""
        workers = self.pool.workers.values()
        flows = (flow for worker in workers for flow in worker.workflows.values() if flow.name)
        return {
            f"{f.name} {kind} {name}" for f in flows for kind, name in f.handlers if kind in kinds
        }

    def step_names(self) -> set[str]:
        """The activities and workflows that the workers have."""
        return self.pool.registered(workflows=False) | self.pool.registered(workflows=True)

    @property
    def has_other_steps(self) -> bool:
        """Whether workers in another process, or dynamic ones, may have steps of any name."""
        is_dynamic = any(None in (*one.steps, *one.workflows) for one in self.own_workers())
        return is_dynamic or bool(self.adapter.external_queues)

    @contextmanager
    def acting_as(self, tenant: Tenant | None, *, probe: bool = False) -> Iterator[None]:
        """Attribute the client calls made within to this tenant."""
        token = acting.set(Actor(tenant.name if tenant else None, probe=probe))
        try:
            with self.hooks.as_tenant(tenant):
                yield
        finally:
            acting.reset(token)

    async def run_out(self, run: LiveRun) -> Unreached | None:
        """Advance time until the workflow has ended, or return the reason why it has not."""
        async with self.watchdog.waiting(f"the run of {run.workflow_id}"):
            return await self.driver.run_until(lambda: run.latest.closed, run)

    async def finish(self, run: LiveRun) -> None:
        """Move time until the run's chain has ended, or raise with the line where it waits."""
        if why := await self.run_out(run):
            await self.give_up_on(run, why)

    async def give_up_on(self, run: LiveRun, why: Unreached) -> NoReturn:
        """Raise with the line where the run waits."""
        finding = await unreached(self.context, run, f"the result of {run.workflow_id}", why)
        raise self.state.alarm.stuck(finding)

    async def see_through(self, start: Any) -> Any:
        """Await a case's start. If it waits on an update's answer, move time until that comes."""
        task = asyncio.ensure_future(resolved(start))
        try:
            await self.updates.see_through(task)
            return task.result()
        finally:
            task.cancel()

    @contextmanager
    def observing(self) -> Iterator[None]:
        """Watch what goes on outside Temporal's own calls, apart from logs."""
        observers: list[Observer] = []
        if self.settings.observe:
            from tenantkit.runtime.observers.outside.libraries import outside_calls

            observers.append(outside_calls)
        with interrupting_blocked_loop(self.state), observing(self.state, observers, self.network):
            yield

    def observing_logs(self) -> AbstractContextManager[None]:
        """Enter it after the platform's set-up, which tends to replace every log handler."""
        return observing(self.state, _LOG_OBSERVERS)

    def start_timing(self) -> Timekeeper:
        """Create the history poller and the time driver, which need a client."""
        timekeeper = self.server.timekeeper(self.state)
        self.poller = HistoryPoller(self.context, timekeeper)
        self.surveyor = Surveyor(self.context, self.poller, timekeeper.timeout_margin)
        self.driver = TimeDriver(self.state, self.surveyor, timekeeper)
        self.updates = Updates(self.context, self.surveyor, self.driver)
        untimely = self.context.untimely
        untimely.settle, untimely.run_until = self.driver.settle, self.driver.run_until
        self.driver.when_idle += [untimely.repeat_next, self.context.held.release_next]
        self.driver.when_idle.append(lambda: land_late_attempts(self.context, self.poller.refresh))
        return timekeeper

    async def _connect(self, namespace: str, options: Mapping[str, Any] | None = None) -> Client:
        options = dict(self.adapter.client_options if options is None else options)
        plugin = HarnessPlugin(self.context, self.finish, self.watchdog.guard)
        options["plugins"] = [*options.get("plugins", ()), plugin]
        return await self.server.connect(namespace, options)

    async def _connect_for_platform(self, namespace: str, options: Mapping[str, Any]) -> Client:
        """Map production's namespace to the test's, unless tenants have their own."""
        own = {tenant.namespace for tenant in self.adapter.tenants} - {None}
        if own and namespace not in {*own, self.default_namespace}:
            raise UsageError(
                f"the platform connects to the namespace {namespace!r}, which is no tenant's. "
                f"If it is a shared one, set client_options = {{'namespace': {namespace!r}}}."
            )
        with self.pool.connecting():
            return await self._connect(namespace if own else self.default_namespace, options)

    async def _leave_world(self, world: AsyncExitStack) -> None:
        """The watchdog has stopped by now, so the clean-up has a deadline of its own."""
        timeout = self.state.limits.timeout
        try:
            async with self.state.stopwatch.timeout(timeout) as deadline:
                await world.aclose()
        except TimeoutError:
            if not deadline.expired():
                raise
            message = f"the clean-up in world() took over {timeout:g} real seconds"
            finding = Finding("hang/deadline", message, severity="inconclusive")
            raise self.state.alarm.stuck(finding) from None

    async def _clean_up_server(self) -> None:
        await self.server.clean_up(list(self.state.runs.by_id.values()))


def _canary(seed: int, tenant: Tenant) -> str:
    """Alphanumeric, to pass validation, and of one length, so that none contains another."""
    return "canary" + hashlib.sha256(f"{seed}/{tenant.name}".encode()).hexdigest()[:10]
