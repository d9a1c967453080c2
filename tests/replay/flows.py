"""Workflows to record and replay. `knobs.CHANGE` stands for an edit made after the recording."""

import asyncio
import contextlib
import re
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import Priority, RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError

with workflow.unsafe.imports_passed_through():
    import tests.replay.knobs as knobs

MINUTE = timedelta(minutes=1)
STAGE = SearchAttributeKey.for_keyword("Stage")
SECRET = "s3cret-tax-id"
ORDERS = []

knobs.IMPORTS.append(__name__)
if knobs.CHANGE == "unloadable":
    raise ImportError("a library that loads only once")


def pick(change, new, old):
    return new if change == knobs.CHANGE else old


@activity.defn
async def score(data: dict) -> dict:
    return data


@activity.defn
async def notify(data: dict) -> dict:
    return data


@activity.defn
async def flaky(data: dict) -> dict:
    if activity.info().attempt < 2:
        raise ApplicationError("once more")
    return data


@workflow.defn
class Child:
    def __init__(self):
        self.told = False

    @workflow.run
    async def run(self, data: dict) -> str:
        await workflow.wait_condition(lambda: self.told)
        return "child"

    @workflow.signal
    def tell(self, data: dict):
        self.told = True


@workflow.defn
class Order:
    """One of each step that can drift."""

    @workflow.run
    async def run(self, data: dict) -> dict:
        if data.get("last"):
            return pick("result", {"done": 1}, {"done": True})
        if knobs.CHANGE == "raise":
            raise KeyError(data["tax_id"])
        if knobs.CHANGE == "global":
            ORDERS.append(data)
            if len(ORDERS) > 1:
                return {}
        if knobs.CHANGE == "exit":
            sys.exit(3)
        if knobs.CHANGE == "die":
            knobs.die()
        knobs.starve()
        while knobs.CHANGE == "loop":
            pass
        if knobs.CHANGE == "block":
            knobs.block()
        if knobs.CHANGE == "creep":
            knobs.creep()
        if knobs.CHANGE == "heavy":
            knobs.compute_while_starved(0.6)
        if knobs.CHANGE == "added" or (knobs.CHANGE == "patched" and workflow.patched("early")):
            await workflow.sleep(1)  # added
        await workflow.execute_activity(  # score
            pick("renamed", notify, score),
            pick(
                "input",
                {**data, "tax_id": "other"},
                pick("keys", dict(reversed(data.items())), data),
            ),
            task_queue=pick("queue", "us", pick("spelled-out", "eu", None)),
            start_to_close_timeout=pick("timeouts", 2 * MINUTE, MINUTE),
            retry_policy=pick(
                "retry", RetryPolicy(maximum_attempts=2), pick("spelled-out", RetryPolicy(), None)
            ),
            priority=Priority(priority_key=pick("priority", 1, 2)),
        )
        if knobs.CHANGE != "removed":
            await workflow.sleep(pick("timer", 5, 0.01))  # timer
        await workflow.execute_local_activity(
            pick("local", score, notify), data, start_to_close_timeout=MINUTE
        )
        child = await workflow.start_child_workflow(
            Child.run,
            pick("child-input", {}, data),
            id=f"child-{workflow.uuid4()}",
            task_queue=pick("child-queue", "us", None),
            memo={"tenant": pick("child-memo", "globex", "acme")},
            run_timeout=pick("child-timeouts", MINUTE, None),
            retry_policy=pick("child-retry", RetryPolicy(), None),
            parent_close_policy=pick(
                "child-options",
                workflow.ParentClosePolicy.ABANDON,
                workflow.ParentClosePolicy.TERMINATE,
            ),
        )
        peer = workflow.get_external_workflow_handle(pick("signal-target", "other", child.id))
        await peer.signal("tell", pick("signal-input", {}, data))
        await child
        workflow.upsert_memo({"stage": pick("memo", "late", "scored")})
        workflow.upsert_search_attributes([STAGE.value_set(pick("attributes", "late", "scored"))])
        return workflow.continue_as_new(  # continue
            {"last": pick("next-input", 2, 1)}, task_queue=pick("next-queue", "us", None)
        )


