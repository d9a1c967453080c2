"""The workflow."""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

POLL = timedelta(minutes=10)
DEADLINE = timedelta(minutes=20)
EXPIRY = timedelta(minutes=40)
CLEARING = timedelta(hours=2)


def step(name, *args):
    return workflow.execute_activity(
        name,
        args=args,
        start_to_close_timeout=timedelta(seconds=30),
        schedule_to_close_timeout=timedelta(minutes=5),
        retry_policy=RetryPolicy(maximum_attempts=4),
    )


@workflow.defn(sandboxed=False)
class Payroll:
    @workflow.init
    def __init__(self, batch: dict) -> None:
        self.batch = batch
        self.approved = None
        self.is_open = self.is_noted = False

    @workflow.run
    async def run(self, batch: dict) -> str:
        try:
            return await self.process()
        finally:
            self.is_open = False
            await workflow.wait_condition(workflow.all_handlers_finished)

    async def process(self):
        try:
            while not await step("take_permit", self.batch):
                await workflow.sleep(POLL)
            people = await self.calculate()
        finally:
            await step("free_permit", self.batch)
        if people is None:
            return "no credit"
        if not await self.review():
            await step("close", self.batch)
            return "closed"
        for person in people:
            if await step("is_frozen", self.batch):
                return "frozen"
            await step("pay", self.batch, person)
        await workflow.sleep(CLEARING)
        return "paid"

    async def calculate(self):
        try:
            if await step("charge", self.batch):
                return await step("calculate", self.batch)
        except (ActivityError, asyncio.CancelledError):
            await step("refund", self.batch)
            raise

    async def review(self):
        await step("ask", self.batch)
        self.is_open, opened = True, workflow.now()
        if not await self.is_decided_by(opened + DEADLINE):
            await step("chase", self.batch)
            await self.is_decided_by(opened + EXPIRY)
        self.is_open = False
        await workflow.wait_condition(workflow.all_handlers_finished)
        if self.approved and not self.is_noted:
            raise ApplicationError("the approval is not on record")
        return self.approved

    async def is_decided_by(self, moment):
        with contextlib.suppress(TimeoutError):
            left = max(moment - workflow.now(), timedelta(milliseconds=1))
            await workflow.wait_condition(lambda: self.approved is not None, timeout=left)
        return self.approved is not None

    @workflow.update
    async def decide(self, firm: str, approve: bool) -> None:
        if firm != self.batch["firm"] or not self.is_open or self.approved is not None:
            raise ApplicationError("this decision cannot be taken")
        self.approved = approve
        await step("note_decision", self.batch)
        self.is_noted = True
