"""Counting steps rather than attempts."""

from __future__ import annotations

from collections.abc import Iterable

from tenantkit.model.policy import Step
from tenantkit.model.trace import Call, CaseRecord
from tenantkit.model.verdict import Place, Severity


def is_step(call: Call, step: Step) -> bool:
    """Whether the call is of the named step, or passes the test."""
    if isinstance(step, str):
        return call.name == step
    try:
        return bool(step(call))
    except (AttributeError, LookupError, TypeError):
        return False  # A test written for one step's arguments sees every other step's too.


def uses_of(calls: Iterable[Call], step: Step) -> list[Call]:
    """The first attempt of each use of a step, since a retry is not a second use."""
    first: dict[tuple[str, str], Call] = {}
    for call in calls:
        if is_step(call, step):
            first.setdefault((call.run_id, call.step_id), call)
    return list(first.values())


def at_call(label: str, call: Call) -> Place:
    """The place of a call."""
    return Place(label, call.workflow_id, call.run_id, None, call.name)


def at_case(case: CaseRecord, what: str = "") -> Place:
    """The place of a case."""
    workflow_id = case.workflow_id or f"({case.tenant}'s {case.key})"
    return Place("found", workflow_id, case.run_id, None, what or case.status)


def severity_of_ending(case: CaseRecord) -> Severity:
    """For a finding on how a case ended. One that the harness gave up on might yet have ended."""
    return "inconclusive" if "gave-up" in case.labels else "violation"
