"""The first problem of a scenario, from wherever it is found to the watchdog."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tenantkit.model.errors import Stuck, UsageError
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.report.text import format_finding
from tenantkit.unpatched import asyncio


class Alarm:
    """Any thread may call its methods."""

    def __init__(self, rerun: str, quotes: Callable[[], Callable[[Any], Any]]) -> None:
        self.problem: BaseException | None = None
        self.is_suspicious = False
        """Whether there is a reason to look for a problem."""
        self.loop = asyncio.get_running_loop()
        self.owner = asyncio.current_task()
        """The test's own task, which a problem interrupts wherever it waits."""
        self.lets_pass: Callable[[BaseException | Finding], bool] = lambda problem: False
        """Asked of each problem. One that passes ends nothing."""
        self._rerun, self._quotes = rerun, quotes
        self._pauses: set[asyncio.Future[None]] = set()

    def safe(self, finding: Finding) -> Finding:
        """The finding, without the credentials that an error in it may quote."""
        hide = self._quotes()
        return replace(finding, message=hide(finding.message), detail=hide(finding.detail))

    def stuck(self, finding: Finding) -> Stuck:
        """The error for a scenario that cannot go on."""
        finding = self.safe(finding)
        return Stuck(format_finding(finding, rerun=self._rerun), [Verdict("progress", (finding,))])

    def fail(self, problem: BaseException | Finding) -> None:
        """End the scenario, unless an earlier problem already has."""
        if self.problem is None and not self.lets_pass(problem):
            self.problem = self.stuck(problem) if isinstance(problem, Finding) else problem
            self.soon(self.wake)

    def suspect(self) -> None:
        """Ask the watchdog to look at the histories now."""
        self.is_suspicious = True
        self.soon(self.wake)

    async def pause(self, seconds: float) -> None:
        """Sleep, or less if there is news. A thread ends it too: the loop's clock may be frozen."""
        self._pauses.add(pause := self.loop.create_future())
        timer = self.loop.call_later(seconds, self._end, pause)
        try:
            await pause
        finally:
            timer.cancel()
            self._pauses.discard(pause)

    def wake(self) -> None:
        """End every pause. Call it on the loop."""
        for pause in self._pauses:
            self._end(pause)

    def _end(self, pause: asyncio.Future[None]) -> None:
        if not pause.done():
            pause.set_result(None)

    def soon(self, function: Callable[..., object], *args: Any) -> None:
        """Run a function on the scenario's event loop."""
        if not self.loop.is_closed():
            self.loop.call_soon_threadsafe(function, *args)

    def require_own_loop(self) -> None:
        """Refuse a caller on another event loop, where it would wait for workers that never run."""
        if asyncio.get_running_loop() is not self.loop:
            raise UsageError(
                "the harness was entered on another event loop than the one that uses it, so its "
                "workers cannot run. Enter it in the test, with `async with tenant_harness(...) as "
                "kit`, or give the fixture and the test the same loop_scope."
            )
