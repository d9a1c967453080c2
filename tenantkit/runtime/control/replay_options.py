"""Setting a replayer up as a worker was."""

from __future__ import annotations

from typing import Any

from temporalio.plugin import SimplePlugin
from temporalio.worker import Interceptor, Plugin, Replayer

from tenantkit.runtime.observers.plugin import is_users
from tenantkit.runtime.observers.runners import unwrapped
from tenantkit.runtime.workers.catch_all import any_activity, is_catch_all
from tenantkit.runtime.workers.worker import WorkerState
from tenantkit.sdk.compat import active_config
from tenantkit.sdk.private import plugins_of


def replay_options(worker: WorkerState) -> dict[str, Any]:
    """The arguments with which a replayer runs workflows as this worker did."""
    assert worker.sdk is not None
    active = active_config(worker.sdk)
    connection = active_config(worker.config["client"])
    interceptors = [i for i in connection["interceptors"] if isinstance(i, Interceptor)]
    return {
        "workflows": [flow for flow in active["workflows"] if not is_catch_all(flow)],
        "task_queue": worker.queue,
        "activities": [step for step in active["activities"] if step is not any_activity],
        "data_converter": connection["data_converter"],
        "interceptors": [*filter(is_users, interceptors), *active["interceptors"]],
        "plugins": [_RunContext(plugin) for plugin in plugins_of(worker.sdk) if is_users(plugin)],
        "workflow_runner": unwrapped(active["workflow_runner"]),
        "workflow_failure_exception_types": active["workflow_failure_exception_types"],
        "header_codec_behavior": connection["header_codec_behavior"],
        "debug_mode": active["debug_mode"],
    }


class _RunContext(SimplePlugin):
    """Only what a plugin does around a replay. The worker's settings already hold the rest."""

    def __init__(self, plugin: Plugin) -> None:
        super().__init__(plugin.name())
        self._plugin = plugin

    def run_replayer(self, replayer: Replayer, histories: Any, next: Any) -> Any:
        return self._plugin.run_replayer(replayer, histories, next)
