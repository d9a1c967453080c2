"""Workflows that pass their happy-path tests. A line that ends in a name is a bug's line."""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.exceptions import ActivityError, ChildWorkflowError

with workflow.unsafe.imports_passed_through():
    from pydantic import BaseModel

SOON = {"start_to_close_timeout": timedelta(minutes=1)}
DAY = timedelta(days=1)
REMINDS = False


class Order(BaseModel):
    item: str
    count: int = 1


@activity.defn
async def reserve(order: Order) -> str:
    raise AssertionError("a real activity ran")


@activity.defn
async def charge(order: Order) -> int:
    raise AssertionError("a real activity ran")


@activity.defn
async def pack(item: str) -> str:
    raise AssertionError("a real activity ran")


@activity.defn
async def refund(order: Order) -> None:
    raise AssertionError("a real activity ran")


@workflow.defn
class TypoOnFailure:
    @workflow.run
    async def run(self, order: Order) -> int:
        try:
            return await workflow.execute_activity(charge, order, **SOON)
        except ActivityError:
            await workflow.execute_activity("refnd", order, **SOON)  # typo
            raise


@workflow.defn
class SwallowsCancellation:
    @workflow.run
    async def run(self, order: Order) -> int:
        try:
            await workflow.execute_activity(reserve, order, **SOON)  # swallowed
        except ActivityError:
            workflow.logger.warning("not reserved")
        return await workflow.execute_activity(charge, order, **SOON)


class Approvable:
    def __init__(self) -> None:
        self.approved = False

    @workflow.signal
    def approve(self) -> None:
        self.approved = True


@workflow.defn
class ForgetsEarlyApproval(Approvable):
    @workflow.run
    async def run(self, order: Order) -> str:
        await workflow.execute_activity(reserve, order, **SOON)
        self.approved = False
        await workflow.wait_condition(lambda: self.approved)  # forgotten
        return "approved"


@workflow.defn
class ExpiresThoughApproved(Approvable):
    @workflow.run
    async def run(self, order: Order) -> str:
        await workflow.execute_activity(reserve, order, **SOON)
        self.approved = False
        try:
            await workflow.wait_condition(lambda: self.approved, timeout=DAY)  # expired
        except TimeoutError:
            return "expired"
        return "approved"


@workflow.defn(sandboxed=False)
class BadReminder(Approvable):
    @workflow.run
    async def run(self, order: Order) -> str:
        try:
            await workflow.wait_condition(lambda: self.approved, timeout=DAY)
        except TimeoutError:
            if REMINDS:
                await workflow.execute_activity("refund", args=[order, "late"], **SOON)  # unfit
        return "approved"


@workflow.defn
class Spins(Approvable):
    @workflow.run
    async def run(self, order: Order) -> str:
        await workflow.wait_condition(lambda: self.approved)
        self.approved = False
        packing = workflow.start_activity(pack, order.item, **SOON)
        while not packing.done():
            await workflow.wait_condition(lambda: self.approved or packing.done())  # spins
        return await packing


@workflow.defn
class LosesTotal:
    def __init__(self) -> None:
        self.total = 0

    @workflow.run
    async def run(self, items: list[str]) -> int:
        while items:
            self.total += await workflow.execute_activity(charge, Order(item=items.pop()), **SOON)
            if items and workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(items)  # lost state
        return self.total


@workflow.defn
class WalksASet:
    @workflow.run
    async def run(self, order: Order) -> None:
        first = {
            workflow.start_activity(reserve, order, **SOON): "pack",
            workflow.start_activity(charge, order, **SOON): "refund",
        }
        pending, successors = set(first), []
        while pending:
            await workflow.wait_condition(
                lambda: any(task.done() for task in first if task in pending)
            )
            for task in {task for task in first if task.done() and task in pending}:  # set
                pending.remove(task)
                value = order.item if first[task] == "pack" else order
                successors.append(workflow.start_activity(first[task], value, **SOON))
        await asyncio.gather(*successors)


