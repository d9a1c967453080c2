"""Going from one moment at which nothing can run to the next thing that falls due."""

from __future__ import annotations

import contextlib
import heapq
import inspect
import itertools
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from tenantkit.model.durations import format_duration
from tenantkit.model.errors import NeedsTimeSkipping, UsageError
from tenantkit.runtime.servers.base import Timekeeper
from tenantkit.runtime.state.background import Background, active, is_library, users_work
from tenantkit.runtime.state.clock import earliest
from tenantkit.runtime.state.pending import RUN_TIMEOUT
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.state.timers import users_timers
from tenantkit.runtime.timing.idle import Outlook
from tenantkit.runtime.timing.survey import Surveyor
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_CROWD = 50
# If a step is held in the middle of such a jump, this much at most passes in real time.
_CROWD_SPAN = timedelta(seconds=2)
_LONGEST_LOCAL_HOLD = timedelta(seconds=5)
_POLL_SECONDS = 0.005
_MOST_POLLS_BETWEEN_SURVEYS = 64
_LULL_SECONDS = 0.012
_MOST_POLLS_FOR_A_LULL = 20


@dataclass(frozen=True)
class Unreached:
    """Why moving time did not bring about what was awaited."""

    gave_up: str | None = None
    """What might still have, in words. None if nothing anywhere could."""


@dataclass
class _Stretch:
    """A part of a wait in which nothing happened to the runs that are awaited."""

    mark: object
    began: float
    began_at: datetime
    jumps: int = 0


