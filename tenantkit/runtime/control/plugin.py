"""The SDK plugin through which the harness reaches every worker built on its clients."""

from __future__ import annotations

import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import Any

from temporalio import client, worker
from temporalio.service import ConnectConfig, ServiceClient

from tenantkit.runtime.control.activity import ActivityInterceptor
from tenantkit.runtime.control.client import ClientInterceptor
from tenantkit.runtime.control.sandbox import unwatched, watched, with_test_tools
from tenantkit.runtime.state.recorder import LiveRun
from tenantkit.runtime.workers.catch_all import AnyWorkflow, any_activity
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.pool import WorkerState, current_life
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.definitions import Signature, signature_of


class HarnessPlugin(client.Plugin, worker.Plugin):
    """Goes last among a client's plugins, so that it sees what the others have set up."""

    def __init__(
        self, context: ScenarioContext, finish: Callable[[LiveRun], Awaitable[None]]
    ) -> None:
        self._context = context
        self._finish = finish

    def configure_client(self, config: client.ClientConfig) -> client.ClientConfig:
        theirs = [i for i in config["interceptors"] if not isinstance(i, _Outermost | _Innermost)]
        innermost = _Innermost(self._context, config["namespace"], self._finish)
        config["interceptors"] = [_Outermost(self._context), *theirs, innermost]
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        return await next(config)

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        context = self._context
        activities, workflows = list(config["activities"]), list(config["workflows"])
        config["workflow_runner"] = with_test_tools(config["workflow_runner"])
        life = WorkerState(
            identity=context.pool.new_identity(),
            namespace=config["client"].namespace,
            queue=config["task_queue"],
            config=dict(config),
            steps=_signatures(activities),
            workflows=_signatures(workflows),
            takes_activities=bool(activities) and not config["no_remote_activities"],
        )
        context.pool.lives[life.identity] = life
        config["identity"] = life.identity
        config["task_queue"] = context.actual_queue(life.queue)
        if not config.get("build_id") and not config.get("deployment_config"):
            config["build_id"] = "tenantkit"  # Or the SDK hashes every loaded module for one.
        config["graceful_shutdown_timeout"] = timedelta(0)
        config["workflow_runner"] = watched(config["workflow_runner"], context, life)
        config["unsandboxed_workflow_runner"] = watched(
            config["unsandboxed_workflow_runner"], context, life
        )
        # Only where the worker polls for that kind anyway, or it would take another's tasks.
        if activities and None not in life.steps:
            config["activities"] = [*activities, any_activity]
        if workflows and None not in life.workflows:
            config["workflows"] = [*workflows, AnyWorkflow]
        if context.workflow_cache is not None:
            config["max_cached_workflows"] = context.workflow_cache
        return config

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        life = self._context.pool.life_of(worker)
        assert life is not None
        life.worker = worker
        current_life.set(life)
        # At shutdown the SDK warns of attempts that the harness left unanswered on purpose.
        warnings.filterwarnings("ignore", "Cannot find activity to cancel", UserWarning)
        try:
            await next(worker)
        finally:
            life.dead = True

    def configure_replayer(self, config: worker.ReplayerConfig) -> worker.ReplayerConfig:
        return config

    def run_replayer(
        self,
        replayer: worker.Replayer,
        histories: AsyncIterator[client.WorkflowHistory],
        next: Callable[..., AbstractAsyncContextManager[AsyncIterator[Any]]],
    ) -> AbstractAsyncContextManager[AsyncIterator[worker.WorkflowReplayResult]]:
        return next(replayer, histories)


def stand_in_worker(connection: client.Client, queue: str, workflows: bool) -> worker.Worker:
    """A worker that has nothing of its own, and answers from stubs."""
    if workflows:
        return worker.Worker(connection, task_queue=queue, workflows=[AnyWorkflow])
    return worker.Worker(connection, task_queue=queue, activities=[any_activity])


def replay_options(life: WorkerState) -> dict[str, Any]:
    """The arguments with which a replayer runs workflows as this worker did."""
    assert life.worker is not None
    active = active_config(life.worker)
    connection = active_config(life.config["client"])
    from_client = [
        interceptor
        for interceptor in connection["interceptors"]
        if isinstance(interceptor, worker.Interceptor) and not isinstance(interceptor, _Outermost)
    ]
    return {
        "workflows": [flow for flow in active["workflows"] if flow is not AnyWorkflow],
        "data_converter": connection["data_converter"],
        "interceptors": [*from_client, *active["interceptors"]],
        "workflow_runner": unwatched(active["workflow_runner"]),
        "workflow_failure_exception_types": active["workflow_failure_exception_types"],
        "header_codec_behavior": connection["header_codec_behavior"],
    }


def _signatures(registered: Iterable[object]) -> dict[str | None, Signature]:
    return {found.name: found for found in map(signature_of, registered) if found}


class _Outermost(client.Interceptor, worker.Interceptor):
    def __init__(self, context: ScenarioContext) -> None:
        self._context = context

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return ActivityInterceptor(next, self._context)


class _Innermost(client.Interceptor):
    def __init__(
        self, context: ScenarioContext, namespace: str, finish: Callable[[LiveRun], Awaitable[None]]
    ) -> None:
        self._arguments = (context, namespace, finish)

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return ClientInterceptor(next, *self._arguments)