@workflow.defn
class CutsOffHandler(Approvable):
    @workflow.run
    async def run(self, order: Order) -> int:
        await workflow.wait_condition(lambda: self.approved)
        return await workflow.execute_activity(charge, order, **SOON)

    @workflow.update  # cut off
    async def add(self, item: str) -> str:
        await workflow.sleep(0.01 if not self.approved else 60)
        return item


@workflow.defn
class Parcel:
    @workflow.run
    async def run(self, item: str) -> str:
        return await workflow.execute_activity(pack, item, **SOON)


@workflow.defn
class GivesUp:
    @workflow.run
    async def run(self, order: Order) -> str:
        for _ in range(2):
            with contextlib.suppress(Exception):
                return await workflow.execute_local_activity(reserve, order, **SOON)
        await workflow.execute_local_activity("escalate", order, **SOON)  # given up
        return "escalated"


@workflow.defn
class PacksASet:
    @workflow.run
    async def run(self, items: list[str]) -> None:
        for item in set(items):  # one by one
            await workflow.execute_activity(pack, item, **SOON)


@workflow.defn
class ContinuesAmiss:
    @workflow.run
    async def run(self, order: Order) -> None:
        await workflow.execute_activity(reserve, order, **SOON)
        if workflow.info().is_continue_as_new_suggested():
            workflow.continue_as_new(order.item)  # amiss


@workflow.defn
class Delegates:
    @workflow.run
    async def run(self, order: Order) -> None:
        await workflow.execute_child_workflow(ContinuesAmiss.run, order)


@workflow.defn
class StartsChildAnyway:
    @workflow.run
    async def run(self, order: Order) -> str:
        with contextlib.suppress(asyncio.CancelledError):
            await workflow.sleep(DAY)
        return await workflow.execute_child_workflow(Parcel.run, order.item)  # anyway


class Queue:
    def __init__(self) -> None:
        self.items: list[str] = []
        self.is_closed = False

    @workflow.signal
    def add(self, item: str) -> None:
        self.items.append(item)

    @workflow.signal
    def close(self) -> None:
        self.is_closed = True

    async def has_more(self) -> bool:
        await workflow.wait_condition(lambda: bool(self.items) or self.is_closed)
        return bool(self.items)


@workflow.defn
class DropsQueue(Queue):
    @workflow.run
    async def run(self) -> None:
        while await self.has_more():
            await workflow.execute_child_workflow(Parcel.run, self.items.pop(0))  # dropped


@workflow.defn
class SoundQueue(Queue):
    @workflow.run
    async def run(self, waiting: list[str], is_closed: bool, done: int) -> int:
        self.items[:0], self.is_closed = waiting, self.is_closed or is_closed
        while await self.has_more():
            try:
                await workflow.execute_child_workflow(Parcel.run, self.items.pop(0))
                done += 1
            except ChildWorkflowError:
                if workflow.cancellation_reason() is not None:
                    raise
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=[self.items, self.is_closed, done])
        return done


@workflow.defn
class SoundHandOver:
    @workflow.run
    async def run(self, order: Order) -> str:
        try:
            return await workflow.execute_local_activity(reserve, order, **SOON)
        except Exception:
            workflow.continue_as_new(order, workflow="Repair", task_queue="another-teams")


@workflow.defn
class SoundOrder:
    def __init__(self) -> None:
        self.approver = ""

    @workflow.run
    async def run(self, order: Order) -> str:
        await workflow.wait_condition(lambda: bool(self.approver), timeout=DAY)
        try:
            await asyncio.gather(
                workflow.execute_activity(reserve, order, **SOON),
                workflow.execute_activity(charge, order, **SOON),
            )
        except (ActivityError, asyncio.CancelledError):
            await workflow.execute_activity("refund", order, **SOON)
            await workflow.execute_activity("apologise", order.item, **SOON)
            raise
        return await workflow.execute_local_activity(pack, f"{workflow.uuid4()}", **SOON)

    @workflow.update
    def approve(self, name: str) -> None:
        self.approver = name

    @approve.validator
    def is_first(self, name: str) -> None:
        if self.approver:
            raise ValueError("it is approved already")
