"""Names and types of activities and workflows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import nexusrpc

from tenantkit.sdk.private import activity_definition, workflow_definition


@dataclass(frozen=True)
class Signature:
    """An activity, a workflow or a Nexus operation as the SDK sees it."""

    name: str | None
    """None for a dynamic one, which answers to any name."""
    is_workflow: bool
    arg_types: Sequence[Any] | None
    return_type: Any
    """None where it is not annotated."""
    handlers: tuple[tuple[str, str], ...] = ()
    """The kind and name of each of a workflow's signals, updates and queries."""


def signature_of(target: object) -> Signature | None:
    """Describe an activity, a workflow class, its run method or a Nexus operation; else None."""
    operation = nexus_operation(target)
    if operation is not None:
        return Signature(operation.name, False, [operation.input_type], operation.output_type)
    if not callable(target):
        return None
    flow = workflow_definition(target)
    if flow is not None:
        kinds = {"signal": flow.signals, "update": flow.updates, "query": flow.queries}
        handlers = tuple((kind, name) for kind, names in kinds.items() for name in names if name)
        return Signature(flow.name, True, flow.arg_types, flow.ret_type, handlers)
    step = activity_definition(target)
    return Signature(step.name, False, step.arg_types, step.ret_type) if step else None


def nexus_operation(target: object) -> nexusrpc.Operation[Any, Any] | None:
    """The operation that an attribute of a service's definition, or of its handler, stands for."""
    return target if isinstance(target, nexusrpc.Operation) else nexusrpc.get_operation(target)


def step_name(target: object) -> str | None:
    """The name under which Temporal knows a step. A name is its own."""
    if isinstance(target, str):
        return target
    signature = signature_of(target)
    return signature.name if signature else None
