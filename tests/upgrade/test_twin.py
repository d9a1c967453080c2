"""The gate's verdict on an edit is what happens when that edit is deployed under parked runs."""

import asyncio
import contextlib
import importlib.util
import re
import shutil
import sys

import pytest
from temporalio.client import WorkflowExecutionStatus
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker
from temporalio.workflow import NondeterminismError

from tests.replay.command import results_of
from tests.tools import require_tool
from tests.upgrade.repository import Repository

pytestmark = pytest.mark.slow

FLOW = """
from dataclasses import dataclass
from datetime import timedelta
from temporalio import activity, common, workflow

@dataclass
class Order:
    item: str

@activity.defn(name="reserve_N")
async def reserve(order: Order) -> None: ...

@activity.defn(name="ship_N")
async def ship(order: Order) -> None: ...

def step(kind, *args):
    once = common.RetryPolicy(maximum_attempts=1)
    limit = timedelta(minutes=1)
    return workflow.execute_activity(
        f"{kind}_N", args=args, task_queue=kind, start_to_close_timeout=limit, retry_policy=once
    )

@workflow.defn(name="Flow_N", sandboxed=False)
class Flow:
    paid = received = False

    @workflow.run
    async def run(self, order: Order) -> str:
        await step("reserve", order)
        await workflow.wait_condition(lambda: self.paid, timeout=3600)
        await step("ship", order)
        await workflow.wait_condition(lambda: self.received)
        return "done"

    @workflow.signal
    def pay(self, amount: int) -> None:
        self.paid = True

    @workflow.signal
    def receive(self) -> None:
        self.received = True
"""
TESTS = """
import asyncio, importlib
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

async def run_all(flows):
    async with await WorkflowEnvironment.start_time_skipping() as env:
        client = env.client
        async with (
            Worker(client, task_queue="q", workflows=[flow.Flow for flow in flows]),
            Worker(client, task_queue="reserve", activities=[flow.reserve for flow in flows]),
            Worker(client, task_queue="ship", activities=[flow.ship for flow in flows]),
        ):
            for flow in flows:
                run = await client.start_workflow(
                    flow.Flow.run, {"item": "lamp"}, id=flow.__name__, task_queue="q"
                )
                await env.sleep(60)
                await run.signal("pay", 5)
                await env.sleep(60)
                await run.signal("receive")
                await run.result()

def test_orders():
    asyncio.run(run_all([importlib.import_module(f"flow_{n}") for n in range(COUNT)]))
"""
RESERVE, SHIP = (f'        await step("{kind}", order)\n' for kind in ("reserve", "ship"))
EDITS = {
    "nothing": (SHIP, SHIP),
    "a step added": (SHIP, RESERVE + SHIP),
    "a step added behind a patch": (
        SHIP,
        f'        if workflow.patched("p"):\n    {RESERVE}{SHIP}',
    ),
    "a step added after the last wait": ('        return "done"', f'{SHIP}        return "done"'),
    "a step removed": (RESERVE, ""),
    "a step exchanged": (RESERVE, SHIP),
    "a timer removed": (", timeout=3600", ""),
    "a timer lengthened": ("3600", "7200"),
    "a timeout lengthened": ("minutes=1", "minutes=2"),
    "another result": ('"done"', '"delivered"'),
    "a required field": ("    item: str\n", "    item: str\n    count: int\n"),
    "an optional field": ("    item: str\n", "    item: str\n    count: int = 1\n"),
    "an activity's new parameter": ("ship(order: Order", "ship(order: Order, carrier: str"),
    "an activity's optional parameter": ("ship(order: Order", "ship(order, carrier=None"),
    "an activity renamed": ('name="ship_N"', 'name="send_N"'),
    "a signal renamed": ("def pay(", "def settle("),
    "a signal's new parameter": ("amount: int", "amount: int, currency: str"),
    "a signal's parameter renamed": ("amount: int", "cents: int"),
    "the workflow renamed": ('name="Flow_N"', 'name="Order_N"'),
}
# Farthest first, since each leaves one more queue without a worker.
WAITS = {"receive": 4, "ship": 3, "pay": 2, "reserve": 1}


