"""Giving a new run the recording's turns, each once the run is idle, with one disturbance."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateStage
from temporalio.converter import decode_typed_search_attributes
from temporalio.service import RPCError

from tenantkit.model.fault import Fault
from tenantkit.model.verdict import Finding
from tenantkit.runtime.disturbing.answers import Answers
from tenantkit.runtime.disturbing.definitions import Definitions
from tenantkit.runtime.disturbing.disturbance import FIRST_TASK, Disturbance, parallel_steps
from tenantkit.runtime.disturbing.scene import set_the_scene
from tenantkit.runtime.hangs.explanations import unreached
from tenantkit.runtime.rerun.recording import Recording, Turn, start_of
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.pending import time_of
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.timing.driver import Unreached
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_SLACK = timedelta(seconds=1)
_MOST_EXTRA_TIMERS = 4
_MOST_EXTRA_RUNS = 20
_WIDEST_ORDERED = 8
"""More parallel steps than this end as they come, since each turn costs a wait for idleness."""


class Player:
    """Follows the recording as far as the new run does, and skips the turns that it leaves out."""

    root: LiveRun

    def __init__(
        self, scenario: Scenario, recording: Recording, disturbance: Disturbance, known: Definitions
    ) -> None:
        self.recording, self.disturbance = recording, disturbance
        self.answers = answers = Answers(scenario, recording, known)
        self.sent: list[Turn] = []
        self.sent_before_failure: list[Turn] = []
        self.uses_before: int | None = None
        """How many steps had begun when the disturbance came, once it has."""
        self.idle_wait: Finding | None = None
        """Where the run, after an early message, waited for a timer that the recording lacks."""
        self._scenario, self._state = scenario, scenario.state
        self._client = scenario.client(None)
        self._turns, self._played = recording.turns, answers.played
        self._copy: Turn | None = None
        """A message that is to be sent once more, as soon as the run is idle."""
        self._early_update: Turn | None = None
        self._numbers = itertools.count(1)
        self._timers_played = self._extra_timers = 0
        self._parallel = parallel_steps(recording)
        if disturbance.kind == "fail-for-good":
            answers.failing = self._turns[disturbance.at or 0]
        answers.may_answer = self._may_answer
        answers.is_disturbed = lambda: self.was_disturbed

    @property
    def was_disturbed(self) -> bool:
        """Whether the disturbance has found its moment."""
        faults = (fault for fault in self._state.recorder.faults if fault.kind != "early-message")
        return self.uses_before is not None or any(faults)

    @property
    def timers(self) -> list[datetime]:
        """When the open runs' own timers are due."""
        runs = (run for run in self._state.runs.open() if not run.stubbed)
        return sorted(due for r in runs for id, due in r.pending.timers.items() if id.isdigit())

    async def play(self) -> None:
        """Until every run has ended or waits for good, or a step has no answer."""
        await self._prepare()
        await self._start()
        while True:
            await self._until_idle()
            runs = self._state.runs
            if len(runs.by_id) > len(self.recording.histories) * 2 + _MOST_EXTRA_RUNS:
                self.answers.gap = self.answers.gap or "it went on beginning runs"
            if self.answers.gap or all(run.stubbed for run in runs.open()):
                return
            turn = next(filter(self._is_possible, self._turns), None)
            if await self._disturb(self._turns.index(turn) if turn else len(self._turns)):
                continue
            if turn is not None:
                await self._play(turn)
            elif not await self._run_on():
                return

    async def _prepare(self) -> None:
        scenario = self._scenario
        await self.answers.install()
        await set_the_scene(scenario, self.recording)
        for fault in self._faults():
            moves = fault.behaviour.moves
            (scenario.context.order_faults if moves else scenario.context.faults).arm(fault)

    def _faults(self) -> Iterator[Fault]:
        kind, at = self.disturbance.kind, self.disturbance.at
        if kind == "suggest-continue":
            yield Fault(kind, None if at is None else self.recording.root.workflow_type, nth=at)
        elif kind in ("end-last", "end-together"):
            steps = self._parallel if at is None else [self._turns[at]]
            for step in reversed(steps) if kind == "end-last" else steps:
                uses = (turn for turn in self._turns if turn.is_step and turn.name == step.name)
                yield Fault(kind, step.name, nth=sum(use.began <= step.began for use in uses))

    async def _start(self) -> None:
        root, disturbance = self.recording.root, self.disturbance
        start, playback = start_of(root), self.answers.playback
        first = next((turn for turn in self._turns if turn.is_message), None)
        is_moved = disturbance.kind == "early-message" and first is self._turns[disturbance.at or 0]
        if first and not (first.run is root and (first.with_first_task or is_moved)):
            first = None
        stray = self._message_named(disturbance) if disturbance.at == FIRST_TASK else None
        options: dict[str, Any] = {
            "id": root.workflow_id,
            "task_queue": start.task_queue.name,
            "search_attributes": decode_typed_search_attributes(start.search_attributes),
        }
        if stray and disturbance.kind == "repeat-message":
            args = await playback.values(stray.args)
            options |= {"start_signal": stray.name, "start_signal_args": args}
        if first or stray:
            self._scenario.context.order_faults.arm(Fault("early-message", root.workflow_type))
        async with playback.starting() as (args, memo):
            name = root.workflow_type
            handle = await self._client.start_workflow(name, args=args, memo=memo, **options)
        run_id = handle.result_run_id or handle.first_execution_run_id
        self.root = self._state.runs.by_id[run_id or ""]
        if stray:
            self.uses_before = 0
            await self._send(stray, is_copy=True)
        elif first and is_moved:
            await self._send_early(first)
        elif first:
            await self._play(first)
        await self._scenario.driver.run_until(lambda: bool(self.root.tasks), self.root)

    async def _until_idle(self) -> None:
        while True:
            await self._scenario.driver.settle()
            await self._scenario.poller.refresh(thorough=True)
            before = self._state.progress.events
            self._state.clock.notify()  # A held step may have been cancelled.
            if not any(a.cancelling for r in self._state.runs.open() for a in _activities(r)):
                return
            await self._scenario.driver.settle()
            if self._state.progress.events == before:
                return

    def _may_answer(self, turn: Turn) -> bool:
        """A step is held only if something else may come first."""
        disturbance, position = self.disturbance, self._turns.index(turn)
        earlier = [t for t in self._turns[:position] if t not in self._played]
        if self._copy or any(not one.is_step for one in earlier):
            return False
        if disturbance.kind in ("end-last", "end-together"):
            return True
        if turn is self.answers.failing or self._is_due(position):
            return False
        open_steps = (one for one in self._turns if one.began < turn.time and one.time > turn.began)
        beside = [one for one in open_steps if one.is_step and not self.answers.runs_for_real(one)]
        return len(beside) == 1 or len(beside) > _WIDEST_ORDERED

    def _is_due(self, position: int) -> bool:
        """Whether the disturbance comes before the turn at this position."""
        kind, at = self.disturbance.kind, self.disturbance.at
        if self.uses_before is not None or at is None:
            return False
        if kind == "early-message":
            return all(turn in self._played for turn in self._turns[:at] if turn.is_message)
        return kind in ("cancel", "timer-first", "message-during") and position >= at

    def _is_possible(self, turn: Turn) -> bool:
        if turn in self._played:
            return False
        if turn.is_step:
            return turn in self.answers.claimed and (
                turn is self.answers.failing or bool(turn.ending)
            )
        if turn.kind == "timer":
            latest = self._state.clock.now() + (turn.time - turn.began) + _SLACK
            return (
                self._timers_fired() > self._timers_played or min([latest, *self.timers]) < latest
            )
        return self._target_of(turn) is not None

    async def _disturb(self, position: int) -> bool:
        """Whether anything was done."""
        kind, at = self.disturbance.kind, self.disturbance.at
        if copy := self._copy:
            self._copy, self.uses_before = None, len(self.answers.uses)
            await self._send(copy, is_copy=True)
            return True
        if at is None or not self._is_due(position) or self.root.latest.closed:
            return False
        if kind == "early-message":
            if self._target_of(self._turns[at]) is None:
                return False
            await self._send_early(self._turns[at])
            return True
        if kind == "timer-first" and not self._may_reach(self.timers[:1]):
            self.answers.gap = "no timer can fire there before a step times out"
            return True
        self.uses_before = len(self.answers.uses)
        if kind == "cancel":
            self._scenario.context.faults.record("cancel", self.root.latest)
            await self._client.get_workflow_handle(self.root.workflow_id).cancel()
        elif kind == "timer-first":
            self._timers_played += 1
            await self._advance_to(self.timers[0])
        else:
            await self._send(self._message_named(self.disturbance), is_copy=True)
        return True

    async def _play(self, turn: Turn) -> None:
        if turn is self.answers.failing and (queued := self._next_in_the_queue(turn)):
            turn = queued
        elif turn is self.answers.failing:
            self.sent_before_failure = list(self.sent)
        elif not turn.is_step and turn.kind != "timer" and not turn.with_first_task:
            await self._let_time_pass_until(turn)
        self._played.add(turn)
        if turn.is_message:
            if turn is self._early_update and self._was_taken(turn):
                return
            places = (self.disturbance.at, *self.disturbance.also)
            if self.disturbance.kind == "repeat-message" and self._turns.index(turn) in places:
                self._copy = turn
            await self._send(turn, is_copy=turn is self._early_update)
        elif turn.kind == "cancellation":
            await self._client.get_workflow_handle(self.root.workflow_id).cancel()
        elif turn.kind == "timer":
            self._timers_played += 1
            if self._timers_fired() < self._timers_played:
                await self._advance_to(self.timers[0])
        elif turn.ending == "TimedOut" and turn is not self.answers.failing:
            await self._scenario.driver.advance(turn.time - turn.began + _SLACK)
        else:
            self._state.progress.tick()
            self._state.clock.notify()

    def _next_in_the_queue(self, failing: Turn) -> Turn | None:
        """Before a child fails, more of the signals that feed such children come, to pile up."""
        fed_by = {turn.name for turn in self.sent if turn.kind == "signal"}
        later = next((t for t in self._turns if t.is_message and t not in self._played), None)
        is_queued = later and later.name in fed_by and self._target_of(later)
        return later if failing.kind == "child" and is_queued else None

    async def _send_early(self, turn: Turn) -> None:
        """The sender of an update learns that it was refused, and sends it again in its time."""
        self.uses_before = len(self.answers.uses)
        if turn.kind == "update":
            self._early_update = turn
        else:
            self._played.add(turn)
        await self._send(turn)

    def _was_taken(self, update: Turn) -> bool:
        runs = self._state.runs.by_id.values()
        ends = (
            e.workflow_execution_update_completed_event_attributes for r in runs for e in r.events
        )
        return any(update.id in run.pending.updates for run in runs) or any(
            end.meta.update_id == update.id and end.outcome.HasField("success") for end in ends
        )

    async def _send(self, turn: Turn, *, is_copy: bool = False) -> None:
        target = self._target_of(turn)
        if target is None:
            return
        handle = self._client.get_workflow_handle(target.workflow_id)
        self.sent.append(turn)
        id = f"{turn.id}-again-{next(self._numbers)}" if is_copy else turn.id
        stage, patience = WorkflowUpdateStage.ACCEPTED, self._state.limits.patience
        with contextlib.suppress(RPCError, WorkflowUpdateFailedError, TimeoutError):
            async with self.answers.playback.sending(turn) as args:
                if turn.kind == "signal":
                    await handle.signal(turn.name, args=args)
                    return
                async with asyncio.timeout(patience):
                    await handle.start_update(turn.name, args=args, id=id, wait_for_stage=stage)

    def _message_named(self, disturbance: Disturbance) -> Turn:
        """The last one before that place, or else the next; or a signal without arguments."""
        at, name, root = max(disturbance.at or 0, 0), disturbance.message, self.recording.root
        nearest = (*reversed(self._turns[:at]), *self._turns[at:])
        began = time_of(root.events[0])
        bare = Turn(kind="signal", name=name, run=root, began=began, time=began)
        return next((turn for turn in nearest if turn.is_message and turn.name == name), bare)

    def _target_of(self, turn: Turn) -> LiveRun | None:
        """A child's id may be new."""
        runs = [run for run in self._state.runs.open() if not run.stubbed]
        same = [run for run in runs if run.workflow_id == turn.run.workflow_id]
        if not same and turn.run.workflow_id not in self._ids():
            same = [run for run in runs if run.workflow_type == turn.run.workflow_type]
        return same[-1] if same else None

    def _ids(self) -> set[str]:
        return {run.workflow_id for run in self._state.runs.by_id.values()}

    def _timers_fired(self) -> int:
        """A short timer fires by itself, in real time."""
        events = (event for run in self._state.runs.by_id.values() for event in run.events)
        return sum(event.HasField("timer_fired_event_attributes") for event in events)

    async def _let_time_pass_until(self, turn: Turn) -> None:
        """As much as the test let pass, short of any timer or timeout, since none fired then."""
        position = self._turns.index(turn)
        before = self._turns[position - 1].time if position else time_of(turn.run.events[0])
        now = self._state.clock.now()
        limits = (moment - 2 * _SLACK for moment in (*self.timers, *self._deadlines()))
        until = min([now + (turn.time - before), *limits])
        if until - now > 2 * _SLACK:
            await self._advance_to(until)

    async def _run_on(self) -> bool:
        """Off the recorded path, only timers can move the run."""
        is_as_left = not self.was_disturbed and self.recording.status != "completed"
        if is_as_left or self.root.latest.closed or not self._may_reach(self.timers[:1]):
            return False
        if self.disturbance.kind == "suggest-continue" and self.recording.is_open_ended:
            return False  # Its answers are compared with those that it gave at this point.
        self._extra_timers += 1
        if self.disturbance.kind == "early-message" and self.idle_wait is None:
            self.idle_wait = await unreached(self._scenario.context, self.root, "", Unreached())
        if self._extra_timers <= _MOST_EXTRA_TIMERS:
            await self._advance_to(self.timers[0])
        return self._extra_timers <= _MOST_EXTRA_TIMERS

    def _deadlines(self) -> list[datetime]:
        """A held step keeps its heartbeats up, but cannot outlast its other timeouts."""
        now, runs = self._state.clock.now(), self._state.runs.open()
        steps = [activity for run in runs for activity in _activities(run)]
        ends = [now + step.attempt_timeout for step in steps if step.attempt_timeout]
        return ends + [step.end_by for step in steps if step.end_by]

    def _may_reach(self, moments: list[datetime]) -> bool:
        return bool(moments) and all(moments[0] < deadline for deadline in self._deadlines())

    async def _advance_to(self, moment: datetime) -> None:
        await self._scenario.driver.advance(max(moment - self._state.clock.now(), timedelta(0)))


def _activities(run: LiveRun) -> list[Any]:
    return list(run.pending.activities.values())
