"""How recovery from faults fits into the harness and the suites."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from tenantkit.checks.declared import Declaration, declared_step, strangers_in_effects
from tenantkit.checks.recovery.part import Recovery
from tenantkit.checks.shapes import is_list
from tenantkit.checks.topic import Ending, Part, Topic
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace


def _problems(recovery: Recovery) -> Iterator[str]:
    if not (isinstance(recovery.commit, str | None) or callable(recovery.commit)):
        yield "`recovery.commit` must be one activity, its name, or a test on a call"
    steps = recovery.at_least_once
    if not isinstance(steps, Mapping) or not all(
        isinstance(step, str) and isinstance(glob, str) for step, glob in steps.items()
    ):
        yield "`recovery.at_least_once` must map activities to effect keys: {'notify': '*/email'}"
    after = recovery.after_cancel
    if not is_list(after) or not all(isinstance(step, str) for step in after):
        yield "`recovery.after_cancel` must list activities or child workflows, or their names"
    if recovery.reconcile is not None:
        try:
            inspect.signature(recovery.reconcile).bind("kit")
        except TypeError:
            yield "`recovery.reconcile` must be a function like `async def reconcile(kit)`"


def _policy_fields(recovery: Recovery) -> dict[str, Any]:
    return {"commit_step": recovery.commit, "at_least_once": recovery.at_least_once}


def _declarations(policy: Policy) -> Iterator[Declaration]:
    if policy.commit_step:
        yield declared_step("`recovery.commit`", policy.commit_step)
    recovery = policy.part(Recovery)
    for step in recovery.after_cancel if recovery else ():
        yield declared_step("`recovery.after_cancel`", str(step), hides=False)
    for name, glob in policy.at_least_once.items():
        yield declared_step("`recovery.at_least_once`", name)
        yield Declaration(f"the effect glob {glob!r} of {name}", partial(_has_effect, name, glob))


def _has_effect(step: str, glob: str, trace: Trace) -> bool:
    has_written = any(call.write and call.step == step for call in trace.outside_calls)
    is_stored = any(inventory.items for inventory in trace.inventories)
    return ((has_written or is_stored) and not trace.effects) or any(
        fnmatchcase(effect.key, glob) for effect in trace.effects
    )


# It has no `check`, since a scenario is judged against a clean run.
RECOVERY = Topic(
    "recovery",
    part=Part(
        "recovery",
        Recovery,
        steps=["commit", "at_least_once", "after_cancel"],
        problems=_problems,
        policy_fields=_policy_fields,
    ),
    endings={"failed": Ending("recovery", "failed"), "unknown": Ending("recovery", "unknown")},
    declarations=_declarations,
    undeclared=strangers_in_effects,
)
