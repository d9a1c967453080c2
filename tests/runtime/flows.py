"""Small workflows and activities, shaped by their arguments, for the harness to run."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

HOUR = 3600.0


@activity.defn
async def greet(name: str) -> str:
    return f"hello {name}"


@activity.defn
def greet_in_thread(name: str) -> str:
    assert threading.current_thread() is not threading.main_thread()
    return f"hello {name}"


class Greeter:
    @activity.defn(name="greet-politely")
    async def politely(self, name: str) -> str:
        return f"good day {name}"


@activity.defn
async def endless(name: str) -> str:
    await asyncio.Event().wait()  # endless waits here
    return name


@activity.defn
async def broken(name: str) -> str:
    raise ConnectionError("the line is down")  # broken raises here


@dataclass
class Step:
    """One activity call. Times are in seconds."""

    name: str = "greet"
    argument: Any = "ada"
    local: bool = False
    queue: str | None = None
    timeout: float = 60
    heartbeat: float | None = None
    attempts: int = 0
    first_retry: float = 1
    overall: float | None = None


def begin(step: Step, **options):
    options |= {
        "start_to_close_timeout": timedelta(seconds=step.timeout),
        "schedule_to_close_timeout": timedelta(seconds=step.overall) if step.overall else None,
        "retry_policy": RetryPolicy(
            initial_interval=timedelta(seconds=step.first_retry), maximum_attempts=step.attempts
        ),
    }
    if step.local:
        return workflow.start_local_activity(step.name, step.argument, **options)  # local
    heartbeat = timedelta(seconds=step.heartbeat) if step.heartbeat else None
    return workflow.start_activity(  # remote
        step.name, step.argument, task_queue=step.queue, heartbeat_timeout=heartbeat, **options
    )


@workflow.defn
class RunStep:
    @workflow.run
    async def run(self, step: Step) -> str:
        return await begin(step)


@workflow.defn
class RunSteps:
    @workflow.run
    async def run(self, steps: list[Step]) -> list[str]:
        return [await begin(step) for step in steps]


@workflow.defn
class Child:
    @workflow.run
    async def run(self, name: str) -> str:
        return "child says " + await begin(Step(argument=name))


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, step: Step) -> str:
        return await workflow.execute_child_workflow(  # starts the child
            step.name,
            step.argument,
            id=f"{workflow.info().workflow_id}/child",
            task_queue=step.queue,
        )


@workflow.defn
class Sleeper:
    def __init__(self) -> None:
        self._naps = 0

    @workflow.run
    async def run(self, seconds: float, naps: int) -> int:
        for _ in range(naps):
            await asyncio.sleep(seconds)
            self._naps += 1
        return self._naps

    @workflow.query
    def naps(self) -> int:
        return self._naps


@workflow.defn
class Approval:
    def __init__(self) -> None:
        self._approved = False

    @workflow.run
    async def run(self, deadline: float | None) -> str:
        try:
            await workflow.wait_condition(self._is_approved, timeout=deadline)  # waits for approval
        except TimeoutError:
            return "expired"
        return "approved"

    def _is_approved(self) -> bool:
        return self._approved

    @workflow.signal
    def approve(self) -> None:
        self._approved = True

    @workflow.update
    async def await_approval(self) -> None:
        await workflow.wait_condition(self._is_approved)  # the update waits here

    @workflow.update
    def double(self, number: int) -> int:
        return 2 * number


@workflow.defn
class Approver:
    @workflow.run
    async def run(self, workflow_id: str) -> None:
        await workflow.get_external_workflow_handle(workflow_id).signal("approve")


@workflow.defn
class Countdown:
    """Sleeps an hour in each run, and ends with a child."""

    @workflow.run
    async def run(self, runs_left: int) -> str:
        await asyncio.sleep(HOUR)
        if runs_left > 1:
            workflow.continue_as_new(runs_left - 1)
        return await workflow.execute_child_workflow(Child.run, "ada")


@workflow.defn
class ThirdTimeLucky:
    @workflow.run
    async def run(self) -> int:
        if workflow.info().attempt < 3:
            raise ApplicationError("not yet")
        return workflow.info().attempt


@workflow.defn
class GivesUpOnStep:
    """Cancels its activity when told to, and then sleeps for a day."""

    def __init__(self) -> None:
        self._told = False

    @workflow.run
    async def run(self, step: Step, cancellation: int) -> str:
        work = begin(step, cancellation_type=workflow.ActivityCancellationType(cancellation))
        await workflow.wait_condition(lambda: self._told)
        work.cancel()
        try:
            await work
        except ActivityError:
            await asyncio.sleep(24 * HOUR)
            return "gave up"
        return "finished"

    @workflow.signal
    def give_up(self) -> None:
        self._told = True


@workflow.defn
class Buggy:
    @workflow.run
    async def run(self) -> int:
        return {"a": 1}["b"]  # the bug is here


@workflow.defn
class BuggyLater:
    """Its last task directly follows another, if the local activity outlasts the timer."""

    @workflow.run
    async def run(self) -> int:
        timer = asyncio.create_task(asyncio.sleep(HOUR))
        await asyncio.sleep(HOUR - 1)
        await begin(Step(local=True))
        await timer
        return {"a": 1}["b"]  # the later bug is here


ACTIVITIES = [greet, greet_in_thread, Greeter().politely, endless, broken]
WORKFLOWS = [
    RunStep,
    RunSteps,
    Child,
    Parent,
    Sleeper,
    Approval,
    Approver,
    Countdown,
    ThirdTimeLucky,
    GivesUpOnStep,
    Buggy,
    BuggyLater,
]


@workflow.defn
class OtherInReplay:
    @workflow.run
    async def run(self, raises: bool) -> None:
        if not workflow.unsafe.is_replaying():
            await workflow.sleep(1)
        elif raises:
            raise KeyError("only in a replay")
        await workflow.execute_activity(greet, "x", start_to_close_timeout=timedelta(minutes=1))
