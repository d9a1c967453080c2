"""The SDK plugin through which the harness controls every worker built on its clients."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio.client import ClientConfig, OutboundInterceptor
from temporalio.converter import WithSerializationContext
from temporalio.service import ConnectConfig, ServiceClient
from temporalio.worker import (
    ActivityInboundInterceptor,
    Worker,
    WorkerConfig,
    WorkflowInstanceDetails,
    WorkflowRunner,
)
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from tenantkit.runtime.control.activity import ActivityControl
from tenantkit.runtime.control.client import ClientControl, with_last_result
from tenantkit.runtime.control.kept import Kept, KeptInstance
from tenantkit.runtime.control.workflow import ControlledInstance
from tenantkit.runtime.observers.plugin import ObservingPlugin, connection_of
from tenantkit.runtime.observers.runners import Create, wrapped
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.workers.catch_all import any_activity, any_workflow
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.worker import WorkerState, current_worker
from tenantkit.sdk.compat import working_cache_size
from tenantkit.sdk.private import UNKNOWN_ACTIVITY_WARNING, RpcCall, around_rpcs

# A workflow defined in a test file brings the file's imports into the sandbox with it.
_TEST_TOOLS = ("tenantkit", "pytest", "_pytest", "pytest_asyncio", "hypothesis", "coverage")


class HarnessPlugin(ObservingPlugin):
    """Observes, and adds stubs, faults, catch-alls and the server's workarounds."""

    def __init__(
        self,
        context: ScenarioContext,
        finish: Callable[[LiveRun], Awaitable[None]],
        guard: Callable[[str, Any, RpcCall], Awaitable[Any]],
    ) -> None:
        super().__init__(context.state)
        self._context = context
        self._finish = finish
        self._guard = guard

    def control_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return ActivityControl(next, self._context)

    def control_client(
        self, next: OutboundInterceptor, config: ClientConfig
    ) -> OutboundInterceptor:
        return ClientControl(next, self._context, config, self._finish)

    def control_workflow(self, config: WorkerConfig, create: Create) -> Create:
        worker = self._context.pool.workers[config["identity"] or ""]

        def controlled(details: WorkflowInstanceDetails) -> Any:
            return ControlledInstance(details, create, self._context, worker)

        return controlled

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        service = await super().connect_service_client(config, next)
        around_rpcs(service, self._context.workarounds.rpc)
        around_rpcs(service, functools.partial(with_last_result, self._context.state))
        around_rpcs(service, self._guard)
        return service

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        context = self._context
        activities, workflows = list(config["activities"]), list(config["workflows"])
        config["workflow_runner"] = _with_test_tools(config["workflow_runner"])
        if context.activity_slots is not None:
            config["tuner"], config["max_concurrent_activities"] = None, context.activity_slots
        worker = WorkerState.of(config, context.pool.new_identity())
        context.pool.workers[worker.identity] = worker
        config["identity"] = worker.identity
        config["task_queue"] = context.pool.actual_queue(worker.queue)
        if not config.get("build_id") and not config.get("deployment_config"):
            config["build_id"] = "tenantkit"  # Or the SDK hashes every loaded module for one.
        config["graceful_shutdown_timeout"] = timedelta(0)
        # Only where the worker polls for that kind anyway, or it would take another's tasks.
        if activities and None not in worker.steps:
            config["activities"] = [*activities, any_activity]
        if workflows and None not in worker.workflows:
            config["workflows"] = [*workflows, any_workflow(versioned=worker.version is not None)]
        # Workers that will never be crashed may have their cache, and so need not replay each task.
        is_spared = context.faults.are_the_only_crashes and not context.faults.may_crash_again()
        if context.workflow_cache is not None and not (context.keeps_workflows and is_spared):
            config["max_cached_workflows"] = working_cache_size(context.workflow_cache)
        config = super().configure_worker(config)
        # The SDK asks an instance for its pending steps, to tell such a codec whose a payload is.
        codec = connection_of(config["client"])["data_converter"].payload_codec
        keeps = context.keeps_workflows and not is_spared
        if keeps and not isinstance(codec, WithSerializationContext):
            _keep_workflows(config)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        pool = self._context.pool
        known = pool.state_of(worker)
        assert known is not None
        known.sdk = worker
        pool.note_started(worker)
        current_worker.set(known)
        # At shutdown the SDK warns of attempts that the harness left unanswered on purpose.
        warnings.filterwarnings("ignore", UNKNOWN_ACTIVITY_WARNING, UserWarning)
        try:
            await super().run_worker(worker, next)
        finally:
            pool.note_stopped(known)


def _keep_workflows(config: WorkerConfig) -> None:
    kept: dict[str, Kept] = {}

    def keep(details: WorkflowInstanceDetails, create: Create) -> Any:
        return KeptInstance(details.info.run_id, functools.partial(create, details), kept)

    for key in ("workflow_runner", "unsandboxed_workflow_runner"):
        config[key] = wrapped(config[key], keep)


def _with_test_tools(runner: WorkflowRunner) -> WorkflowRunner:
    """The user's runner, with test tools passed through its sandbox and nothing else changed."""
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    restrictions = runner.restrictions.with_passthrough_modules(*_TEST_TOOLS)
    return dataclasses.replace(runner, restrictions=restrictions)
