"""The SDK plugin through which the harness reaches every worker built on its clients."""

from __future__ import annotations

import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import Any

from temporalio import client, worker
from temporalio.service import ConnectConfig, ServiceClient

from tenantkit.definitions import Signature, signature_of
from tenantkit.runtime.activity_hook import ActivityHook
from tenantkit.runtime.client_hook import ClientHook
from tenantkit.runtime.fleet import Life, current_life
from tenantkit.runtime.journal import LiveRun
from tenantkit.runtime.runners import unwatched, watched, with_test_tools
from tenantkit.runtime.sdk_versions import active_config
from tenantkit.runtime.stage import Stage
from tenantkit.runtime.stand_ins import AnyWorkflow, any_activity


class Wiring(client.Plugin, worker.Plugin):
    """Goes last among a client's plugins, so that it sees what the others have set up."""

    def __init__(self, stage: Stage, finish: Callable[[LiveRun], Awaitable[None]]) -> None:
        self._stage = stage
        self._finish = finish

    def configure_client(self, config: client.ClientConfig) -> client.ClientConfig:
        theirs = [i for i in config["interceptors"] if not isinstance(i, _Outermost | _Innermost)]
        innermost = _Innermost(self._stage, config["namespace"], self._finish)
        config["interceptors"] = [_Outermost(self._stage), *theirs, innermost]
        return config

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        return await next(config)

    def configure_worker(self, config: worker.WorkerConfig) -> worker.WorkerConfig:
        stage = self._stage
        activities, workflows = list(config["activities"]), list(config["workflows"])
        config["workflow_runner"] = with_test_tools(config["workflow_runner"])
        life = Life(
            identity=stage.fleet.new_identity(),
            namespace=config["client"].namespace,
            queue=config["task_queue"],
            config=dict(config),
            steps=_signatures(activities),
            workflows=_signatures(workflows),
            takes_activities=bool(activities) and not config["no_remote_activities"],
        )
        stage.fleet.lives[life.identity] = life
        config["identity"] = life.identity
        config["task_queue"] = stage.actual_queue(life.queue)
        if not config.get("build_id") and not config.get("deployment_config"):
            config["build_id"] = "tenantkit"  # Or the SDK hashes every loaded module for one.
        config["graceful_shutdown_timeout"] = timedelta(0)
        config["workflow_runner"] = watched(config["workflow_runner"], stage, life)
        config["unsandboxed_workflow_runner"] = watched(
            config["unsandboxed_workflow_runner"], stage, life
        )
        # Only where the worker polls for that kind anyway, or it would take another's tasks.
        if activities and None not in life.steps:
            config["activities"] = [*activities, any_activity]
        if workflows and None not in life.workflows:
            config["workflows"] = [*workflows, AnyWorkflow]
        if stage.workflow_cache is not None:
            config["max_cached_workflows"] = stage.workflow_cache
        return config

    async def run_worker(
        self, worker: worker.Worker, next: Callable[[worker.Worker], Awaitable[None]]
    ) -> None:
        life = self._stage.fleet.life_of(worker)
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


def replay_options(life: Life) -> dict[str, Any]:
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
    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return ActivityHook(next, self._stage)


class _Innermost(client.Interceptor):
    def __init__(
        self, stage: Stage, namespace: str, finish: Callable[[LiveRun], Awaitable[None]]
    ) -> None:
        self._arguments = (stage, namespace, finish)

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return ClientHook(next, *self._arguments)
