"""Which of a case's activities and children were open at the same time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from tenantkit.model.history import BEGINS_A_STEP, Event, Run
from tenantkit.model.trace import Trace

_ENDINGS = ("Completed", "Failed", "TimedOut", "Canceled", "Terminated")
_CANCELLINGS = ("ActivityTaskCancelRequested", "RequestCancelExternalWorkflowExecutionInitiated")


@dataclass(frozen=True, kw_only=True)
class Scheduled:
    """One use of an activity or a child, as its workflow's history has it."""

    name: str
    nth: int
    """As a fault counts it."""
    run: Run
    began: Event
    ended: Event | None
    task: int
    """The id of the event that completed the workflow task which scheduled it."""
    is_cancelled: bool

    @property
    def has_completed(self) -> bool:
        """Whether the workflow got its result."""
        return self.ended is not None and self.ended.kind.endswith("Completed")


def scheduled_steps(runs: Iterable[Run]) -> list[Scheduled]:
    """In the order in which they were scheduled."""
    steps = [step for run in runs if not run.stubbed for step in _steps_of(run)]
    uses: Counter[str] = Counter()
    numbered = []
    for step in sorted(steps, key=lambda step: step.began.time):
        uses[step.name] += 1
        numbered.append(replace(step, nth=uses[step.name]))
    return numbered


def parallel_steps(trace: Trace, runs: Iterable[Run]) -> list[list[Scheduled]]:
    """The sets of steps that overlap, one for each combination of names."""
    handed_off = {call.use for call in trace.calls if call.status == "handed-off"}
    steps = [s for s in scheduled_steps(runs) if (s.run.run_id, s.began.step_id) not in handed_off]
    found: dict[object, list[Scheduled]] = {}
    for run_id in dict.fromkeys(step.run.run_id for step in steps):
        for some in _overlapping([step for step in steps if step.run.run_id == run_id]):
            if len(some) > 1 and not _may_be_endless(trace, some):
                found.setdefault((some[0].run.workflow_type, *sorted({s.name for s in some})), some)
    return list(found.values())


def head_start(trace: Trace, step: Scheduled, among: Sequence[Scheduled]) -> timedelta:
    """How long before the last of them it ended, if that is down to a child's timers."""
    run, first = step.run, among[0].began
    ends = [other.ended for other in among if other.ended]
    if step.ended is None or not ends:
        return timedelta(0)
    last = max(ends, key=lambda event: event.id)
    child = (r for r in trace.runs if r.workflow_id == last.workflow_id and r.parent_run_id)
    has_slept = any(event.kind == "TimerFired" for r in child for event in r.events)
    # Time that passes could fire a timer of the workflow's own, and rightly change its path.
    closed = {e.begun_by for e in run.events[: first.id] if e.kind.startswith("Timer")}
    timers = {e.id for e in run.events[: last.id] if e.kind == "TimerStarted"} - closed
    return last.time - step.ended.time if has_slept and not timers else timedelta(0)


def _steps_of(run: Run) -> Iterator[Scheduled]:
    ends = {e.begun_by: e for e in run.events if e.kind.endswith(_ENDINGS)}
    cancellings = [event for event in run.events if event.kind in _CANCELLINGS]
    task = 0
    for event in run.events:
        if event.kind == "WorkflowTaskCompleted":
            task = event.id
        elif event.kind in BEGINS_A_STEP:
            yield Scheduled(
                name=event.name,
                nth=0,
                run=run,
                began=event,
                ended=ends.get(event.id),
                task=task,
                is_cancelled=any(
                    c.begun_by == event.id or (c.workflow_id or None) == event.workflow_id
                    for c in cancellings
                ),
            )


def _overlapping(steps: Sequence[Scheduled]) -> Iterator[list[Scheduled]]:
    """A step that is left running goes only with those that were scheduled beside it."""
    some: list[Scheduled] = []
    open_until = 0
    for step in steps:
        if some and step.began.id > open_until and step.task != some[-1].task:
            yield some
            some = []
        some.append(step)
        open_until = max(open_until, step.ended.id if step.ended else 0)
    yield some


def _may_be_endless(trace: Trace, steps: Sequence[Scheduled]) -> bool:
    """An activity that runs until it is cancelled would never let another end after it."""
    stopped = [call for call in trace.calls if call.status in ("running", "cancelled")]
    return any(
        call.use == (step.run.run_id, step.began.step_id)
        or call.workflow_id == step.began.workflow_id
        for step in steps
        for call in stopped
    )
