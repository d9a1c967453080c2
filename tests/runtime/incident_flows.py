"""A workflow with one of everything that an incident's history can hold."""

from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

ONCE = {
    "start_to_close_timeout": timedelta(seconds=30),
    "retry_policy": RetryPolicy(maximum_attempts=1),
}


@activity.defn
async def look_up(what: str) -> str:
    return f"today's {what}"


@workflow.defn
class Appraisal:
    @workflow.run
    async def run(self) -> str:
        return "today's appraisal"


@workflow.defn
class Claim:
    def __init__(self) -> None:
        self.diary: list[str] = []
        self.closed = False

    @workflow.run
    async def run(self, claimant: str) -> list[str]:
        self.diary.append(claimant)
        for what in ("policy", "weather", "police report"):
            try:
                self.diary.append(await workflow.execute_activity(look_up, what, **ONCE))
            except ActivityError as error:
                self.diary.append(f"{type(error.cause).__name__} for {what}")
        self.diary.append(await workflow.execute_local_activity(look_up, "rate", **ONCE))
        self.diary.append(await workflow.execute_child_workflow(Appraisal.run))
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.closed, timeout=timedelta(days=2))
        self.diary.append("reminded")
        await workflow.wait_condition(lambda: self.closed)
        return [*self.diary, await workflow.execute_activity(look_up, "payout", **ONCE)]

    def note(self, text: str) -> None:
        day = (workflow.now() - workflow.info().start_time + timedelta(hours=1)).days
        self.diary.append(f"day {day}: {text}")

    @workflow.signal
    def close(self, why: str) -> None:
        self.note(why)
        self.closed = True

    @workflow.update
    def amend(self, text: str) -> None:
        self.note(text)


@workflow.defn(name="Claim")
class RewrittenClaim:
    @workflow.run
    async def run(self, claimant: str) -> list[str]:
        await workflow.wait_condition(lambda: False)
        return []
