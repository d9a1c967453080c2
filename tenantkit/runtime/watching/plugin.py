"""The SDK plugin that each client of a watched test gets."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from temporalio import client, worker
from temporalio.api.enums.v1 import EventType, HistoryEventFilterType
from temporalio.service import ServiceClient

from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.observers.client import observe_rpc
from tenantkit.runtime.observers.plugin import ObservingPlugin
from tenantkit.runtime.observers.runners import Create
from tenantkit.runtime.state.attempts import current_attempt
from tenantkit.runtime.state.diagnostics import task_failure
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.watching.server import WatchedServer
from tenantkit.runtime.watching.watch import Watch
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.private import (
    Activation,
    Completion,
    RpcCall,
    before_reports,
    eviction_in,
    is_heartbeat,
    is_live,
)

__tracebackhide__ = True

_MESSAGES = ("signal_workflow_execution", "update_workflow_execution")
_ONLY_THE_END = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
_TIMED_OUT = EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT


class Watches(Protocol):
    """The running test's watches."""

    def server(self, service: ServiceClient) -> WatchedServer:
        """The server at the other end of a connection."""

    def watch(self, server: WatchedServer, *, begin: bool) -> Watch | None:
        """The running test's watch on it. With `begin`, a new one if need be."""


class WatchingPlugin(ObservingPlugin):
    """One for each connection. It records under whichever test is running."""

    def __init__(self, watches: Watches, service: ServiceClient) -> None:
        super().__init__(None)
        self._watches = watches
        self._service = service

    def state_for(
        self, connection: client.ClientConfig, run_id: str = "", origin: str = ""
    ) -> ScenarioState | None:
        server = self._server
        if not server.earlier.isdisjoint((run_id, origin)):
            # What an earlier test left behind is not this one's, unless it has sent it a message.
            watch = self._watches.watch(server, begin=False)
            if watch is None or watch.state.runs.by_id.keys().isdisjoint((run_id, origin)):
                server.earlier.add(run_id)
                return None
        watch = self._watches.watch(server, begin=True)
        if watch is None:
            return None
        server.read_through(connection)
        watch.state.converters[connection["namespace"]] = connection["data_converter"]
        return watch.state

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        self._server.add_worker(config).built_from = config
        return super().configure_worker(config)

    def control_workflow(self, config: worker.WorkerConfig, create: Create) -> Create:
        watch = self._watch
        known = next((w for w in self._server.workers.values() if w.built_from is config), None)
        if watch is None or known is None:
            return create

        def watched(details: worker.WorkflowInstanceDetails) -> Any:
            run = watch.state.runs.by_id[details.info.run_id]
            return _WatchedInstance(create(details), run, watch.state, known.identity)

        return watched

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        # A later plugin may have copied the settings, but no two workers share this runner.
        runner = active_config(worker)["unsandboxed_workflow_runner"]
        known = [
            one
            for one in self._server.workers.values()
            if one.built_from.get("unsandboxed_workflow_runner") is runner
        ]
        for one in known:
            one.sdk = worker
        before_reports(worker, self._count_heartbeat)
        try:
            await super().run_worker(worker, next)
        finally:
            for one in known:
                one.dead = True

    def current_state(self) -> ScenarioState | None:
        return watch.state if (watch := self._watch) else None

    def _count_heartbeat(self, report: Any) -> None:
        if is_heartbeat(report) and (state := self.current_state()):
            state.progress.heartbeats += 1
            state.progress.tick()

    async def rpc(self, name: str, request: Any, call: RpcCall) -> Any:
        """Make one of the connection's calls, and interrupt it if it can never be answered."""
        watch = self._watch
        if watch is None:
            return await call()
        if name == "get_workflow_execution_history":
            return await self._history(watch, request, call)
        if name in _MESSAGES:
            self._adopt(watch, request.namespace, request.workflow_execution.workflow_id)
        guard = watch.watchdog.guard
        return await guard(name, request, lambda: observe_rpc(watch.state, name, request, call))

    async def _history(self, watch: Watch, request: Any, call: RpcCall) -> Any:
        """A handle's `result()` waits in this call."""
        runs, execution = watch.state.runs, request.execution
        wants_end = request.wait_new_event and request.history_event_filter_type == _ONLY_THE_END
        if not wants_end or current_attempt() or not watch.is_on_this_loop():
            return await call()
        self._adopt(watch, request.namespace, execution.workflow_id)
        run = runs.by_id.get(execution.run_id) or runs.newest.get(
            WorkflowRef(request.namespace, execution.workflow_id)
        )
        if run is None:
            return await call()
        async with watch.watchdog.waiting(f"the result of {run.workflow_id}", is_poll=True):
            with watch.waits.awaiting(run):
                response = await call()
            if any(e.event_type == _TIMED_OUT for e in response.history.events):
                await watch.waits.explain_timeout(run)
            return response

    def _adopt(self, watch: Watch, namespace: str, workflow_id: str) -> None:
        left = self._server.left_open.get(WorkflowRef(namespace, workflow_id))
        state = watch.state
        if (
            left
            and namespace in state.converters
            and WorkflowRef(namespace, workflow_id) not in state.runs.newest
        ):
            state.runs.see(namespace, workflow_id, *left)

    @property
    def _server(self) -> WatchedServer:
        return self._watches.server(self._service)

    @property
    def _watch(self) -> Watch | None:
        return self._watches.watch(self._server, begin=False)


class _WatchedInstance:
    """Tells of a failed task at once. The time-skipping server does not record every one."""

    def __init__(self, inner: Any, run: LiveRun, state: ScenarioState, worker: str) -> None:
        self._inner = inner
        self._run = run
        self._state = state
        self._worker = worker
        self._converter = state.converter(run.namespace, run.workflow_id)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def activate(self, activation: Activation) -> Completion:
        completion: Completion = self._inner.activate(activation)
        if is_live(activation) and not eviction_in(activation):
            self._run.replay_on = self._worker
            if completion.HasField("failed"):
                failure = copy.deepcopy(completion.failed.failure)
                payloads = self._converter.payload_converter
                error = self._converter.failure_converter.from_failure(failure, payloads)
                self._state.alarm.fail(task_failure(self._run, error))
        return completion