class TimeDriver:
    """Any number of tasks may wait on it at once. They take turns to move time."""

    def __init__(self, state: ScenarioState, surveyor: Surveyor, timekeeper: Timekeeper) -> None:
        self.last_used = 0.0
        """The stopwatch's reading when a wait last ended."""
        self.waits = 0
        self.when_idle: list[Callable[[], Awaitable[object]]] = []
        """Called in turn whenever nothing can run, before time moves, until one changes that."""
        self.is_futile: Callable[[], bool] | None = None
        """Asked before a wait moves time. True ends the wait as one that nothing can satisfy."""
        self._state = state
        self._surveyor = surveyor
        self._timekeeper = timekeeper
        self._turn = asyncio.Lock()
        self._callbacks: list[tuple[datetime, int, Callable[[], object]]] = []
        self._callback_order = itertools.count()
        self._libraries: set[Background] = set()

    @property
    def unfired(self) -> int:
        """How many callbacks still wait for their time."""
        return len(self._callbacks)

    def call_at(self, moment: datetime, callback: Callable[[], object]) -> None:
        """Run the callback when time is moved to or past this moment."""
        heapq.heappush(self._callbacks, (moment, next(self._callback_order), callback))

    def ignore_running_libraries(self) -> None:
        """Take it that what libraries have started so far will send no message to a workflow."""
        self._libraries = set(filter(is_library, users_work()))

    async def others_at_work(
        self, but: Collection[object] = (), *, deadlines: bool = False
    ) -> list[str]:
        """In words, the user's tasks, threads and timers that may yet act in real time.

        With `deadlines`, a timeout of the test's own counts too: it may expect to reach it.
        """
        if others := self._look_at_others(but, deadlines):
            return others
        # A thread may have handed the loop a coroutine, and ended. It takes two turns to begin.
        for _ in range(2):
            await asyncio.sleep(0)
        return self._look_at_others(but, deadlines)

    def _look_at_others(self, but: Collection[object], deadlines: bool) -> list[str]:
        waiting = {request.task for request in self._state.requests if request.kind == "update"}
        others = users_work() - self._libraries
        timers = [timer for timer in users_timers() if timer.task is None or timer.task in others]
        timing = {timer.task for timer in timers if timer.is_deadline}
        sleeping = {timer.task for timer in timers if not timer.is_deadline}
        at_work = active(others - waiting - (timing - sleeping))
        names = sorted(_name_of(work) for work in at_work if work not in but)
        if None in sleeping:
            names.append("a timer of the event loop")
        return [*names, "a timeout of the test's"] if deadlines and timing else names

    async def settle(self, *, patient: bool = True) -> None:
        """Wait until nothing can run. If not patient, leave behind what may never end."""
        limits, began = self._state.limits, self._state.stopwatch.read()

        def is_enough(outlook: Outlook | None) -> bool:
            only_work = outlook is not None and 0 < outlook.working == len(outlook.busy)
            limit = limits.grace if only_work else limits.short_patience
            return not patient and self._state.stopwatch.since(began) > limit

        with self._in_use():
            async with self._turn:
                await self._settle(is_enough)

    async def advance(self, length: timedelta) -> None:
        """Settle, move time on by this much, and settle again."""
        clock, target = self._state.clock, None
        with self._in_use():
            while True:
                await self._fire_callbacks()
                async with self._turn:
                    outlook = await self._settle(lambda _: False)
                    if target is None:
                        target = clock.now() + length
                        self._timekeeper.check_reachable(target)
                    if clock.now() >= target and not self._callback_is_due():
                        return
                    outlook = outlook or (await self._surveyor.survey())[0]
                    self._state.progress.jumps += 1
                    await self._jump(self._next_stop(outlook, target), outlook)

    async def run_until(
        self, done: Callable[[], bool], focus: LiveRun, *, settled: bool = False
    ) -> Unreached | None:
        """Move time only as far as it takes for `done`, which depends on `focus` and its family."""
        state, stretch = self._state, _Stretch(None, 0, self._state.clock.now())
        with self._in_use():
            while not done():
                await self._fire_callbacks()
                async with self._turn:
                    outlook = None if done() else await self._settle_for(done)
                    if outlook is None:
                        break
                    family = focus.family()
                    mark = (state.runs.chains_ended, sum(len(run.tasks) for run in family))
                    ids = {run.run_id for run in family}
                    is_own = bool(self._callbacks) or any(i in ids for _, i in outlook.due)
                    due = self._next_due(outlook)
                    is_last = due and any(r.pending.timers.get(RUN_TIMEOUT) == due for r in family)
                    goes_on = (is_own and not is_last) or (outlook.busy and due is None)
                    if mark != stretch.mark or goes_on:
                        stretch = _Stretch(mark, state.stopwatch.read(), state.clock.now())
                    if due is None:
                        if unreached := await self._beyond_hope(stretch):
                            return None if done() else unreached
                    elif not (is_last and await self._may_get_a_message(stretch)):
                        if self.is_futile is not None and self.is_futile():
                            return Unreached()
                        if is_own:
                            self._timekeeper.check_reachable(due)
                            state.progress.jumps += 1
                        elif why := self._too_far(stretch, due):
                            return Unreached(why)
                        await self._jump(due, outlook)
                        continue
                await asyncio.sleep(0.05)  # Only something outside Temporal can help now.
        if settled:
            await self.settle(patient=False)
        return None

    async def _may_get_a_message(self, stretch: _Stretch) -> bool:
        """Skipping to a run's timeout would end it before the test's own task could signal it."""
        limits, waited = self._state.limits, self._state.stopwatch.since(stretch.began)
        return waited < limits.short_patience and bool(await self.others_at_work())

    def _too_far(self, stretch: _Stretch, due: datetime) -> str | None:
        """Other runs' timers may lead to a message for the awaited run, but may never stop."""
        limits = self._state.limits
        is_overdue = self._state.stopwatch.since(stretch.began) > limits.timeout
        if stretch.jumps >= (limits.jumps if is_overdue else limits.unrelated_jumps):
            return f"other workflows' timers were still firing after {stretch.jumps:,} time jumps"
        try:
            self._timekeeper.check_reachable(self._state.clock.now() + (due - stretch.began_at))
        except NeedsTimeSkipping:
            return "other workflows' timers are too far off for a server that runs on real time"
        stretch.jumps += 1
        return None

    async def _beyond_hope(self, stretch: _Stretch) -> Unreached | None:
        """With nothing due, a task or a thread of the test may still send a message."""
        limits, waited = self._state.limits, self._state.stopwatch.since(stretch.began)
        if waited < limits.grace:
            return None
        before = self._state.progress.events
        outlook, certain = await self._surveyor.survey(thorough=True)
        others = await self.others_at_work(deadlines=True)
        # A task may send its message, and end, while the survey is on its way.
        if not certain or outlook.busy or outlook.due or self._state.progress.events != before:
            return None
        if not others:
            return Unreached()
        if waited < limits.short_patience:
            return None
        return Unreached(f"{others[0]} was still running in this process")

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self.waits += 1
        try:
            yield
        finally:
            self.waits -= 1
            self.last_used = self._state.stopwatch.read()

    async def _settle_for(self, done: Callable[[], bool]) -> Outlook | None:
        """The outlook once all is idle, or None if the wait is over by then."""
        stopwatch, grace = self._state.stopwatch, self._state.limits.grace
        began = stopwatch.read()
        outlook = await self._settle(lambda _: stopwatch.since(began) > grace and done())
        outlook = outlook or (await self._surveyor.survey())[0]
        return None if done() else outlook

    async def _settle(self, is_enough: Callable[[Outlook | None], bool]) -> Outlook | None:
        """Gives the last outlook, unless the server's own word was all that it took."""
        state, thorough, polls = self._state, False, 2
        while True:
            before, outlook, certain = state.progress.events, None, False
            if thorough or (self._timekeeper.is_barrier and not self._surveyor.is_plain()):
                outlook, certain = await self._surveyor.survey(thorough=thorough)
            is_idle, is_stale = False, state.progress.events != before
            if outlook is not None and outlook.busy:
                polls = min(2 * polls, _MOST_POLLS_BETWEEN_SURVEYS)
                await self._await_progress(before, polls)
            elif not is_stale:
                blocked = outlook.blocked if outlook else ()
                is_idle = await self._timekeeper.confirm_idle(blocked, certain=certain)
            if is_idle and state.progress.events == before and not state.runs.activating:
                for act in self.when_idle:
                    if state.progress.events == before:
                        await act()
                if state.progress.events == before:
                    return outlook
            elif is_enough(outlook):
                return outlook
            thorough = state.progress.events == before
            polls = polls if thorough else 2
            # What moved during a survey is most often a timeout that the survey itself noted.
            if not (thorough or is_idle) and (not is_stale or (outlook and outlook.busy)):
                await self._await_lull()

    async def _await_lull(self) -> None:
        """While the workers are seen to be at work, asking the server would only slow them."""
        progress = self._state.progress
        for _ in range(_MOST_POLLS_FOR_A_LULL):
            before = progress.events
            await asyncio.sleep(_LULL_SECONDS)
            if progress.events == before and not self._state.runs.activating:
                return

    async def _await_progress(self, since: int, polls: int) -> None:
        for _ in range(polls):
            if self._state.progress.events == since:
                await asyncio.sleep(_POLL_SECONDS)

    async def _jump(self, moment: datetime, outlook: Outlook) -> None:
        length = moment - self._state.clock.now()
        if outlook.held_local and length > _LONGEST_LOCAL_HOLD:
            raise UsageError(
                f"time cannot jump by {format_duration(length)} while the local activity "
                f"{outlook.held_local} is held or takes time: its workflow task would time out. "
                "Release it first."
            )
        if not outlook.busy:
            await self._timekeeper.move_towards(moment, len(outlook.blocked))

    def _next_stop(self, outlook: Outlook, target: datetime) -> datetime:
        """A crowd of timers is passed in one jump, unless a blocked task needs exact stops."""
        first = earliest(target, self._next_due(outlook)) or target
        if outlook.blocked or len(outlook.due) < _CROWD:
            return first
        return earliest(first + _CROWD_SPAN, target, self._next_callback) or target

    def _next_due(self, outlook: Outlook) -> datetime | None:
        return earliest(self._next_callback, outlook.next_due)

    @property
    def _next_callback(self) -> datetime | None:
        return self._callbacks[0][0] if self._callbacks else None

    def _callback_is_due(self) -> bool:
        return bool(self._callbacks) and self._callbacks[0][0] <= self._state.clock.now()

    async def _fire_callbacks(self) -> None:
        while self._callback_is_due():
            result = heapq.heappop(self._callbacks)[2]()
            if inspect.isawaitable(result):
                await result


def _name_of(work: Background) -> str:
    if isinstance(work, asyncio.Task):
        return f"the task {getattr(work.get_coro(), '__qualname__', work.get_name())}"
    return f"the thread {work.name}"
