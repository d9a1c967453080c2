"""Ending a scenario that cannot go on, wherever the test happens to be waiting."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta
from typing import Any

from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.state.diagnostics import stacks_of_activity_threads, users_frames
from tenantkit.runtime.state.recorder import LiveRun
from tenantkit.runtime.state.source_lines import STACK_QUERY, stack_of
from tenantkit.runtime.timing.survey import Picture, Surveyor
from tenantkit.runtime.workers.context import ScenarioContext

__tracebackhide__ = True

_TICK_SECONDS = 0.1
_IDLE_SECONDS = 0.25
_UNANSWERED_SECONDS = 2.0
_SURVEY_SECONDS = 2.0


class Watchdog:
    """Cancels the waiting tasks when a problem turns up, and they raise that problem instead."""

    def __init__(self, context: ScenarioContext, surveyor: Surveyor, timeout: float) -> None:
        self._context = context
        self._journal = context.journal
        self._surveyor = surveyor
        self._timeout = timeout
        self._owner: asyncio.Task[Any] | None = None
        self._waits: dict[object, tuple[asyncio.Task[Any], str, float]] = {}
        self._cancelled: set[asyncio.Task[Any]] = set()
        self._task: asyncio.Task[None] | None = None
        self.delivered = False
        """Whether the test has been told of the problem."""

    def start(self) -> None:
        """Watch over the current task."""
        self._owner = asyncio.current_task()
        self._task = asyncio.create_task(self._watch())

    async def stop(self) -> None:
        """Stop watching."""
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def interrupted(self) -> BaseException | None:
        """The problem, if the current task's cancellation came from here."""
        task = asyncio.current_task()
        if task is None or task not in self._cancelled:
            return None
        self._cancelled.discard(task)
        task.uncancel()
        self.delivered = True
        return self._journal.problem

    def cause_of(self, error: BaseException) -> BaseException | None:
        """The problem that this error in the test only echoes, if there is one."""
        if isinstance(error, asyncio.CancelledError):
            return self.interrupted()
        is_echo = isinstance(error, Exception) and not self.delivered
        return (self._journal.problem or self._context.server.death()) if is_echo else None

    @contextlib.asynccontextmanager
    async def waiting(self, what: str) -> AsyncIterator[None]:
        """Give a wait its deadline, and turn an interruption into its cause."""
        task, token = asyncio.current_task(), object()
        assert task is not None
        self._raise_problem()
        self._waits[token] = (task, what, time.monotonic() + self._timeout)
        try:
            yield
        except asyncio.CancelledError:
            if self.interrupted() is None:
                raise
        except Exception:
            # An error in the test is most often the echo of a problem that is already known.
            if death := self._context.server.death():
                self._journal.fail(death)
            if self._journal.problem is None:
                raise
        finally:
            del self._waits[token]
        self._raise_problem()

    def _raise_problem(self) -> None:
        if self._journal.problem is not None:
            self.delivered = True
            raise self._journal.problem from None

    async def waits_for_ever(self, run: LiveRun, what: str) -> Finding:
        """The finding for a run that only a message could wake, with the line where it waits."""
        waiting = [member for member in run.family() if not member.closed] or [run.latest]
        location, frames = users_frames("\n".join([await self._stack(r) for r in waiting[:4]]))
        held = [rule.name for rule in self._context.stubs.rules if rule.held]
        likely = "a signal or update that the test never sends, or a condition that nothing sets"
        if held:
            likely = f"the stub of {held[0]} is holding a call: release it first"
        elif down := self._context.pool.down_queues():
            likely = f"the workers of {', '.join(down)} are stopped: call kit.start_workers()"
        return Finding(
            "hang/waits-forever",
            f"{what} will never come: {run.workflow_type} has no timer or step left to wake it",
            places=tuple(
                Place("waits", r.workflow_id, r.run_id, len(r.events), r.workflow_type)
                for r in waiting[:4]
            ),
            location=location,
            likely=likely,
            detail=frames,
        )

    async def _stack(self, run: LiveRun) -> str:
        try:
            async with asyncio.timeout(0.2 if self._context.pool.down_queues() else 3):
                return str(await self._context.handle(run).query(STACK_QUERY))
        except Exception:
            return ""

    async def _watch(self) -> None:
        journal, next_survey = self._journal, time.monotonic() + _SURVEY_SECONDS
        surveyed = -1
        while journal.problem is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await journal.alarm.wait()
            journal.alarm.clear()
            began = time.monotonic()
            idle = began - journal.last_progress
            try:
                if death := self._context.server.death():
                    raise death
                newly_idle = idle > _IDLE_SECONDS and surveyed != journal.progress
                if journal.problem is None and (
                    journal.suspicious or newly_idle or began > next_survey
                ):
                    journal.suspicious, surveyed = False, journal.progress if newly_idle else -1
                    async with asyncio.timeout(self._timeout):
                        await self._check_updates(await self._surveyor.look(stalled=newly_idle))
                    # With a thousand runs a survey is slow, and must not crowd out the work.
                    next_survey = began + max(_SURVEY_SECONDS, 10 * (time.monotonic() - began))
                await self._check_deadlines()
            except Exception as error:
                journal.fail(self._context.server.death() or error)
        self._cancelled = {task for task, _, _ in self._waits.values()}
        if self._owner is not None and not self._cancelled and not self.delivered:
            self._cancelled.add(self._owner)
        for task in self._cancelled:
            task.cancel()

    async def _check_updates(self, picture: Picture) -> None:
        """An update does not move time, so one that waits on a timer would wait for good."""
        journal = self._journal
        soon = journal.now() + timedelta(seconds=_UNANSWERED_SECONDS)
        if not self._context.server.skips_time:
            soon += timedelta(seconds=self._timeout)
        is_idle = time.monotonic() - journal.last_progress > _UNANSWERED_SECONDS * 0.75
        if not is_idle or picture.busy or any(moment < soon for moment, _ in picture.due):
            return
        only_the_test_waits = {task for task, _, _ in self._waits.values()} == {self._owner}
        if self._context.pool.down_queues() and not only_the_test_waits:
            return  # The test is free to end the outage.
        for _, request, attempt in list(journal.requests.values()):
            run = journal.newest.get((request.namespace, request.workflow_id))
            if request.kind == "update" and attempt is None and run is not None:
                finding = await self.waits_for_ever(run, f"the answer to update {request.name}")
                journal.fail(finding)

    async def _check_deadlines(self) -> None:
        now = time.monotonic()
        overdue = [what for _, what, deadline in self._waits.values() if deadline < now]
        if not self._waits and now - self._journal.last_progress > self._timeout:
            overdue = ["the test"]
        if overdue:
            busy: Sequence[str] = ()
            with contextlib.suppress(Exception):
                async with asyncio.timeout(2):
                    busy = (await self._surveyor.look()).busy
            self._journal.fail(await self._timed_out(overdue[0], busy))

    async def _timed_out(self, what: str, busy: Sequence[str]) -> Finding:
        working = [attempt for attempt in self._journal.live_attempts if attempt.working]
        stack = "".join(stack_of(attempt.task) for attempt in working[:3] if attempt.task)
        if any(attempt.threaded for attempt in working):
            stack += stacks_of_activity_threads()
        if not stack and what != "the test":
            stack = "\n".join(
                [await self._stack(r) for r in list(self._journal.open_runs.values())[:3]]
            )
        location, frames = users_frames(stack or (stack_of(self._owner) if self._owner else ""))
        return Finding(
            "hang/deadline",
            f"{what} did not finish within {self._timeout:g} real seconds",
            location=location,
            likely="a step or a loop of timers that never ends; if it is slow, raise `timeout`",
            detail="".join(f"{line}\n" for line in busy[:10]) + frames,
        )
