"""The step-to-step transitions of a run, read from its workflow tasks and never from its times."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from tenantkit.model.history import Event, Run

Edge = tuple[str, str]

START = "(start)"
# Termination and timeouts are left out: they can happen anywhere, and run no workflow code.
ENDS = {
    "WorkflowExecutionCompleted": "(completed)",
    "WorkflowExecutionFailed": "(failed)",
    "WorkflowExecutionCanceled": "(cancelled)",
    "WorkflowExecutionContinuedAsNew": "(continued)",
}
BEGINNINGS = frozenset(
    {"ActivityTaskScheduled", "StartChildWorkflowExecutionInitiated", "NexusOperationScheduled"}
)
ENDINGS = frozenset(
    f"{step}{how}"
    for step in ("ActivityTask", "ChildWorkflowExecution", "NexusOperation")
    for how in ("Completed", "Failed", "TimedOut", "Canceled", "Terminated")
) | {"StartChildWorkflowExecutionFailed"}
_CANCELLINGS = ("ActivityTaskCancelRequested", "NexusOperationCancelRequested")


@dataclass(frozen=True)
class Turn:
    """The steps whose end woke the workflow, and those that it then began."""

    ended: tuple[str, ...] = ()
    begun: tuple[str, ...] = ()
    by_older_timer: bool = False
    """Whether it was woken by a timer started before the last step ended: a delayed branch."""


@dataclass(frozen=True)
class Route:
    """A run reduced to the order of its steps."""

    workflow_type: str
    turns: tuple[Turn, ...] = ()


def route_of(run: Run) -> Route:
    """The run's activities, children and Nexus operations. A retry is not a second step."""
    turns: list[Turn] = []
    ended, begun = {START}, set[str]()

    timers: list[int] = []
    last_ending = last_task = 0

    def close_turn() -> None:
        is_late = bool(begun) and any(started < last_ending for started in timers)
        if ended or begun:
            turns.append(Turn(tuple(sorted(ended)), tuple(sorted(begun)), is_late))
        for gathered in (ended, begun, timers):
            gathered.clear()

    # Whether a workflow task has dealt with what is in `ended`.
    was_seen = False
    # A workflow goes on from a step that it cancels without waiting for that step's end.
    abandoned: set[int | None] = set()
    is_woken_by_step = False
    for event in _with_local_activities_in_order(run.events):
        if event.kind in BEGINNINGS or event.kind in ENDS:
            begun.add(ENDS.get(event.kind, event.name))
        elif event.local:
            begun.add(event.name)
            close_turn()
            ended.add(event.name)
        elif event.kind in _CANCELLINGS and not is_woken_by_step:
            ended.add(event.name)
            abandoned.add(event.begun_by)
        elif event.kind in ENDINGS and event.begun_by not in abandoned - {None}:
            if was_seen:
                close_turn()
            ended.add(event.name)
            was_seen, last_ending = False, event.id
        elif event.kind == "TimerFired" and event.begun_by is not None:
            timers.append(event.begun_by)
        elif event.kind == "WorkflowTaskCompleted":
            if begun:
                close_turn()
            was_seen, is_woken_by_step = True, last_ending > last_task
            last_task = event.id
    close_turn()
    return Route(run.workflow_type, tuple(turns))


def transitions(route: Route, known: Collection[Edge] | None = None) -> set[Edge]:
    """The transitions that a route takes.

    A history does not say which of several finished steps a new step waited for. If the `known`
    graph has an edge to it from some of them, use those, and keep the others for a later step. The
    result is then the same however parallel branches interleave.
    """
    taken: set[Edge] = set()
    # Each ended step that has led nowhere yet, with the first steps that were begun after it.
    waiting: dict[str, tuple[str, ...]] = {}
    newest: set[str] = set()
    last_sources: set[str] = set()
    for turn in route.turns:
        waiting |= {name: waiting.get(name, ()) for name in turn.ended}
        newest = set(turn.ended) or newest
        if not turn.begun:
            continue
        # With nothing ended, a timer or a message began another branch from the same point.
        candidates = set(waiting) or last_sources
        used: set[str] = set()
        for step in turn.begun:
            sources = candidates
            if known is not None:
                explained = {source for source in candidates if (source, step) in known}
                if not explained and turn.by_older_timer:
                    explained = {source for source in last_sources if (source, step) in known}
                sources = explained or newest & candidates or candidates
            taken |= {(source, step) for source in sources}
            used |= sources
        waiting = {name: after or turn.begun for name, after in waiting.items() if name not in used}
        last_sources = used
    if route.turns and set(route.turns[-1].begun) & set(ENDS.values()):
        taken |= {(name, step) for name, after in waiting.items() for step in after}
    return taken


def certain_transitions(routes: Iterable[Route]) -> set[Edge]:
    """The transitions of one workflow's routes, except those that may be due to timing."""
    wakings: set[tuple[tuple[str, ...], str]] = set()
    for route in routes:
        newest: tuple[str, ...] = ()
        for turn in route.turns:
            newest = turn.ended or newest
            wakings |= {(newest, step) for step in turn.begun if not turn.by_older_timer}
    certain = {(sources[0], step) for sources, step in wakings if len(sources) == 1}
    return certain | {
        (source, step)
        for sources, step in wakings
        if not any((source, step) in certain for source in sources)
        for source in sources
    }


def _with_local_activities_in_order(events: Iterable[Event]) -> Iterator[Event]:
    """Sort local activities by id, which is start order. Markers are written in end order."""
    markers: list[Event] = []
    seen: set[str] = set()
    for event in events:
        if not event.local:
            yield from sorted(markers, key=_sequence_number)
            markers.clear()
            yield event
        elif not event.step_id or event.step_id not in seen:
            seen.add(event.step_id)
            markers.append(event)
    yield from sorted(markers, key=_sequence_number)


def _sequence_number(marker: Event) -> tuple[int, str]:
    return (len(marker.step_id), marker.step_id) if marker.step_id.isdecimal() else (0, "")
