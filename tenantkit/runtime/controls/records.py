"""Controls that read what a scenario has recorded, before there is a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenantkit.model.fault import Fault
from tenantkit.model.trace import Call, Message
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.record import ScenarioRecord as ScenarioRecord
from tenantkit.runtime.state.attempts import acting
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
