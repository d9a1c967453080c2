"""Names and types of activities and workflows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenantkit.sdk.private import activity_definition, workflow_definition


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
    flow = workflow_definition(target)
    if flow is not None:
        kinds = {"signal": flow.signals, "update": flow.updates, "query": flow.queries}
        handlers = tuple(
            f"{kind} {name}" for kind, names in kinds.items() for name in names if name
        )
        return Signature(flow.name, True, flow.arg_types, flow.ret_type, handlers)
    step = activity_definition(target)
    return Signature(step.name, False, step.arg_types, step.ret_type) if step else None


def step_name(target: object) -> str | None:
    """The name under which Temporal knows an activity or workflow. A name is its own."""
    if isinstance(target, str):
        return target
    signature = signature_of(target)
    return signature.name if signature else None
