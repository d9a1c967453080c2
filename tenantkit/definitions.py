"""Names and types of activities and workflows, which the SDK keeps to itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from temporalio import activity, workflow


@dataclass(frozen=True)
class Signature:
    """An activity or a workflow as the SDK sees it."""

    name: str | None
    """None for a dynamic one, which answers to any name."""
    is_workflow: bool
    arg_types: Sequence[Any] | None
    return_type: Any
    """None where it is not annotated."""
    handlers: tuple[str, ...] = ()
    """A workflow's signals, updates and queries, such as `signal approve`."""


def signature_of(target: object) -> Signature | None:
    """Describe an activity, a workflow class or its run method; None for anything else."""
    if not callable(target):
        return None
    if isinstance(target, type):
        flow = workflow._Definition.from_class(target)
    else:
        flow = workflow._Definition.from_run_fn(target)
    if flow is not None:
        kinds = {"signal": flow.signals, "update": flow.updates, "query": flow.queries}
        handlers = tuple(
            f"{kind} {name}" for kind, names in kinds.items() for name in names if name
        )
        return Signature(flow.name, True, flow.arg_types, flow.ret_type, handlers)
    step = activity._Definition.from_callable(target)
    return Signature(step.name, False, step.arg_types, step.ret_type) if step else None


def step_name(target: object) -> str | None:
    """The name under which Temporal knows an activity or workflow. A name is its own."""
    if isinstance(target, str):
        return target
    signature = signature_of(target)
    return signature.name if signature else None


def workflow_definition(workflow_class: type) -> Any:
    """What a workflow runner is handed in order to run this class."""
    return workflow._Definition.must_from_class(workflow_class)


def is_handoff(error: BaseException) -> bool:
    """Whether this is what `activity.raise_complete_async` raises."""
    return isinstance(error, activity._CompleteAsyncError)
