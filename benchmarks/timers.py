"""How the cost of moving time grows with the length of one run's history."""

from __future__ import annotations

import asyncio
import statistics
import time

from temporalio import workflow

from benchmarks.timing import Row
from tenantkit import Harness


@workflow.defn(sandboxed=False)
class Poller:
    """Sleeps a minute at a time."""

    @workflow.run
    async def run(self, timers: int) -> None:
        for _ in range(timers):
            await workflow.sleep(60)


def measure() -> list[Row]:
    """This process's CPU time for the long run, against the short one."""
    asyncio.run(_cpu_seconds(5))  # Imports and caches are not the short run's to pay for.
    rounds = [[asyncio.run(_cpu_seconds(timers)) for timers in (1500, 150)] for _ in range(3)]
    long, short = map(statistics.median, zip(*rounds, strict=True))
    return [("the CPU time of 1,500 timers in one run, against 150", long, short, "s")]


async def _cpu_seconds(timers: int) -> float:
    async with Harness(workflows=[Poller]) as kit:
        began = time.process_time()
        await kit.execute_workflow(Poller, timers)
        return time.process_time() - began
