"""Ending a scenario that cannot go on, wherever the test happens to be waiting."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from tenantkit.runtime.hangs.explanations import overdue
from tenantkit.runtime.hangs.spinning import proven_stall
from tenantkit.runtime.servers.base import is_unanswered
from tenantkit.runtime.state.attempts import current_attempt
from tenantkit.runtime.state.background import runs_a_test
from tenantkit.runtime.state.progress import PULSE
from tenantkit.runtime.timing.idle import Outlook, assess
from tenantkit.runtime.timing.survey import Surveyor
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.sdk.private import STACK_QUERY, RpcCall
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_TICK_SECONDS = 0.1
_QUIET_SECONDS = 0.25
_SURVEY_SECONDS = 2.0
_AWAITS_A_WORKFLOW = {
    "query_workflow": "a query",
    "update_workflow_execution": "an update",
    "poll_workflow_execution_update": "an update",
    "execute_multi_operation": "an update-with-start",
}


@dataclass(eq=False)
class _Wait:
    task: asyncio.Task[Any]
    what: str
    began: float
    jumps_before: int
    tasks_before: int
    steps_before: int


class Watchdog:
    """Cancels the waiting tasks when a problem turns up, and they raise that problem instead."""

    def __init__(self, context: ScenarioContext) -> None:
        self.delivered = False
        """Whether the test has been told of the problem."""
        self.minds_test: Callable[[], bool] = lambda: True
        """Whether the test has a deadline now, outside its waits."""
        self.insists = False
        """Whether to interrupt the test's clean-up too, where it stops its own workers."""
        self.next_due: Callable[[float], float] = lambda within: 0
        """The seconds until the last thing that real time alone brings about, within that many."""
        self._context = context
        self._state = context.state
        self._alarm = context.state.alarm
        self._surveyor: Surveyor | None = None
        self._waits: list[_Wait] = []
        self._last_poll: tuple[_Wait, float] | None = None
        """The last long poll that brought nothing, and when it ended."""
        self._excused = (-1, 0.0)
        """The count of steps at which a silence was last excused, and until when."""
        self._cancelled: set[asyncio.Task[Any]] = set()
        self._tasks: list[asyncio.Task[None]] = []
        self._last_event = self._last_step = (0, self._state.stopwatch.read())
        """A counter's value, and the stopwatch's reading when it was first seen to have it."""

    def start(self) -> None:
        """Watch over the task that made this."""
        PULSE.beat()
        self._tasks.append(_hidden_task(self._watch()))

    def start_surveys(self, surveyor: Surveyor, *more: Callable[[], Awaitable[None]]) -> None:
        """Also look for problems in the histories, and run more watchers until `stop`."""
        self._surveyor = surveyor
        watchers = (lambda: self._survey(surveyor), *more)
        self._tasks += [_hidden_task(self._guarded(watcher)) for watcher in watchers]

    async def stop(self) -> None:
        """Stop watching."""
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def cause_of(self, error: BaseException) -> BaseException | None:
        """The underlying problem that caused this error in the test, if there is one."""
        if isinstance(error, asyncio.CancelledError):
            return self._interrupted()
        is_echo = isinstance(error, Exception) and not self.delivered
        return (self._alarm.problem or self._context.server.death()) if is_echo else None

    @contextlib.asynccontextmanager
    async def waiting(self, what: str, *, is_poll: bool = False) -> AsyncIterator[None]:
        """Give a wait its limits, and turn an interruption into its cause.

        A poll that follows a fruitless one goes on with that one's limits.
        """
        self._alarm.require_own_loop()
        task, progress, limits = asyncio.current_task(), self._state.progress, self._state.limits
        assert task is not None
        self._adopt(task)
        self._raise_problem()
        now = self._state.stopwatch.read()
        wait = _Wait(task, what, now, progress.jumps, progress.workflow_tasks, progress.steps)
        last, ended = self._last_poll or (wait, now)
        if is_poll and (last.task, last.what) == (task, what) and now - ended < limits.grace:
            wait = dataclasses.replace(last, steps_before=progress.steps)
        self._waits.append(wait)
        try:
            try:
                with self._state.conditions.left_alone(task is self._alarm.owner):
                    yield
            except Exception as error:
                # An error in the test is most often the echo of a problem that is already known.
                await self._blame_server_for(error)
                if self._alarm.problem is None:
                    raise
        except asyncio.CancelledError:
            if self._interrupted() is None:
                raise
        finally:
            self._waits.remove(wait)
            self._last_event = (progress.events, ended := self._state.stopwatch.read())
            is_fruitless = wait.steps_before == progress.steps or ended - now > limits.patience
            self._last_poll = (wait, ended) if is_poll and is_fruitless else None
        self._raise_problem()

    async def guard(self, name: str, request: Any, call: RpcCall) -> Any:
        """Make a client's call. One that waits on a workflow's answer is a wait like any other."""
        alarm, task = self._alarm, asyncio.current_task()
        is_ours = getattr(getattr(request, "query", None), "query_type", "") == STACK_QUERY
        if is_ours or current_attempt() or asyncio.get_running_loop() is not alarm.loop:
            return await call()
        self._adopt(task)
        if name not in _AWAITS_A_WORKFLOW:
            return await call()
        async with self.waiting(_AWAITS_A_WORKFLOW[name], is_poll=True):
            return await call()

    def _adopt(self, task: asyncio.Task[Any] | None) -> None:
        """Watch the current task, since a fixture's task has ended before its test runs."""
        owner = self._alarm.owner
        if task and (owner is None or owner.done()) and runs_a_test(task):
            self._alarm.owner = task

    def _interrupted(self) -> BaseException | None:
        """The problem, if the current task's cancellation came from here."""
        task = asyncio.current_task()
        if task is None or task not in self._cancelled:
            return None
        self._cancelled.discard(task)
        task.uncancel()
        self.delivered = True
        return self._alarm.problem

    def _raise_problem(self) -> None:
        if self._alarm.problem is not None:
            self.delivered = True
            raise self._alarm.problem from None

    async def _blame_server_for(self, error: Exception) -> None:
        server = self._context.server
        if self._alarm.problem is None and (
            failure := await server.failure() if is_unanswered(error) else server.death()
        ):
            self._alarm.fail(failure)

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            await self._blame_server_for(error)
            self._alarm.fail(error)

    async def _watch(self) -> None:
        alarm = self._alarm
        while alarm.problem is None:
            await alarm.pause(_TICK_SECONDS)
            if death := self._context.server.death():
                alarm.fail(death)
            elif alarm.problem is None:
                await self._guarded(self._check_limits)
        self._cancelled = {wait.task for wait in self._waits}
        if alarm.owner is not None and not self._cancelled and not self.delivered:
            self._cancelled.add(alarm.owner)
        for task in self._cancelled:
            task.cancel()
        stopwatch, since = self._state.stopwatch, self._state.stopwatch.read()
        while self.insists and alarm.owner is not None and not alarm.owner.done():
            await alarm.pause(_TICK_SECONDS)
            if stopwatch.since(since) > 2 * self._state.limits.clean_up:
                since = stopwatch.read()
                alarm.owner.cancel()

    async def _survey(self, surveyor: Surveyor) -> None:
        """Separate from `_watch`, so that limits still apply when the server does not answer."""
        stopwatch, alarm = self._state.stopwatch, self._alarm
        next_survey, surveyed = stopwatch.read() + _SURVEY_SECONDS, -1
        while alarm.problem is None:
            if not alarm.is_suspicious:
                await alarm.pause(_TICK_SECONDS)
            began, (events, since) = stopwatch.read(), self._last_event
            is_quiet = events == self._state.progress.events and began - since > _QUIET_SECONDS
            newly_quiet = is_quiet and surveyed != events
            if alarm.is_suspicious or newly_quiet or began > next_survey:
                alarm.is_suspicious = False
                surveyed = events if newly_quiet else -1
                await surveyor.survey(thorough=newly_quiet)
                # With a thousand runs a survey is slow, and must not crowd out the work.
                next_survey = began + max(_SURVEY_SECONDS, 20 * stopwatch.since(began))

    async def _check_limits(self) -> None:
        state, now = self._state, self._state.stopwatch.read()
        if state.progress.events != self._last_event[0]:
            self._last_event = (state.progress.events, now)
        if state.progress.steps != self._last_step[0]:
            self._last_step = (state.progress.steps, now)
            PULSE.beat()
        if stall := proven_stall(state, now):
            self._alarm.fail(stall)
            if self._alarm.problem:  # A watched test may let it pass, and still needs its limits.
                return
        for wait in self._waits:
            if limit := self._exceeded(wait, now):
                await self._give_up(wait.what, limit, wait.task)
                return
        owner, is_silent = self._alarm.owner, now - self._last_event[1] > state.limits.timeout
        is_minded = owner and not owner.done() and not self._waits and self.minds_test()
        if owner and is_minded and is_silent and not self._is_excused(now):
            limit = f"{state.limits.timeout:g} real seconds without progress"
            await self._give_up(None, limit, owner)

    def _exceeded(self, wait: _Wait, now: float) -> str | None:
        """The limit that a wait has used up, in words."""
        limits, progress = self._state.limits, self._state.progress
        if now - wait.began <= limits.timeout:
            return None
        if now - self._last_step[1] > limits.timeout and not self._is_excused(now):
            return f"{limits.timeout:g} real seconds without progress"
        if (jumps := progress.jumps - wait.jumps_before) > limits.jumps:
            return f"{jumps:,} time jumps (the limit is {limits.jumps:,})"
        if (tasks := progress.workflow_tasks - wait.tasks_before) > limits.workflow_tasks:
            return f"{tasks:,} workflow tasks (the limit is {limits.workflow_tasks:,})"
        if now - wait.began > limits.whole_wait:
            return f"{limits.whole_wait:g} real seconds in all"
        return None

    def _is_excused(self, now: float) -> bool:
        """Once in each silence, wait for what is set to happen. A loop of short sleeps is not."""
        limits, (steps, since) = self._state.limits, self._last_step
        if self._excused[0] != steps:
            left = self.next_due(since + limits.whole_wait - now)
            self._excused = (steps, now + left + limits.grace if left > 0 else 0)
        if is_excused := now < self._excused[1]:
            PULSE.beat()
        return is_excused

    async def _give_up(self, what: str | None, limit: str, task: asyncio.Task[Any]) -> None:
        if failure := await self._context.server.failure():
            self._alarm.fail(failure)
            return
        outlook = assess(self._surveyor.snapshot()) if self._surveyor else Outlook()
        if self._surveyor and outlook.unpolled:
            self._surveyor.report(outlook.unpolled[0])
            return
        busy = [why for why, _ in outlook.busy]
        self._alarm.fail(await overdue(self._context, what, limit, busy, task))


def _hidden_task(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A test may count, await or cancel `asyncio.all_tasks()`, so this one is not among them."""
    task = asyncio.Task(work)
    asyncio._unregister_task(task)
    # The loop may close without knowing of it.
    task._log_destroy_pending = False  # type: ignore[attr-defined]
    return task
