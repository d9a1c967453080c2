"""Small workflows whose parallel steps and messages are handled well or badly."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from tenantkit import Adapter, Effect, Reviews, Tenant

DONE = []


@activity.defn
async def ask(what: str) -> str:
    return what.upper()


def recording(name):
    @activity.defn(name=name)
    async def record(what: str) -> None:
        DONE.append((activity.info().workflow_id.partition("/")[0], f"{name} {what}".strip()))

    return record


def step(name, what=""):
    return workflow.start_activity(name, what, start_to_close_timeout=timedelta(minutes=5))


@workflow.defn(sandboxed=False)
class Slow:
    @workflow.run
    async def run(self, minutes: int) -> str:
        await asyncio.sleep(minutes * 60)
        return await step("ask", f"after {minutes}")


@workflow.defn(sandboxed=False)
class Quotes:
    @workflow.run
    async def run(self, design: str):
        await step("book")
        if design == "slow child":
            steps = [workflow.execute_child_workflow(Slow.run, minutes) for minutes in (0, 2)]
        else:
            steps = [step("ask", "price"), step("ask", "tax")]
        if design == "gathered":
            return await asyncio.gather(*steps)
        if design == "forgotten":
            return [await steps[0], steps[1].done()]
        if design in ("race", "one a task"):
            results = []
            while steps:
                done, steps = await workflow.wait(steps, return_when=asyncio.FIRST_COMPLETED)
                results.append(done[0].result())
                if design == "race":
                    return results
            return sorted(results)
        results = [await one for one in workflow.as_completed(steps)]
        return results if design == "listed" else {"price": results[0], "tax": results[1]}


@workflow.defn(sandboxed=False)
class Checkout:
    @workflow.init
    def __init__(self, design: str):
        self.design, self.paid, self.is_open, self.is_seen = design, False, False, False

    @workflow.run
    async def run(self, design: str):
        await step("ask", "stock")
        self.is_open = True
        self.paid &= design != "reset"
        await step("book")
        await workflow.wait_condition(lambda: self.paid)
        await step("ship")
        await workflow.wait_condition(workflow.all_handlers_finished)
        return "shipped"

    @workflow.signal
    async def pay(self):
        if self.design == "guarded" and not self.is_open:
            return
        if self.design == "breaks" and self.paid:
            raise RuntimeError("paid already")
        if self.design == "awaits" and not self.paid:
            await step("charge")
        self.paid = True

    @workflow.signal
    async def add(self):
        await step("charge")

    @workflow.update
    async def pay_once(self):
        self.is_seen = True
        await step("charge")
        self.paid = True

    @pay_once.validator
    def is_due(self):
        if self.is_seen or not self.is_open:
            raise ApplicationError("nothing to pay")


@workflow.defn(sandboxed=False)
class Claim:
    @workflow.init
    def __init__(self, design: str):
        self.design, self.approved = design, None

    @workflow.run
    async def run(self, design: str):
        await step("ask", "policy")
        await step("book")
        if design == "reset":
            self.approved = None
        await workflow.wait_condition(lambda: self.approved is not None)
        await step("ship" if self.approved else "refuse")
        await workflow.wait_condition(workflow.all_handlers_finished)

    @workflow.update
    async def decide(self, approve: bool):
        self.is_undecided(approve)
        if self.design != "reset":
            await step("ask", "reviewer")
        if self.design == "checked again":
            self.is_undecided(approve)
        self.approved = approve

    @workflow.signal
    async def tell(self, approve: bool):
        if self.approved is None:
            await step("ask", "reviewer")
            if self.approved is None or self.design != "signal checked again":
                self.approved = approve

    def is_undecided(self, _):
        if self.approved is not None:
            raise ApplicationError("it is decided")


@workflow.defn(sandboxed=False)
class Chat:
    def __init__(self):
        self.inbox, self.handled = [], []

    @workflow.run
    async def run(self, design: str):
        await step("ask", "history")
        if design == "reset":
            self.inbox = []
        self.handled.append("ready")
        while True:
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: bool(self.inbox), timeout=3600)
            if self.inbox:
                await step("book", self.inbox[0])
                self.handled.append(self.inbox.pop(0))
                continue
            await step("ship")
            if design == "closes blindly" or not self.inbox:
                return

    @workflow.signal
    def say(self, turn: str):
        self.inbox.append(turn)

    @workflow.query
    def turns(self) -> list[str]:
        return self.handled


class Counter(Adapter):
    tenants = [Tenant("acme"), Tenant("globex")]
    flow = Quotes

    def __init__(self, design):
        self.design = design

    def world(self, folder):
        DONE.clear()

    def workers(self, client):
        steps = [ask, *map(recording, ("book", "charge", "ship", "refuse"))]
        flows = [Quotes, Slow, Checkout, Claim, Chat]
        return Worker(client, task_queue="counter", workflows=flows, activities=steps)

    async def start(self, client, case):
        name = f"{case.tenant.name}/{case.key}"
        return await client.start_workflow(
            self.flow.run, self.design, id=name, task_queue="counter"
        )

    def effects(self):
        return [Effect(tenant, key) for tenant, key in DONE]


class Paying(Counter):
    flow = Checkout

    async def finish(self, run):
        if self.design == "adds":
            await run.signal("add")
        await (run.update("pay_once") if self.design == "validated" else run.signal("pay"))


class Claiming(Counter):
    flow = Claim
    reviews = Reviews(opened="book", gated=["ship"], refused=["refuse"], options={})

    async def decide(self, client, case, decision):
        handle = client.get_workflow_handle(case.workflow_id)
        if "signal" in self.design:
            await handle.signal("tell", decision.approve)
        else:
            await handle.execute_update("decide", decision.approve)


class Chatting(Counter):
    flow = Chat

    async def turn_result(self, client, case):
        return "ready" if await self.handled_turns(client, case) else None

    async def send_turn(self, client, case, turn):
        await client.get_workflow_handle(case.workflow_id).signal("say", turn)

    async def handled_turns(self, client, case):
        return await client.get_workflow_handle(case.workflow_id).query("turns")
