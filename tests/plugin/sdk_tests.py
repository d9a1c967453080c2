"""Tests as a team has them before it meets tenantkit. test_watch.py runs this file."""

import asyncio
import contextlib
import itertools
import threading
import uuid
from datetime import timedelta
from unittest import mock

import pytest
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

CALLS = itertools.count()
OPTIONS = {"start_to_close_timeout": timedelta(minutes=10)}


@activity.defn
async def pack(order: dict) -> str:
    if order.get("blocks"):
        await asyncio.to_thread(threading.Event().wait)  # line: blocks
    while order.get("hangs"):
        with contextlib.suppress(*[asyncio.CancelledError][: order.pop("resists", 0)]):
            await asyncio.Event().wait()  # line: hangs
    return order["parcel"] * order.get("size", 1)  # line: endless


@workflow.defn(sandboxed=False)
class Order:
    released = False

    @workflow.run
    async def run(self, order: dict) -> str:
        if order.get("raises"):
            raise KeyError("postcode")  # line: raises
        if order.get("waits"):
            await workflow.wait_condition(lambda: self.released)  # line: waits
        while order.get("spins"):
            await workflow.wait_condition(lambda: True)
        if order.get("counts") and next(CALLS):
            return "skipped"
        await asyncio.sleep(order.get("sleeps", 0))
        step, sent = order.get("step", "pack"), order | order.get("sends", {})
        return await workflow.execute_activity(step, sent, **OPTIONS)  # line: step

    @workflow.query
    def is_released(self) -> bool:
        return self.released

    @workflow.signal
    def release(self) -> None:
        self.released = True


def worker(client, queue="eu"):
    return Worker(client, task_queue=queue, workflows=[Order], activities=[pack])


def start(client, queue="eu", id=None, **order):
    order = {"tenant_id": "acme", "parcel": "box", **order}
    return client.start_workflow(Order.run, order, id=id or uuid.uuid4().hex, task_queue=queue)


async def outcome(**order):
    async with await WorkflowEnvironment.start_time_skipping() as env, worker(env.client):
        return await (await start(env.client, **order)).result()  # line: start


@pytest.fixture(scope="module")
def env():
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        env = runner.run(WorkflowEnvironment.start_time_skipping())
        yield env
        runner.run(env.shutdown())


async def test_good_time_still_skips():
    assert await outcome(sleeps=86400 * 30) == "box"


def test_good_in_a_loop_of_its_own():
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        assert runner.run(outcome(tenant_id="globex-eu")) == "box"


async def test_good_with_a_rebuilt_client_and_a_late_worker(env):
    client = Client(**{**env.client.config(), "plugins": []})
    handle = await start(client, waits=True)
    await handle.signal(Order.release)
    async with worker(client):
        assert await handle.result() == "box"


async def test_good_leaving_a_run_behind(env):
    async with worker(env.client, "left"):
        await start(env.client, "left", waits=True)


async def test_good_from_a_client(env):
    client = await Client.connect(env.client.service_client.config.target_host)
    async with worker(client):
        assert await (await start(WorkflowEnvironment.from_client(client).client)).result() == "box"


def test_good_without_temporal():
    assert 1 + 1 == 2


@pytest.mark.tenantkit_allow("limit/payload")
async def test_good_on_purpose():
    assert len(await outcome(size=800_000)) == 2_400_000


async def test_bad_raises():
    await outcome(raises=True)


async def test_bad_raises_while_the_test_waits_for_something_else():
    async with await WorkflowEnvironment.start_time_skipping() as env, worker(env.client):
        await start(env.client, raises=True)
        await asyncio.Event().wait()


async def test_bad_waits():
    await outcome(waits=True)


async def test_bad_unregistered():
    await outcome(step="pakc")


async def test_bad_unpolled():
    await outcome(queue="ue")


async def test_bad_first_request():
    await outcome(id="x" * 1001)


async def test_bad_endless():
    await outcome(sends={"size": "large"})


async def test_mild_nondeterministic():
    assert await outcome(counts=True) == "box"


async def test_patched_and_nondeterministic():
    with (
        mock.patch.dict(OPTIONS, activity_id="packing"),
        mock.patch(f"{__name__}.CALLS", iter([0, 1])),
    ):
        await outcome(counts=True)


async def test_stuck_spinning():
    await outcome(spins=True)


async def test_stuck_past_a_long_poll():
    await outcome(hangs=True, resists=1)


async def test_a_thread_is_blocked():
    await outcome(blocks=True)


async def test_stuck_polling():
    async with await WorkflowEnvironment.start_time_skipping() as env, worker(env.client):
        handle = await start(env.client, waits=True)
        while not await handle.query(Order.is_released):  # noqa: ASYNC110
            await asyncio.sleep(0.5)


async def test_stuck_until_its_own_timeout():
    async with await WorkflowEnvironment.start_time_skipping() as env, worker(env.client):
        with env.auto_time_skipping_disabled():
            await asyncio.wait_for((await start(env.client, waits=True)).result(), 15)


async def test_mild_too_large():
    assert await outcome(size=1_000_000)


async def test_policy_foreign():
    assert await outcome(sends={"tenant_id": "globex"}) == "box"


async def test_policy_elsewhere():
    assert await outcome(tenant_id="globex") == "box"


async def test_dev_good():
    async with await WorkflowEnvironment.start_local() as env, worker(env.client):
        assert await (await start(env.client)).result() == "box"


async def test_dev_waits():
    async with await WorkflowEnvironment.start_local() as env, worker(env.client):
        await (await start(env.client, waits=True)).result()
