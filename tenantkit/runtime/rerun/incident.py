"""Running an exported history again on today's code."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowUpdateFailedError, WorkflowUpdateStage
from temporalio.exceptions import ApplicationError

from tenantkit.checks.owners import start_envelope
from tenantkit.histories.history import History
from tenantkit.histories.reader import read_histories
from tenantkit.histories.runs import decode_run
from tenantkit.model.errors import UsageError
from tenantkit.model.tenant import Tenant
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.rerun.playback import Playback
from tenantkit.runtime.rerun.recording import Recording, Turn, start_of
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.attempts import current_attempt
from tenantkit.runtime.state.pending import time_of
from tenantkit.runtime.workers.holds import Abandoned, park
from tenantkit.unpatched import asyncio

_BEFORE_TIMEOUT = timedelta(seconds=1)


def read_incident(history: str | Path | History, until_event: int | None) -> History:
    """The one history that a path holds, up to and including an event."""
    found = [history] if isinstance(history, History) else list(read_histories([history]))
    for item in found:
        if not isinstance(item, History):
            raise UsageError(f"{history} cannot be rerun: {item.message}")
    if len(found) != 1 or not isinstance(whole := found[0], History):
        raise UsageError(f"{history} holds {len(found)} histories: pick one with read_histories")
    last = whole.events[-1].event_id
    if until_event is not None and not 1 <= until_event <= last:
        raise UsageError(f"until_event must be from 1 to {last}, not {until_event}")
    return replace(whole, events=[e for e in whole.events if e.event_id <= (until_event or last)])


class Incident:
    """Sends a new run the recorded run's inputs, in the same order and at the same times."""

    def __init__(self, scenario: Scenario, history: History) -> None:
        self._scenario, self._state, self._history = scenario, scenario.state, history
        recording = Recording([history])
        self._playback = Playback(scenario, recording)
        self._turns = [
            turn
            for turn in recording.turns
            if turn.kind != "operation" and (turn.ending or not turn.is_step)
        ]
        self._steps: dict[str, list[Turn]] = {}
        for step in sorted((t for t in self._turns if t.is_step), key=lambda turn: turn.began):
            self._steps.setdefault(step.name, []).append(step)
        self._claims: dict[Turn, tuple[str, str]] = {}
        """For each step that the new run has begun, its run id and activity id there."""
        self._due: set[Turn] = set()
        self._workflow_id = history.workflow_id or "incident"

    async def start(
        self,
        begin: Callable[..., Awaitable[CaseHandle]],
        tenant: Tenant | None,
        options: dict[str, Any],
    ) -> CaseHandle:
        """Stub the recorded steps, and `begin` the run, as its own tenant unless one is given."""
        scenario, history = self._scenario, self._history
        decoded = await decode_run(history, self._state.decoder(scenario.client(None).namespace))
        for event in decoded.events:
            if unreadable := next((v.unreadable for v in event.values if v.unreadable), None):
                raise UsageError(
                    f"event {event.id} of the incident cannot be decoded: {unreadable}"
                )
        for name in self._steps:
            self._stub(name)
        tenant = tenant or scenario.policy.named_by(start_envelope(decoded))
        async with self._playback.starting() as (args, memo):
            recorded: dict[str, Any] = {"id": self._workflow_id, "memo": memo}
            if (queue := start_of(history).task_queue.name) in scenario.pool.polled_queues():
                recorded["task_queue"] = queue
            self._workflow_id = (recorded | options)["id"]
            return await begin(history.workflow_type, *args, tenant=tenant, **(recorded | options))

    async def play(self, run: CaseHandle) -> None:
        """Deliver each turn once the new run is idle and ready for it."""
        clock, events, self._workflow_id = self._state.clock, self._history.events, run.workflow_id
        shift = clock.now() - time_of(events[0])
        moments = [(turn.time, turn) for turn in self._turns]
        moments += [(turn.began, turn) for turn in self._turns if turn.kind == "timer"]
        timers: dict[Turn, datetime] = {}
        for moment, turn in sorted(moments, key=lambda pair: pair[0]):
            if turn.kind == "timer" and turn not in timers:
                # The new run lags a little, and so do its timers.
                await self._advance_to(clock.now())
                timers[turn] = clock.now() + (turn.time - turn.began)
                continue
            await self._advance_to(timers.get(turn, moment + shift))
            if turn.is_step:
                await self._end_step(turn)
            elif turn.kind == "signal":
                async with self._playback.sending(turn) as args:
                    await run.signal(turn.name, *args)
            elif turn.kind == "update":
                await self._update(run, turn)
            elif turn.kind == "cancellation":
                await run.cancel()
        await self._advance_to(time_of(events[-1]) + shift)

    def _stub(self, name: str) -> None:
        def claim(*_: Any) -> Turn | None:
            use = None
            if activity.in_activity():
                info = activity.info()
                use = (info.workflow_run_id or "", info.activity_id)
                run = self._state.runs.by_id[use[0]]
                caller = run.parent if run.stubbed and run.parent else run
                if caller.workflow_id != self._workflow_id:
                    return None
            steps = self._steps[name]
            found = next((step for step in steps if use and self._claims.get(step) == use), None)
            found = found or next((step for step in steps if step not in self._claims), None)
            if found and use:
                self._claims[found] = use
            return found

        async def answer(*_: Any) -> Any:
            step = claim()
            assert step is not None
            return await self._answer(step)

        self._scenario.context.stubs.rules.append(self._playback.stub(name, answer, claim))

    async def _answer(self, step: Turn) -> Any:
        attempt = current_attempt()
        assert attempt is not None
        if (step.kind, step.ending) == ("activity", "TimedOut"):
            raise Abandoned
        if step.kind != "local":
            # The recorded time includes retries, which one attempt may not be allowed to last.
            limit = attempt.deadline and attempt.deadline - _BEFORE_TIMEOUT
            client = self._scenario.client(None)
            await park(
                attempt, self._state, client, until=limit, holding=lambda: step not in self._due
            )
        if step.ending == "TimedOut":
            raise ApplicationError("the child timed out", type="FailureError", non_retryable=True)
        return await self._playback.end(step)

    async def _end_step(self, step: Turn) -> None:
        stubs = self._scenario.context.stubs.named(step.name)
        if all(stub.is_default for stub in stubs) and not await self._is_called(step):
            raise self._diverged(step, f"it has not called {step.name}")
        self._due.add(step)
        self._state.progress.tick()
        self._state.clock.notify()

    async def _is_called(self, step: Turn) -> bool:
        """Give the new run time to catch up, as its timeouts fire a little later."""
        scenario = self._scenario
        runs = self._state.runs.by_id.values()
        run = next(run for run in runs if run.workflow_id == self._workflow_id)
        async with scenario.watchdog.waiting("rerunning the incident"):
            await scenario.driver.run_until(lambda: step in self._claims or run.closed, run)
        return step in self._claims

    async def _update(self, run: CaseHandle, turn: Turn) -> None:
        waiting = self._scenario.watchdog.waiting(f"the incident's update {turn.name}")
        async with self._playback.sending(turn) as args, waiting:
            accepted = WorkflowUpdateStage.ACCEPTED
            update = await run.handle.start_update(turn.name, args=args, wait_for_stage=accepted)
            await self._scenario.driver.settle()
        history = await run.handle.fetch_history()
        ids = [
            e.workflow_execution_update_accepted_event_attributes.protocol_instance_id
            for e in history.events
        ]
        if update.id not in ids:
            with contextlib.suppress(TimeoutError):
                try:
                    await asyncio.wait_for(update.result(), self._state.limits.patience)
                except WorkflowUpdateFailedError as error:
                    why = f"it rejects the update {turn.name}: {error.cause}"
                    raise self._diverged(turn, why) from None

    async def _advance_to(self, moment: datetime) -> None:
        async with self._scenario.watchdog.waiting("rerunning the incident"):
            await self._scenario.driver.advance(max(moment - self._state.clock.now(), timedelta(0)))

    def _diverged(self, turn: Turn, why: str) -> Exception:
        place = Place("recorded", self._workflow_id, "", turn.event_id, self._history.source)
        message = f"today's code does not follow the incident to event {turn.event_id}: {why}"
        return self._state.alarm.stuck(Finding("incident/diverged", message, places=(place,)))
