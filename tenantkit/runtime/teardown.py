"""The end of a scenario: recording its trace, stopping what it started, and judging it."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from tenantkit.checks.locating import located
from tenantkit.checks.registry import causes_in, needs_checkpoint
from tenantkit.checks.topic import Check
from tenantkit.model.errors import Stuck
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict, violations_of
from tenantkit.report.text import format_failures, raise_unless_held
from tenantkit.runtime import exit_checks
from tenantkit.runtime.cases import Cases
from tenantkit.runtime.collect import collect_trace
from tenantkit.runtime.exit_replay import replay
from tenantkit.runtime.scenario import Scenario
from tenantkit.unpatched import asyncio

__tracebackhide__ = True


class Teardown:
    """Ends a scenario, and keeps its trace and verdicts even when that raises."""

    def __init__(
        self,
        scenario: Scenario,
        cases: Cases,
        checks: Sequence[str | Check] | None,
        checkpoint: Callable[[], Awaitable[None]],
    ) -> None:
        self.trace: Trace | None = None
        self.verdicts: Sequence[Verdict] = ()
        self._scenario = scenario
        self._cases = cases
        self._checks = checks
        self._checkpoint = checkpoint

    async def run(self, stack: contextlib.AsyncExitStack, error: BaseException | None) -> None:
        """Close the stack. Judge the scenario, unless the test or the watchdog has ended it."""
        try:
            await self._close(stack, error)
        except Stuck as stuck:
            await self._explain(stuck)
            raise
        if isinstance(error, Stuck):
            await self._explain(error)

    async def _explain(self, stuck: Stuck) -> None:
        """Add what may have led to the hang, such as a lost identity."""
        trace, policy = self.trace, self._scenario.policy
        if trace is None:
            return
        if (placed := tuple(located(stuck.verdicts, [trace]))) != stuck.verdicts:
            stuck.verdicts = placed
            stuck.args = (format_failures(placed, rerun=self._scenario.settings.rerun),)
        causes = causes_in(trace, policy, self._checks)
        if causes := causes or await self._failed_replays(stuck, trace):
            stuck.args = (f"{stuck}\n\nThis may explain it:\n\n{format_failures(causes)}",)
            stuck.verdicts += tuple(causes)

    async def _failed_replays(self, stuck: Stuck, trace: Trace) -> list[Verdict]:
        """The SDK reports no failure of a task's later attempts, which then just time out."""
        runs = tuple(
            run
            for run in trace.runs
            if run.status == "running" and any(e.kind == "WorkflowTaskTimedOut" for e in run.events)
        )
        if not runs or all(finding.code != "hang/deadline" for finding in stuck.findings):
            return []
        verdict = await replay(self._scenario, replace(trace, runs=runs))
        return located([violations_of(verdict)], [trace]) if verdict.status == "violated" else []

    async def _close(self, stack: contextlib.AsyncExitStack, error: BaseException | None) -> None:
        scenario = self._scenario
        async with stack:
            if error is not None:
                cause = scenario.watchdog.cause_of(error)
                await self._salvage()
                if cause is not None:
                    raise cause from None
                return
            if scenario.watchdog.delivered:
                await self._salvage()  # The test expected the problem, and has caught it.
                return
            try:
                self.trace = trace = await self._record()
            except BaseException:
                await self._salvage()
                raise
            # From here on there is no wait of the test's that it could interrupt.
            await scenario.watchdog.stop()
        self.verdicts = await exit_checks.judge(scenario, trace, self._checks)
        raise_unless_held(
            [*self.verdicts, exit_checks.unused_setup(scenario)], scenario.settings.rerun
        )

    async def _record(self) -> Trace:
        scenario = self._scenario
        if needs_checkpoint(self._checks or ()):
            await self._checkpoint()
        async with scenario.watchdog.waiting("recording the trace"):
            if scenario.state.runs.open() or scenario.state.attempts.live():
                await scenario.driver.settle(patient=False)
                await scenario.surveyor.survey(thorough=True)
            await self._cases.note_ended_turns()
            return await collect_trace(scenario, self._cases, ask=True)

    async def _salvage(self) -> None:
        """Keep as much as possible of a failed scenario's trace."""
        scenario = self._scenario
        await scenario.watchdog.stop()
        with contextlib.suppress(Exception):
            async with asyncio.timeout(
                0 if scenario.server.death() else scenario.state.limits.clean_up
            ):
                await scenario.poller.refresh(thorough=True)
        self.trace = await collect_trace(scenario, self._cases, ask=False)