def load(name, source, folder):
    (file := folder / f"{name}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(name, file)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.asynccontextmanager
async def serving(client, flows, kinds):
    fatal = {"workflow_failure_exception_types": [Exception, NondeterminismError]}
    code = {"workflows": [flow.Flow for flow in flows], "max_cached_workflows": 0, **fatal}
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(Worker(client, task_queue="q", build_id="b", **code))
        for kind in kinds:
            steps = {"activities": [getattr(flow, kind) for flow in flows], "build_id": "b"}
            await stack.enter_async_context(Worker(client, task_queue=kind, **steps))
        yield


async def idle(run, *, in_a_step=False):
    """Gives its status once it has closed, is stuck on a task, or only waits."""
    while True:
        about = await run.describe()
        pending = about.raw_description
        has_task = pending.HasField("pending_workflow_task")
        is_stuck = has_task and pending.pending_workflow_task.attempt > 1
        is_waiting = not has_task and bool(pending.pending_activities) == in_a_step
        if about.status != WorkflowExecutionStatus.RUNNING or is_stuck or is_waiting:
            return about.status
        await asyncio.sleep(0.05)


async def park(client, number, wait):
    ids = {"id": f"{number}/{wait}", "task_queue": "q"}
    run = await client.start_workflow(f"Flow_{number}", {"item": "lamp"}, **ids)
    await idle(run, in_a_step=wait == "reserve")
    if WAITS[wait] > WAITS["pay"]:
        await run.signal("pay", 5)
        await idle(run, in_a_step=wait == "ship")
    return run


async def survives(run, wait):
    signals = [("pay", [5])] * (WAITS[wait] <= WAITS["pay"]) + [("receive", [])]
    for name, args in signals:
        if await idle(run) == WorkflowExecutionStatus.RUNNING:
            await run.signal(name, args=args)
    return await idle(run) == WorkflowExecutionStatus.COMPLETED


async def broken_by_a_real_deploy(old, new):
    cli = shutil.which("temporal")
    async with await WorkflowEnvironment.start_local(dev_server_existing_path=cli) as env:
        numbers, parked = range(len(old)), {}
        for wait in WAITS:
            kinds = [kind for kind in ("reserve", "ship") if WAITS[kind] < WAITS[wait]]
            async with serving(env.client, old, kinds):
                runs = await asyncio.gather(*(park(env.client, n, wait) for n in numbers))
            parked |= {(n, wait): run for n, run in zip(numbers, runs, strict=True)}
        async with serving(env.client, new, ["reserve", "ship"]):
            ended = await asyncio.gather(*(survives(run, w) for (_, w), run in parked.items()))
    return {n for (n, _), has_survived in zip(parked, ended, strict=True) if not has_survived}


def broken_by_the_gate(folder, old, new):
    shop = Repository(folder)
    (shop.root / "test_orders.py").write_text(TESTS.replace("COUNT", str(len(old))))
    for sources in (old, new):
        for number, source in enumerate(sources):
            (shop.root / f"flow_{number}.py").write_text(source)
        if sources is old:
            shop.commit()
    done = shop.upgrade_check("--format", "json")
    assert done.returncode == 1, done.stdout + done.stderr
    failing = (
        result["workflow_type"] or result["source"]
        for result in results_of(done)
        if any(finding["severity"] != "warning" for finding in result["findings"])
    )
    return {int(re.search(r"_(\d+)", name)[1]) for name in failing}


async def test_the_gate_fails_the_edits_that_break_a_parked_run_and_no_others(tmp_path):
    require_tool("temporal", "temporalio-cli")
    old = [FLOW.replace("_N", f"_{n}") for n in range(len(EDITS))]
    new = [FLOW.replace(*edit).replace("_N", f"_{n}") for n, edit in enumerate(EDITS.values())]
    modules = (
        [load(f"twin_{side}_{n}", source, tmp_path) for n, source in enumerate(sources)]
        for side, sources in (("old", old), ("new", new))
    )

    really, said = await asyncio.gather(
        broken_by_a_real_deploy(*modules), asyncio.to_thread(broken_by_the_gate, tmp_path, old, new)
    )

    names = list(EDITS)
    assert {names[n] for n in said} == {names[n] for n in really}
    assert len(really) == 10
