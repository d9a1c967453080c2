"""Counting steps rather than attempts."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta

from tenantkit.model.answers import ask
from tenantkit.model.durations import format_duration
from tenantkit.model.policy import Step
from tenantkit.model.refs import StepUse
from tenantkit.model.trace import Call, CaseRecord
from tenantkit.model.verdict import Place, Severity


def is_step(call: Call, step: Step) -> bool:
    """Whether the call is to the named step, or satisfies the predicate."""
    if isinstance(step, str):
        return call.name == step
    # A predicate that was written for one step's arguments raises on every other step's.
    answer = ask(step, call)
    return not isinstance(answer, str) and bool(answer)


def uses_of(calls: Iterable[Call], step: Step) -> list[Call]:
    """The first attempt of each use of a step, since a retry is not a second use."""
    first: dict[StepUse, Call] = {}
    for call in calls:
        if is_step(call, step):
            first.setdefault(call.use, call)
    return list(first.values())


def at_call(label: str, call: Call) -> Place:
    """The place of a call."""
    return Place(label, call.workflow_id, call.run_id, None, call.name)


def at_case(case: CaseRecord, what: str = "") -> Place:
    """The place of a case."""
    workflow_id = case.workflow_id or f"({case.tenant}'s {case.key})"
    return Place("found", workflow_id, case.run_id, None, what or case.status)


def ending(case: CaseRecord) -> str:
    """How a case ended, in one line."""
    return case.status if case.outcome is None else f"{case.status}: {case.outcome}"


def severity_of_ending(case: CaseRecord) -> Severity:
    """Inconclusive if the harness stopped waiting, since the case might still have ended."""
    return "inconclusive" if "gave-up" in case.labels else "violation"


def in_seconds(length: timedelta) -> str:
    """A measured duration for a message, rounded to whole seconds."""
    return format_duration(round(length.total_seconds()))
