"""The workflows."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from . import steps
from .wire import Invoice, Verdict, tenant

DEADLINE = 24 * 3600
LEASE = 600
OPTIONS = {
    "start_to_close_timeout": timedelta(seconds=20),
    "retry_policy": RetryPolicy(maximum_attempts=4),
}


def call(step, *args, **options):
    return workflow.execute_activity(step, args=args, **OPTIONS, **options)


class OverBudget(Exception):
    pass


@workflow.defn
class Billing:
    def __init__(self):
        self.admitted = False
        self.verdicts = []
        self.invoice = None

    @workflow.run
    async def run(self, invoice: Invoice, cap: int) -> str:
        self.invoice, self.owner = invoice, tenant.get()
        if invoice.total is None:
            try:
                invoice.total = await self.price(cap)
            except OverBudget:
                await call(steps.count, invoice.number, task_queue="control")
                return "over budget"
            early = [verdict.model_dump() for verdict in self.verdicts]
            workflow.continue_as_new(args=[invoice, cap], memo={"early": early})
        self.verdicts[:0] = [Verdict(**early) for early in workflow.memo_value("early")]
        if invoice.amount > 1000 and not await self.review():
            await call(steps.write_off, invoice)
            return "written off"
        await workflow.execute_local_activity(steps.render, invoice, **OPTIONS)
        child = f"{tenant.get()}/{invoice.number}"
        await workflow.execute_child_workflow(
            Tally.run, invoice.number, id=f"{child}/tally", task_queue="control"
        )
        await workflow.execute_child_workflow(Collection.run, invoice, id=f"{child}/collect")
        return "collected"

    async def price(self, cap):
        semaphore = workflow.get_external_workflow_handle("semaphore")
        me = workflow.info().workflow_id
        try:
            await semaphore.signal(Semaphore.acquire, args=[tenant.get(), me, cap])
            await workflow.wait_condition(lambda: self.admitted)
            rating = await self.paid(steps.rate, self.invoice, 3)
        except (ActivityError, OverBudget, asyncio.CancelledError):
            await semaphore.signal(Semaphore.release, me)
            raise
        await semaphore.signal(Semaphore.release, me)
        tax_queue = workflow.info().task_queue.replace("billing", "tax")
        return await self.paid(steps.add_tax, rating, 2, task_queue=tax_queue)

    async def paid(self, step, argument, price, **options):
        charge = f"{self.invoice.number}/{step.__name__}"
        try:
            if not await call(steps.spend, charge, price):
                raise OverBudget
            return await call(step, argument, **options)
        except ActivityError:
            await call(steps.refund, charge)
            raise

    async def review(self):
        self.desk = await call(steps.open_review, self.invoice.number)
        await self.await_verdict(DEADLINE)
        if self.verdict() is None:
            await call(steps.escalate, self.invoice)
            await self.await_verdict(DEADLINE)
        return self.verdict() is not None and self.verdict().approved

    async def await_verdict(self, seconds):
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.verdict() is not None, timeout=seconds)

    def verdict(self):
        """Every verdict is recorded. The first from the right desk counts."""
        return next(
            (v for v in self.verdicts if (v.tenant, v.desk) == (self.owner, self.desk)), None
        )

    @workflow.update
    def accept(self) -> bool:
        return True

    @workflow.signal
    def admit(self):
        self.admitted = True

    @workflow.signal
    async def decide(self, verdict: Verdict):
        self.verdicts.append(verdict)

    @workflow.signal
    def comment(self, text: str):
        self.last_comment = text

    @workflow.query
    def summary(self) -> Invoice:
        return self.invoice


@workflow.defn
class Collection:
    @workflow.run
    async def run(self, invoice: Invoice) -> None:
        try:
            await call(steps.hold_funds, invoice)
            await call(steps.capture, invoice)
        except (ActivityError, asyncio.CancelledError):
            await call(steps.free_funds, invoice)
            raise


@workflow.defn
class Tally:
    """Runs on the global queue, so it gets only the invoice's number."""

    @workflow.run
    async def run(self, number: str) -> None:
        await workflow.execute_local_activity(steps.count, number, **OPTIONS)


@workflow.defn
class Semaphore:
    """One for all tenants."""

    def __init__(self):
        self.waiting = []
        self.holders = {}

    @workflow.run
    async def run(self) -> None:
        while True:
            expiry = min((until for _, until in self.holders.values()), default=None)
            timeout = expiry and max(expiry - workflow.time(), 0.001)
            with suppress(TimeoutError):
                await workflow.wait_condition(self.next_in_line, timeout=timeout)
            self.holders = {k: v for k, v in self.holders.items() if v[1] > workflow.time()}
            while request := self.next_in_line():
                self.waiting.remove(request)
                self.holders[request[1]] = (request[0], workflow.time() + LEASE)
                with suppress(Exception):
                    await workflow.get_external_workflow_handle(request[1]).signal("admit")

    def next_in_line(self):
        for request in self.waiting:
            in_use = sum(owner == request[0] for owner, _ in self.holders.values())
            if in_use < request[2]:
                return request
        return None

    @workflow.signal
    def acquire(self, owner: str, holder: str, cap: int):
        self.waiting.append((owner, holder, cap))

    @workflow.signal
    def release(self, holder: str):
        self.waiting = [request for request in self.waiting if request[1] != holder]
        self.holders.pop(holder, None)
