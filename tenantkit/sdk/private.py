"""Every private SDK name that tenantkit relies on. `test_sdk_private.py` says which one moved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from temporalio import activity, workflow
from temporalio.bridge.proto.workflow_activation import WorkflowActivation as Activation
from temporalio.bridge.proto.workflow_commands import WorkflowCommand as Command
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion as Completion

__all__ = [
    "LOOP_FUNCTION",
    "WORKER_LOGGERS",
    "Activation",
    "Command",
    "Completion",
    "activity_definition",
    "is_handoff",
    "is_workflow_class",
    "watch_commands",
    "workflow_definition",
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


def workflow_definition(target: Callable[..., Any]) -> Any:
    """What the SDK knows of a workflow class or its run method; None for anything else."""
    if isinstance(target, type):
        return workflow._Definition.from_class(target)
    return workflow._Definition.from_run_fn(target)


def activity_definition(target: Callable[..., Any]) -> Any:
    """What the SDK knows of an activity; None for anything else."""
    return activity._Definition.from_callable(target)


def is_handoff(error: BaseException) -> bool:
    """Whether this is what `activity.raise_complete_async` raises."""
    return isinstance(error, activity._CompleteAsyncError)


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
