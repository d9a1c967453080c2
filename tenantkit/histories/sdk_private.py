"""Every private SDK name that replay relies on. `test_sdk_private.py` says which one moved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from temporalio import workflow
from temporalio.bridge.proto.workflow_activation import WorkflowActivation as Activation
from temporalio.bridge.proto.workflow_commands import WorkflowCommand as Command
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion as Completion

__all__ = [
    "LOOP_FUNCTION",
    "WORKER_LOGGERS",
    "Activation",
    "Command",
    "Completion",
    "is_workflow_class",
    "watch_commands",
]

WORKER_LOGGERS = (
    "temporalio.worker._replayer",
    "temporalio.worker._workflow",
    "temporalio.worker._workflow_instance",
)
LOOP_FUNCTION = "_run_once"
"""The SDK function below which all workflow code runs."""


def is_workflow_class(candidate: object) -> bool:
    """Whether this very class, and not just a base of it, has `@workflow.defn`."""
    return isinstance(candidate, type) and workflow._Definition.from_class(candidate) is not None


def watch_commands(on_command: Callable[[], None]) -> Any:
    """Have the instance being built call back as it adds each command, and return its event loop.

    Interceptors see neither timers nor the workflow's end, so they cannot give every source line.
    """
    instance: Any = workflow._Runtime.current()
    add_command = instance._add_command

    def add_and_tell() -> Any:
        command = add_command()
        on_command()
        return command

    instance._add_command = add_and_tell
    return instance
