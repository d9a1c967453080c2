"""Updates whose answers have to wait for virtual time."""

from __future__ import annotations

from typing import Any

from tenantkit.runtime.hangs.explanations import unreached
from tenantkit.runtime.state.attempts import Attempt, AttemptState
from tenantkit.runtime.state.requests import Request
from tenantkit.runtime.timing.driver import TimeDriver
from tenantkit.runtime.timing.survey import Surveyor
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_POLL_SECONDS = 0.05


class Updates:
    """Time moves for an update only when the test has nothing else to do but wait for it."""

    def __init__(self, context: ScenarioContext, surveyor: Surveyor, driver: TimeDriver) -> None:
        self._context = context
        self._state = context.state
        self._surveyor = surveyor
        self._driver = driver

    async def watch(self) -> None:
        """Run for as long as the scenario does."""
        state, since = self._state, 0.0
        while True:
            await asyncio.sleep(2 * _POLL_SECONDS)
            waiting = self._waiting()
            if not waiting or self._driver.waits or self._surveyor.is_test_at_work():
                since = state.stopwatch.read()
                continue
            own = [request for request in waiting if request.task is state.alarm.owner]
            if own and self._held_for(own[0]) and await self._is_any_blocked():
                await self._move_time_for(own[0])
                continue
            limits, waited = state.limits, state.stopwatch.since(max(since, self._driver.last_used))
            patience = limits.short_patience
            if waited > (patience if await self._driver.others_at_work() else limits.grace):
                await self._move_time_for(waiting[0])
                since = state.stopwatch.read()

    async def see_through(self, task: asyncio.Future[Any]) -> None:
        """Await a task, advancing time at once for any update that it waits on."""
        while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
            for request in self._waiting():
                if request.task is task and await self._is_any_blocked():
                    await self._move_time_for(request)

    async def until_sent(self, task: asyncio.Future[Any]) -> None:
        """Wait until a task has ended, or waits on a workflow that cannot answer it yet."""
        state, began = self._state, self._state.stopwatch.read()
        while not (await asyncio.wait([task], timeout=_POLL_SECONDS))[0]:
            if state.alarm.problem or state.stopwatch.since(began) > state.limits.patience:
                return
            is_asking = any(request.task is task for request in state.requests)
            if is_asking and await self._is_any_blocked():
                return

    async def _is_any_blocked(self) -> bool:
        outlook, _ = await self._surveyor.survey()
        requests = [request for request in self._state.requests if request.attempt is None]
        return outlook.waiting_requests >= len(requests) > 0

    def _waiting(self) -> list[Request]:
        return [r for r in self._state.requests if r.kind == "update" and r.attempt is None]

    def _held_for(self, request: Request) -> set[Attempt]:
        """The attempts that a suite holds, and that the update's handler may be awaiting."""
        state, stubs = self._state, self._context.stubs
        run = state.runs.newest.get(request.workflow)
        family = {one.run_id for one in run.family()} if run and stubs.holds_give_way else ()
        held = (a for a in state.attempts.live() if a.state is AttemptState.HELD)
        return {attempt for attempt in held if attempt.call.run_id in family} - stubs.let_go

    async def _move_time_for(self, request: Request) -> None:
        state = self._state
        if held := self._held_for(request):
            self._context.stubs.let_go |= held
            state.progress.tick()
            state.clock.notify()
            return
        run = state.runs.newest.get(request.workflow)
        if run and (
            why := await self._driver.run_until(lambda: request not in state.requests, run)
        ):
            what = f"the answer to update {request.name}"
            state.alarm.fail(await unreached(self._context, run, what, why))
