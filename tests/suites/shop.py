"""A platform small enough that a test can bring its own workflow. Every step takes the order."""

from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import tenantkit
from tenantkit import Adapter, Effect, Tenant

ROWS = []
STORE = {}


def write(order, what, *, once=True, **options):
    key = f"{order['key']}/{what}"
    if undoes := options.get("undoes"):
        options["undoes"] = f"{order['key']}/{undoes}"
    effect = Effect(order["org"], key, data=order["note"], **options)
    if not (once and effect in ROWS):
        ROWS.append(effect)


def has(order, what):
    return any((e.tenant, e.key) == (order["org"], f"{order['key']}/{what}") for e in ROWS)


def step(definition, *args, attempts=3):
    return workflow.start_activity(
        definition,
        args=args,
        start_to_close_timeout=timedelta(minutes=1),
        retry_policy=RetryPolicy(maximum_attempts=attempts),
    )


@activity.defn
async def save(order: dict) -> None:
    write(order, "saved")


@workflow.defn
class Saves:
    @workflow.run
    async def run(self, order: dict) -> str:
        await step(save, order)
        return "done"


class Shop(Adapter):
    tenants = [Tenant("north"), Tenant("south")]
    tenant_of = ["input:0.org"]

    def __init__(self, flow=Saves, *steps, others=(), **parts):
        self.flows, self.activities = [flow, *others], [save, *steps]
        vars(self).update(parts)

    def world(self, folder):
        ROWS.clear()
        STORE.clear()

    def workers(self, client):
        return self.worker_with(client)

    def worker_with(self, client, **options):
        parts = {"workflows": self.flows, "activities": self.activities} | options
        return Worker(client, task_queue="q", workflow_runner=UnsandboxedWorkflowRunner(), **parts)

    async def start(self, client, case):
        name = case.tenant.name
        order = {"org": name, "key": case.key, "note": case.canary, **case.options}
        order["cap"] = case.tenant.max_concurrent
        return await client.start_workflow(
            self.flows[0].run, order, id=f"{name}/{case.key}", task_queue="q"
        )

    def effects(self):
        return list(ROWS)


def verdicts_of(suite, adapter, *rules, **settings):
    """`rules` are parts of the rules' names."""
    bound = type("Suite", (suite,), {"adapter": adapter, **settings})()
    names = [next(name for name in bound.rule_names() if rule in name) for rule in rules]
    return [v for name in names for v in bound.examine(name, tenantkit.Settings(seed=1))[0]]


def codes(suite, adapter, *rules, **settings):
    return {f.code for v in verdicts_of(suite, adapter, *rules, **settings) for f in v.findings}
