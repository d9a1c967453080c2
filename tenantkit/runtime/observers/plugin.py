"""The SDK plugin that observes a client, and every worker that is built on it."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import Any, cast

from temporalio import activity, client, worker
from temporalio.plugin import SimplePlugin
from temporalio.service import ConnectConfig, ServiceClient

from tenantkit.runtime.observers.activity import AttemptObserver, WorkObserver
from tenantkit.runtime.observers.client import ClientObserver, observe_rpc
from tenantkit.runtime.observers.errors import note_error
from tenantkit.runtime.observers.runners import Create, wrapped
from tenantkit.runtime.observers.sizes import WorkerSizes
from tenantkit.runtime.observers.workflow import ObservedInstance
from tenantkit.runtime.observers.workflow_code import ObservedCode
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.private import after_polls, around_rpcs, before_reports, watch_activity_errors


class ObservingPlugin(SimplePlugin):
    """Goes last among a client's plugins, so that it sees what the others have set up.

    By itself it changes nothing. The harness's plugin adds control through the `control_` methods.
    """

    def __init__(self, state: ScenarioState | None) -> None:
        super().__init__(type(self).__qualname__)
        self._state = state

    def state_for(
        self, connection: client.ClientConfig, run_id: str = "", origin: str = ""
    ) -> ScenarioState | None:
        """Where to record a call of this client, or work on a run. None leaves it unobserved."""
        return self._state

    def control_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        """What stands between an attempt's record and its work."""
        return next

    def control_client(
        self, next: client.OutboundInterceptor, config: client.ClientConfig
    ) -> client.OutboundInterceptor:
        """What a call passes through before it is recorded."""
        return next

    def control_workflow(self, config: worker.WorkerConfig, create: Create) -> Create:
        """How the instances that are observed on this worker are made."""
        return create

    def configure_client(self, config: client.ClientConfig) -> client.ClientConfig:
        namespace = config["namespace"]
        if self._state:
            self._state.converters.setdefault(namespace, config["data_converter"])

        def around_activity(next: worker.ActivityInboundInterceptor) -> Any:
            state = self.state_for(config, activity.info().workflow_run_id or "")
            if state is None:
                return next
            work = self.control_activity(WorkObserver(next, state, namespace))
            return AttemptObserver(work, state, namespace)

        def around_call(next: client.OutboundInterceptor) -> client.OutboundInterceptor:
            state = self.state_for(config)
            if state is None:
                return next
            return self.control_client(ClientObserver(next, state, namespace), config)

        own = filter(is_users, config["interceptors"])
        config["interceptors"] = [_Outermost(around_activity), *own, _Innermost(around_call)]
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        service = await next(config)
        if self._state:
            around_rpcs(service, functools.partial(observe_rpc, self._state))
        return service

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        connection = connection_of(config["client"])
        namespace = connection["namespace"]
        # A test may derive other clients, but it is the workers' converter that writes histories.
        if self._state:
            self._state.converters[namespace] = connection["data_converter"]

        def wrap(details: worker.WorkflowInstanceDetails, create: Create) -> Any:
            info = details.info
            origin = info.continued_run_id or (info.parent.run_id if info.parent else "")
            state = self.state_for(connection, info.run_id, origin)
            if state is None:
                return create(details)
            code: Any = functools.partial(ObservedCode, create, state)
            controlled = self.control_workflow(config, code)
            return ObservedInstance(details, controlled, state, namespace)

        for key in ("workflow_runner", "unsandboxed_workflow_runner"):
            config[key] = wrapped(config[key], wrap)
        return config

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        sizes = WorkerSizes(self.current_state)
        after_polls(worker, sizes.see_activation)
        before_reports(worker, sizes.see_report)
        watch_activity_errors(worker, functools.partial(self._see_error, worker))
        await next(worker)

    def _see_error(self, sender: worker.Worker, task: Any, error: Exception) -> None:
        if state := self.state_for(connection_of(sender.client), task.workflow_execution.run_id):
            note_error(state, sender, task, error)

    def current_state(self) -> ScenarioState | None:
        """The scenario that what a worker sends now is held against."""
        return self._state


def connection_of(connected: client.Client) -> client.ClientConfig:
    """A client's settings, as its plugins left them."""
    return cast(client.ClientConfig, active_config(connected))


def is_users(part: object) -> bool:
    """Whether an interceptor or a plugin is the platform's own."""
    return not isinstance(part, _Outermost | _Innermost | ObservingPlugin)


class _Outermost(client.Interceptor, worker.Interceptor):
    """Outside the user's own interceptors, which still run around a stub."""

    def __init__(self, intercept: Callable[[Any], worker.ActivityInboundInterceptor]) -> None:
        self._intercept = intercept

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return self._intercept(next)


class _Innermost(client.Interceptor):
    """Inside the user's own interceptors, so that it sees the headers that they add."""

    def __init__(self, intercept: Callable[[Any], client.OutboundInterceptor]) -> None:
        self._intercept = intercept

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return _ChosenPerCall(functools.partial(self._intercept, next))


class _ChosenPerCall(client.OutboundInterceptor):
    """A client may outlive a test, and each call belongs to the test that is running."""

    def __init__(self, choose: Callable[[], client.OutboundInterceptor]) -> None:
        self._choose = choose

    @property
    def next(self) -> client.OutboundInterceptor:  # type: ignore[override]
        return self._choose()
