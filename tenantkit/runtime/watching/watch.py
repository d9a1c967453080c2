"""One test's use of one server: observed as it runs, and judged once it has ended."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import warnings
from collections.abc import Callable, Coroutine
from typing import Any

from tenantkit.adapter import Adapter
from tenantkit.checks.locating import located
from tenantkit.config.settings import Settings
from tenantkit.model.errors import CheckFailed
from tenantkit.model.policy import Policy
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.report.grouping import cause_of
from tenantkit.runtime import exit_checks
from tenantkit.runtime.cases import Cases
from tenantkit.runtime.collect import collect_trace
from tenantkit.runtime.record import ScenarioOwner
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.background import runs_a_test
from tenantkit.runtime.state.familiar import FamiliarRuns
from tenantkit.runtime.watching.server import WatchedServer
from tenantkit.runtime.watching.waits import WatchedWaits
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_NO_CANARY = "no canary was planted, so only ids were followed, and no data"


class Watch(ScenarioOwner):
    """A scenario that the test runs by itself, with no control and no clock."""

    def __init__(
        self,
        server: WatchedServer,
        adapter: Adapter,
        policy: Policy,
        settings: Settings,
        interrupts: Callable[[Finding], bool],
    ) -> None:
        self.server, self.adapter, self.settings = server, adapter, settings
        scenario = Scenario(adapter, settings, server=server, policy=policy)
        self._scenario = self._opened = scenario
        self.watchdog = scenario.watchdog
        self.state = state = scenario.state
        self.waits = WatchedWaits(scenario, is_private=server.is_private)
        self.verdicts: list[Verdict] = []
        self.gaps: list[str] = []
        """Why some of the test went unobserved."""
        self.is_recorded = False
        self._interrupts = interrupts
        self._found: dict[object, Finding] = {}
        self._stack = contextlib.ExitStack()
        self._stack.enter_context(scenario.observing())
        self._stack.enter_context(scenario.observing_logs())
        if state.alarm.owner and not runs_a_test(state.alarm.owner):
            state.alarm.owner = None
        state.alarm.lets_pass = self._lets_pass
        state.conditions.is_followed = True
        scenario.canaries = {}
        scenario.pool.workers = server.workers
        scenario.start_timing()
        scenario.surveyor.reports_unpolled = False
        scenario.watchdog.minds_test = lambda: bool(state.runs.open())
        scenario.watchdog.next_due = self.waits.next_due
        scenario.watchdog.insists = True
        # The watchdog's tasks must not inherit the context of an activity that came first.
        contextvars.Context().run(self._start)

    @property
    def saw_work(self) -> bool:
        """Whether a workflow or a standalone activity ran, or a schedule was set."""
        state = self.state
        return bool(state.runs.by_id or state.attempts.all or state.recorder.schedules)

    def is_usable(self) -> bool:
        """Whether the loop that it lives on still runs."""
        return self.state.alarm.loop.is_running() and not self.is_recorded

    def is_on_this_loop(self) -> bool:
        """Whether the caller is on the loop whose waits it can interrupt."""
        return asyncio.get_running_loop() is self.state.alarm.loop

    async def fetch_the_rest(self) -> None:
        """Fetch what is left of the histories, while the server is still there."""
        if self.is_recorded:
            return
        self.is_recorded, scenario = True, self._scenario
        if self.is_on_this_loop():
            await scenario.watchdog.stop()
        try:
            async with asyncio.timeout(self.state.limits.timeout):
                await scenario.poller.refresh(thorough=True)
        except Exception as error:
            self._lets_pass(error)

    def finish(self, familiar: FamiliarRuns, *, judge: bool) -> None:
        """Call it from outside any event loop, once the test has ended."""
        self.state.conditions.stop()
        try:
            self._run(self._finish(familiar, judge))
        finally:
            self._stack.close()

    async def _finish(self, familiar: FamiliarRuns, judge: bool) -> None:
        await self.fetch_the_rest()
        scenario = self._scenario
        trace = await collect_trace(scenario, Cases(scenario), ask=False)
        stuck = [Verdict("progress", tuple(self._found.values()))] if self._found else []
        self.verdicts = located(stuck, [trace])
        broken = {place.run_id for finding in self._found.values() for place in finding.places}
        for run in self.state.runs.by_id.values():
            # Another process's code cannot be replayed, and code that has failed need not be.
            if run.replay_on is None or run.run_id in broken:
                run.replay_on = ""
        if judge:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The test has had them once already.
                verdicts = await exit_checks.judge(scenario, trace, None, familiar)
            self.verdicts += [
                dataclasses.replace(v, notes=(*v.notes, _NO_CANARY))
                if v.check == "isolation"
                else v
                for v in verdicts
            ]
        self._make_record(trace, self.verdicts, is_judged=judge)

    def _start(self) -> None:
        self._scenario.watchdog.start()
        self._scenario.watchdog.start_surveys(self._scenario.surveyor, self.waits.watch)

    def _lets_pass(self, problem: BaseException | Finding) -> bool:
        """The watcher's own troubles, such as a run that the test deleted, fail no test."""
        if isinstance(problem, CheckFailed):
            return all(map(self._lets_pass, problem.findings))
        if not isinstance(problem, Finding):
            self.gaps.append(self.state.quotes()(f"{type(problem).__name__}: {problem}"))
            return True
        key = (problem.code, *((place.run_id, place.event_id) for place in problem.places))
        is_old = key in self.server.reported and problem.event_id is not None
        if is_old and cause_of(problem) not in self._found:
            return True
        self.server.reported.add(key)
        self._found.setdefault(cause_of(problem), self.state.alarm.safe(problem))
        return not self._interrupts(problem)

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        """On the test's loop if that is still open, since a codec may be bound to it."""
        loop = self.state.alarm.loop
        if loop.is_running():
            asyncio.run_coroutine_threadsafe(work, loop).result()
        elif not loop.is_closed():
            loop.run_until_complete(work)
        else:
            # With a factory, a runner leaves the thread's current loop as it is.
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(work)