@workflow.defn
class Busy:
    """Everything that makes commands and events hard to pair, or that the server rewrites."""

    def __init__(self):
        self.total = 0

    @workflow.run
    async def run(self, data: dict) -> dict:
        info = workflow.info()
        fresh = {"id": str(workflow.uuid4()), "at": str(workflow.now()), "n": f"{data['rate']}"}
        if knobs.CHANGE == "unpatched" or workflow.patched("first"):
            await workflow.execute_local_activity(score, fresh, start_to_close_timeout=MINUTE)
        workflow.deprecate_patch("old")
        withdrawn = workflow.start_activity(notify, {}, start_to_close_timeout=MINUTE)
        unwanted = asyncio.create_task(workflow.sleep(500))
        await asyncio.sleep(0)
        withdrawn.cancel()
        unwanted.cancel()
        await asyncio.gather(  # gather
            workflow.execute_activity(
                score, fresh, schedule_to_close_timeout=MINUTE, task_queue=pick("queue", "us", None)
            ),
            workflow.execute_activity(
                notify,
                {"run": info.run_id, "namespace": info.namespace, "id": info.workflow_id},
                task_queue=f"{info.task_queue}-models",
                start_to_close_timeout=9000 * MINUTE,
                heartbeat_timeout=9999 * MINUTE,
                retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=70)),
            ),
            workflow.execute_local_activity(
                flaky,
                data,
                start_to_close_timeout=MINUTE,
                local_retry_threshold=timedelta(milliseconds=1),
                retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=10)),
            ),
            workflow.sleep(0),
        )
        unpolled = workflow.start_activity(
            score, {}, task_queue="nobody", start_to_close_timeout=MINUTE
        )
        child = await workflow.start_child_workflow(
            Child.run,
            {},
            id=f"{info.workflow_id}/a",
            execution_timeout=MINUTE,
            task_timeout=5 * MINUTE,
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        other = await workflow.start_child_workflow(Child.run, {}, id=f"{info.workflow_id}/b")
        await other.signal(Child.tell, fresh)
        await other
        await workflow.wait_condition(lambda: self.total > 0, timeout=600)
        unpolled.cancel()
        child.cancel()
        for cancelled in (unpolled, child):
            with contextlib.suppress(ActivityError, ChildWorkflowError, asyncio.CancelledError):
                await cancelled
        return {"total": self.total, **fresh}

    @workflow.update
    async def add(self, amount: int) -> int:
        await workflow.execute_activity(score, {"amount": amount}, start_to_close_timeout=MINUTE)
        self.total += amount
        return pick("update-result", -1, self.total)


@workflow.defn
class Waiting:
    """Stays open."""

    @workflow.run
    async def run(self, data: dict) -> None:
        await workflow.execute_activity(score, data, start_to_close_timeout=MINUTE)
        if knobs.CHANGE == "added" or (knobs.CHANGE == "patched" and workflow.patched("late")):
            await workflow.execute_activity(notify, data, start_to_close_timeout=MINUTE)
        if knobs.CHANGE == "raise":
            raise KeyError("late")
        self.waiting = True
        await workflow.wait_condition(lambda: False)

    @workflow.query
    def is_waiting(self) -> bool:
        return hasattr(self, "waiting")


@workflow.defn
class Retried:
    @workflow.run
    async def run(self, data: dict) -> None:
        if workflow.info().attempt == 1:
            raise ApplicationError("again", type=pick("failure", "Other", "Busy"))


@workflow.defn
class RoutedById:
    """Takes its route from its id, in ways that leave no trace of a stand-in."""

    @workflow.run
    async def run(self, data: dict) -> None:
        workflow_id = workflow.info().workflow_id
        if knobs.CHANGE == "regex":
            in_eu = re.match("eu", workflow_id)
        elif knobs.CHANGE == "by-namespace":
            in_eu = workflow.info().namespace == "default"
        else:
            in_eu = workflow_id.startswith("eu")
        await workflow.execute_activity(
            score, data, task_queue="eu" if in_eu else "us", start_to_close_timeout=MINUTE
        )


WORKFLOWS = [Busy, Child, Order, Retried, RoutedById, Waiting]
ACTIVITIES = [flaky, notify, score]
