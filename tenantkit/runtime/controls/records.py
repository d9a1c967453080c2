"""Controls that read what a scenario has recorded, before there is a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from tenantkit.adapter import Case
from tenantkit.model.fault import Fault
from tenantkit.model.trace import Call, Message
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.record import ScenarioRecord as ScenarioRecord
from tenantkit.runtime.state.attempts import acting
from tenantkit.runtime.state.clock import UNSET, earliest
from tenantkit.runtime.workers.stubs import Stub


def mark(kit: Harness) -> int:
    """A place in the trace's order, after all that has happened so far."""
    return kit._scenario.state.progress.tick()


def calls_after(kit: Harness, count: int) -> list[Call]:
    """The activities' attempts, but for the first `count`."""
    return [attempt.call for attempt in kit._scenario.state.attempts.all[count:]]


def messages_sent(kit: Harness) -> Sequence[Message]:
    """What clients have sent so far."""
    return tuple(kit._scenario.state.recorder.messages)


def count_decisions(kit: Harness) -> int:
    """How many reviewers' decisions have been answered."""
    return len(kit._scenario.state.recorder.decisions)


def count_fired_faults(kit: Harness) -> int:
    """How many faults have fired."""
    return len(kit._scenario.state.recorder.faults)


def unfired_faults(kit: Harness) -> Sequence[Fault]:
    """The faults that were injected, and have not fired."""
    return kit._scenario.context.unfired_faults()


def heeded_messages(kit: Harness) -> frozenset[str]:
    """The signals and updates whose handlers changed a workflow that a fault had them meet."""
    return frozenset(kit._scenario.context.untimely.heeded)


def cases_left_alone(kit: Harness) -> list[Case]:
    """The cases that met no stub's answer, and none of the controls that a trace does not show."""
    rules = [rule for rule in kit._scenario.context.stubs.rules if not rule.is_default]
    answered = (r.tenant for r in rules if r.answers or r.duration or r.fails_to_start)
    touched = {*kit._scenario.context.hops.meddled_with, *answered}
    is_holding = any(rule.holding for rule in rules)
    return [
        started.case
        for started in kit._cases
        if touched.isdisjoint({None, started.case.tenant.name})
        if started.has_ended or not is_holding
    ]


def has_inventory(kit: Harness) -> bool:
    """Whether the stores have been read."""
    return bool(kit._scenario.state.recorder.listings)


def tasks_that_ask(kit: Harness) -> dict[tuple[str, str | None], list[int]]:
    """By workflow type and tenant, the tasks of a run that asked if it should continue as new."""
    return {
        (run.workflow_type, run.tenant): [
            number for number, length in enumerate(run.tasks, 1) if length in run.asked_at
        ]
        for run in reversed(kit._scenario.state.runs.by_id.values())
        if run.asked_at
    }


def deadlines_of_runs(kit: Harness) -> dict[str, datetime]:
    """By run id, when a timeout of its own or of an ancestor's ends it."""
    deadlines: dict[str, datetime] = {}
    for run in (run for run in kit._scenario.state.runs.by_id.values() if run.events):
        start = run.events[0].workflow_execution_started_event_attributes
        limits = (start.workflow_run_timeout, start.workflow_execution_timeout)
        began = run.events[0].event_time.ToDatetime(UTC)
        own = (began + t for limit in limits if timedelta(0) < (t := limit.ToTimedelta()) < UNSET)
        if deadline := earliest(*own, deadlines.get(start.parent_workflow_execution.run_id)):
            deadlines[run.run_id] = deadline
    return deadlines


def hider_of_values(kit: Harness) -> Callable[[Any], Any]:
    """A function that takes out of an error's text what the scenario has sent."""
    return kit._scenario.state.quotes()


def acting_tenant() -> str | None:
    """The tenant for whom the calling code runs."""
    actor = acting.get()
    return actor.tenant if actor else None


def was_called(stub: Stub) -> bool:
    """Whether any call has come to the stub."""
    return stub._rule.calls > 0
