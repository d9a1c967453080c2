"""The SDK plugin that observes a client, and every worker that is built on it."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from temporalio import client, worker
from temporalio.service import ConnectConfig, ServiceClient

from tenantkit.runtime.observers.activity import AttemptObserver, WorkObserver
from tenantkit.runtime.observers.client import ClientObserver, observe_rpc
from tenantkit.runtime.observers.runners import Create, wrapped
from tenantkit.runtime.observers.workflow import ObservedInstance
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import around_rpcs


class ObservingPlugin(client.Plugin, worker.Plugin):
    """Goes last among a client's plugins, so that it sees what the others have set up.

    By itself it changes nothing. The harness's plugin adds control through the `control_` methods.
    """

    def __init__(self, state: ScenarioState) -> None:
        self._state = state

    def control_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        """What stands between an attempt's record and its work."""
        return next

    def control_client(
        self, next: client.OutboundInterceptor, namespace: str
    ) -> client.OutboundInterceptor:
        """What a call passes through before it is recorded."""
        return next

    def control_workflow(self, config: worker.WorkerConfig, create: Create) -> Create:
        """How the instances that are observed on this worker are made."""
        return create

    def configure_client(self, config: client.ClientConfig) -> client.ClientConfig:
        state, namespace = self._state, config["namespace"]
        state.converters.setdefault(namespace, config["data_converter"])
        outermost = _Outermost(
            lambda next: AttemptObserver(
                self.control_activity(WorkObserver(next, state, namespace)), state, namespace
            )
        )
        innermost = _Innermost(
            lambda next: self.control_client(ClientObserver(next, state, namespace), namespace)
        )
        config["interceptors"] = [outermost, *filter(is_users, config["interceptors"]), innermost]
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        service = await next(config)
        around_rpcs(service, functools.partial(observe_rpc, self._state))
        return service

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        namespace = config["client"].namespace
        # A test may derive other clients, but it is the workers' converter that writes histories.
        self._state.converters[namespace] = config["client"].data_converter

        def wrap(details: worker.WorkflowInstanceDetails, create: Create) -> Any:
            controlled = self.control_workflow(config, create)
            return ObservedInstance(details, controlled, self._state, namespace)

        for key in ("workflow_runner", "unsandboxed_workflow_runner"):
            config[key] = wrapped(config[key], wrap)
        return config

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        await next(worker)

    def configure_replayer(self, config: worker.ReplayerConfig) -> worker.ReplayerConfig:
        return config

    def run_replayer(
        self,
        replayer: worker.Replayer,
        histories: AsyncIterator[client.WorkflowHistory],
        next: Callable[..., AbstractAsyncContextManager[AsyncIterator[Any]]],
    ) -> AbstractAsyncContextManager[AsyncIterator[worker.WorkflowReplayResult]]:
        return next(replayer, histories)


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
        return self._intercept(next)
