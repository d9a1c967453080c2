"""The cases of a scenario: when each has ended, and which steps are its own."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from temporalio.client import (
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateHandle,
)

from tenantkit.adapter import Case, provides
from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.histories.runs import status_of
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.state.pending import FIRST_TASK
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.timing.driver import Unreached

__tracebackhide__ = True

# A workflow that never ends may have timers that never stop.
_JUMPS_FOR_A_TURN = 300


@dataclass(kw_only=True)
class Turn:
    """A case that is one piece of work on a long-lived workflow."""

    update: WorkflowUpdateHandle[Any] | None = None
    """The update whose answer ends it. Without one, the adapter's `turn_result` says."""
    result: Any = None
    error: Exception | None = None
    ended: datetime | None = None
    end_order: int | None = None
    asked_at: object = None
    """How far the scenario had got when it was last asked about."""


@dataclass(eq=False, kw_only=True)
class StartedCase:
    """A case that was passed to the adapter, whether or not the platform accepted it."""

    case: Case
    time: datetime
    order: int
    run: LiveRun | None = None
    handle: WorkflowHandle[Any, Any] | None = None
    refusal: Exception | None = None
    turn: Turn | None = None
    labels: set[str] = field(default_factory=set)
    """What the harness has learned of it, as `CaseRecord.labels` puts it."""
    pool: str | None = None

    @property
    def has_ended(self) -> bool:
        """Whether it was refused, its turn is done, or its workflow has closed."""
        return self.run is None or self.run.latest.closed or self.is_answered

    @property
    def is_answered(self) -> bool:
        """Whether it is a turn that was seen to be done."""
        return self.turn is not None and self.turn.ended is not None

    @property
    def status(self) -> str:
        """As `CaseRecord.status`."""
        if self.run is None:
            return "refused"
        if self.turn and self.is_answered:
            return "failed" if self.turn.error else "completed"
        status = status_of(self.run.latest.history()) if self.run.latest.events else "running"
        return "running" if status == "continued" else status

    async def result(self) -> Any:
        """The result of a case that has ended, or its error raised."""
        if self.turn and self.is_answered:
            if self.turn.error:
                raise self.turn.error
            return self.turn.result
        assert self.handle is not None
        return await WorkflowHandle.result(self.handle)

    async def ending(self) -> Any:
        """Its result, or the cause of its failure."""
        if self.run is None:
            return self.refusal
        if self.turn and (error := self.turn.error):
            return error.cause if isinstance(error, WorkflowUpdateFailedError) else error
        try:
            return await self.result()
        except WorkflowFailureError as failure:
            return failure.cause


class Cases:
    """Every case so far, in the order of their starts."""

    def __init__(self, scenario: Scenario) -> None:
        self.all: list[StartedCase] = []
        self._scenario = scenario
        self._owners: dict[tuple[str, str], StartedCase | None] = {}

    def __iter__(self) -> Iterator[StartedCase]:
        return iter(self.all)

    async def run_out(self, started: StartedCase) -> Unreached | None:
        """Advance time until the case has ended, or return the reason why it has not."""
        scenario, run = self._scenario, started.run
        assert run is not None
        if started.turn is None:
            return await scenario.run_out(run)
        progress = scenario.state.progress
        last = progress.jumps + _JUMPS_FOR_A_TURN
        async with scenario.watchdog.waiting(f"a turn of {run.workflow_id}"):
            why = await scenario.driver.run_until(
                lambda: started.has_ended or progress.jumps >= last, run
            )
            await self.note_ended_turns()
        if started.has_ended:
            return None
        return why or Unreached(f"the turn was not done after {_JUMPS_FOR_A_TURN} time jumps")

    async def note_ended_turns(self) -> None:
        """Ask after each open turn that may have moved on."""
        state = self._scenario.state
        waiting = [one for one in self.all if one.turn and not one.is_answered]
        if waiting:
            await self._scenario.poller.refresh()
        for started in waiting:
            run, turn = started.run, started.turn
            assert run is not None
            assert turn is not None
            tasks = sum(len(member.tasks) for member in run.family())
            now = (tasks, state.progress.attempts_ended, run.latest.closed)
            if now != turn.asked_at and self._can_answer(run.latest):
                turn.asked_at = now
                if await self._is_done(started, run, turn):
                    turn.ended, turn.end_order = state.clock.now(), state.progress.tick()

    def turn_of(self, run_id: str, step_id: str) -> StartedCase | None:
        """The turn that a use of a step belongs to, if it belongs to one."""
        if (run_id, step_id) not in self._owners:
            attempts = self._scenario.state.attempts.all
            first = next(a for a in attempts if a.call.use == (run_id, step_id))
            begun = [
                one
                for one in self.all
                if one.turn and one.run and one.order < first.call.start_order
                if any(member.run_id == run_id for member in one.run.family())
            ]
            # A case whose start has not returned yet may turn out to be the owner.
            if any(one.run is None and one.refusal is None for one in self.all):
                return _choose(begun, first)
            self._owners[run_id, step_id] = _choose(begun, first)
        return self._owners[run_id, step_id]

    def _can_answer(self, run: LiveRun) -> bool:
        """A query waits for a workflow task, and that may be waiting for time to move."""
        queue = self._scenario.pool.queues().state(run.namespace, run.pending.queue, "workflow")
        has_no_task = run.pending.task is None and FIRST_TASK not in run.pending.timers
        return bool(run.events) and queue == "polled" and (run.closed or has_no_task)

    async def _is_done(self, started: StartedCase, run: LiveRun, turn: Turn) -> bool:
        scenario, tenant = self._scenario, started.case.tenant
        with scenario.acting_as(tenant):
            if turn.update is not None:
                if any(turn.update.id in member.pending.updates for member in run.family()):
                    return False
                answer = await answer_or_refusal(turn.update.result())
                turn.error = answer if isinstance(answer, Exception) else None
                turn.result = answer
                return True
            hook, client = scenario.adapter.turn_result, scenario.client(tenant)
            answer = await answer_or_refusal(scenario.hooks.call(hook, client, started.case))
        if isinstance(answer, Exception):
            if run.latest.closed:
                return False  # Its workflow's ending speaks for it.
            raise answer
        turn.result = answer
        return answer is not None


def turn_for(scenario: Scenario, begun: object) -> Turn | None:
    """The turn that the adapter's `start` has begun, going by what it returned."""
    if provides(scenario.adapter, "turn_result"):
        return Turn()
    return Turn(update=begun) if isinstance(begun, WorkflowUpdateHandle) else None


def _choose(begun: Sequence[StartedCase], first: Attempt) -> StartedCase | None:
    """The only open turn, or the one whose key the step names. With none open, the last."""
    order = first.call.start_order
    waiting = [one for one in begun if one.turn and (one.turn.end_order or order) >= order]
    if len(waiting) < 2:
        return next(reversed(waiting or begun), None)
    text = json.dumps([value.data for value in first.values if value.role == "input"])
    named = [one for one in waiting if re.search(rf"{re.escape(one.case.key)}(?!\d)", text)]
    if len({one.case.key for one in named or waiting}) > 1:
        for one in waiting:
            one.labels.add("mingled")
    return (named or waiting)[0]
