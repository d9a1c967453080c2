"""The workflow."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutError

from .depot import Depot

DEADLINE = timedelta(hours=12)


def start(step, *args, attempts=3, timeout=timedelta(seconds=10)):
    policy = RetryPolicy(maximum_attempts=attempts)
    return workflow.start_activity_method(
        step, args=args, start_to_close_timeout=timeout, retry_policy=policy
    )


@workflow.defn(sandboxed=False)
class Shipment:
    @workflow.run
    async def run(self, parcel: str, address: str, grams: int, abroad: bool, context: dict) -> dict:
        self.parcel, self.address, self.context = parcel, address, context
        holder = f"{workflow.info().namespace}/{parcel}"
        if not await start(Depot.take_slot, holder, workflow.time(), context):
            return {"state": "busy"}
        try:
            located = await self.locate()
        except (ActivityError, asyncio.CancelledError):
            await start(Depot.free_slot, holder)
            raise
        await start(Depot.free_slot, holder)
        if located is None:
            return {"state": "no credit"}
        if abroad and not await self.clear_customs():
            await start(Depot.return_to_sender, parcel, context)
            return {"state": "returned"}
        return {"state": await self.dispatch(located), "at": workflow.now().isoformat()}

    async def locate(self):
        try:
            if not await start(Depot.charge, self.parcel, "geocode", 0.25, self.context):
                return None
            return await start(Depot.geocode, self.address, self.context)
        except ActivityError:
            await start(Depot.uncharge, self.parcel, "geocode", self.context)
            raise

    async def clear_customs(self):
        answer = start(Depot.ask_customs, self.parcel, self.context, timeout=timedelta(days=365))
        await self.wait_for(answer)
        if not answer.done():
            if not await start(Depot.chase_customs, self.parcel, self.context):
                return await self.clear_customs()  # A crash lost the question.
            await self.wait_for(answer)
        return answer.done() and answer.result()

    async def wait_for(self, answer):
        with suppress(asyncio.TimeoutError):
            await workflow.wait_condition(answer.done, timeout=DEADLINE)

    async def dispatch(self, address):
        try:
            await start(Depot.print_label, self.parcel, address, self.context)
            return await self.call_courier(address)
        except (ActivityError, asyncio.CancelledError):
            await start(Depot.void_label, self.parcel, self.context)
            return "failed"

    async def call_courier(self, address):
        try:
            await start(Depot.call_courier, self.parcel, address, self.context, attempts=1)
        except ActivityError as error:
            if isinstance(error.cause, TimeoutError):
                return "unknown"
            raise
        return "shipped"

    @workflow.query
    def track(self) -> dict:
        return {"to": self.address}
