"""The workflows whose histories the replay benchmark uses."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow


@dataclass
class Case:
    """What each step gets and returns."""

    tenant: str
    number: int
    steps: int


@activity.defn
async def check(case: Case) -> Case:
    """Stands for any step."""
    return case


@workflow.defn
class Checks:
    """Six steps and a timer make 46 events."""

    @workflow.run
    async def run(self, case: Case) -> Case:
        await workflow.sleep(timedelta(milliseconds=1))
        for _ in range(case.steps):
            case = await workflow.execute_activity(
                check, case, start_to_close_timeout=timedelta(minutes=1)
            )
        return case
