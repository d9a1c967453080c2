"""Turning an adapter into the `Policy` that checks read."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tenantkit.adapter.base import Adapter
from tenantkit.checks.registry import parts
from tenantkit.checks.shapes import is_list
from tenantkit.checks.topic import Part
from tenantkit.model.policy import Policy, Step, StepRef
from tenantkit.sdk.definitions import step_name


def as_step(ref: StepRef) -> Step:
    """The name of an activity or workflow. Any other function stays a predicate on calls."""
    return step_name(ref) or ref


def with_names(part: Part[Any], given: Any) -> Any:
    """A copy in which activities and workflows are names. What is misshapen stays as it is."""
    return replace(given, **{name: _named(getattr(given, name)) for name in part.steps})


def _named(steps: Any) -> Any:
    if isinstance(steps, Mapping):
        return {as_step(step): value for step, value in steps.items()}
    return [as_step(step) for step in steps] if is_list(steps) else as_step(steps)


def policy_of(adapter: Adapter) -> Policy:
    """Build the `Policy` that checks read from an adapter."""
    given, fields = [], dict[str, Any]()
    for part in parts():
        if value := getattr(adapter, part.attribute, None):
            given.append(with_names(part, value))
            fields |= part.policy_fields(given[-1])
    # An async `region_of` is called during the scenario, and the trace keeps its results.
    region_of: Any = None if inspect.iscoroutinefunction(adapter.region_of) else adapter.region_of
    return Policy(
        tenants=tuple(adapter.tenants),
        tenant_of=tuple(adapter.tenant_of),
        shared={str(step_name(workflow)) for workflow in adapter.shared},
        regions=adapter.regions,
        anywhere=adapter.anywhere,
        region_of=region_of,
        destinations=tuple(adapter.outside_destinations),
        filters_in_code={str(step_name(step)) for step in adapter.filters_in_code},
        sealing=adapter.sealing,
        parts=tuple(given),
        **fields,
    )
