"""Controls that wait, move time, or end a wait."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from tenantkit.config.settings import Settings
from tenantkit.model.verdict import Finding
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.servers.kinds import SERVERS
from tenantkit.runtime.timing.driver import Unreached
from tenantkit.unpatched import asyncio

__tracebackhide__ = True


async def advance_until(
    run: CaseHandle, done: Callable[[], bool] = lambda: False, *, jumps: int | None = None
) -> Unreached | None:
    """Move time for a case until `done`, or by at most so many jumps. Gives why it could not."""
    scenario = run._scenario
    progress = scenario.state.progress
    first = progress.jumps

    def stops() -> bool:
        return done() or (jumps is not None and progress.jumps - first >= jumps)

    async with scenario.watchdog.waiting(f"the run of {run.workflow_id}"):
        return await scenario.driver.run_until(stops, run._run)


async def resume_stalled_cases(kit: Harness) -> None:
    """Move time once more for each case that did not end."""
    for started in kit._cases:
        if started.labels & {"stalled", "gave-up"}:
            await kit._cases.run_out(started)


async def refresh_histories(kit: Harness) -> None:
    """Fetch the histories that may have changed."""
    await kit._scenario.poller.refresh()


async def until_sent(kit: Harness, request: asyncio.Future[Any]) -> None:
    """Wait until the request is answered, or its answer needs time to move or a worker."""
    await kit._scenario.updates.until_sent(request)


def on_close(kit: Harness, clean_up: Callable[[], Awaitable[None]]) -> None:
    """Await this once the scenario's trace is made, while its server still runs."""
    kit._stack.push_async_callback(clean_up)


@contextlib.contextmanager
def ending_waits(kit: Harness, is_futile: Callable[[], bool]) -> Iterator[None]:
    """Within, a wait asks this before each jump in time, and ends if it says so."""
    driver = kit._scenario.driver
    before, driver.is_futile = driver.is_futile, is_futile
    try:
        yield
    finally:
        driver.is_futile = before


def is_ending_waits(kit: Harness) -> bool:
    """Whether `ending_waits` is in force."""
    return kit._scenario.driver.is_futile is not None


def end_scenario(kit: Harness, finding: Finding) -> None:
    """Have the wait that is under way raise with this finding."""
    kit._scenario.state.alarm.fail(finding)


def server_skips_time(settings: Settings) -> bool:
    """Whether the kind of server that the settings name can skip time."""
    return SERVERS[settings.server].skips_time
