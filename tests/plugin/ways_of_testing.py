"""The ways in which people write Temporal tests. test_twin.py runs each bare and watched."""

import asyncio
import contextlib
import itertools
import logging
import os
import shutil
import sys
import threading
import unittest
import uuid
from datetime import UTC, datetime, timedelta
from unittest import mock

import anyio
import freezegun
import pytest
import time_machine
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.exceptions import ApplicationError
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

HERE = sys.modules[__name__]
PARCELS = 2
OPTIONS = {"insured": False}
LONGER_THAN_THE_TIMEOUT = 6
HOUR = {"start_to_close_timeout": timedelta(hours=1)}
asyncio_test = pytest.mark.asyncio


def label() -> str:
    return "label"


@activity.defn
async def pack(seconds: int) -> None:
    for _ in range(2 * seconds):
        activity.heartbeat()
        await asyncio.sleep(0.5)


@workflow.defn
class Order:
    wrappings = 0
    released = False

    @workflow.run
    async def run(self, order: dict) -> str:
        await workflow.wait_condition(lambda: self.released or not order.get("waits"))
        await asyncio.sleep(order.get("sleeps", 0))
        steps = PARCELS + self.wrappings + OPTIONS["insured"] + len(os.getenv("EXTRAS", ""))
        for n in range(1 if "packs" in order else steps):
            step = {"activity_id": f"{label()}-{n}", **HOUR}
            await workflow.execute_activity(pack, order.get("packs", 0), **step)
        return "sent"

    @workflow.signal
    def release(self) -> None:
        self.released = True

    @workflow.update
    def amend(self) -> None:
        raise ApplicationError("too late")


class Shop:
    def __init__(self, client):
        self.client, self.queue = client, uuid.uuid4().hex
        self.worker = Worker(
            client,
            task_queue=self.queue,
            workflows=[Order],
            activities=[pack],
            workflow_runner=UnsandboxedWorkflowRunner(),
            build_id="shop",
        )

    def start(self, **order):
        ids = {"id": uuid.uuid4().hex, "task_queue": self.queue}
        return self.client.start_workflow(Order.run, order, **ids)

    async def sends(self, **order):
        assert await (await self.start(**order)).result() == "sent"


@contextlib.asynccontextmanager
async def skipping():
    path = os.environ["TEST_SERVER"]
    env = await WorkflowEnvironment.start_time_skipping(test_server_existing_path=path)
    async with env, (shop := Shop(env.client)).worker:
        shop.env = env
        yield shop


@contextlib.asynccontextmanager
async def in_real_time():
    async with skipping() as shop:
        with shop.env.auto_time_skipping_disabled():
            yield shop


async def no_sleep(seconds, result=None):
    return result


PATCHES = {
    "a constant": lambda: mock.patch.object(HERE, "PARCELS", 1),
    "a class's attribute": lambda: mock.patch.object(Order, "wrappings", 1),
    "a dictionary": lambda: mock.patch.dict(OPTIONS, insured=True),
    "the environment": lambda: mock.patch.dict(os.environ, EXTRAS="x"),
    "a mock that runs out": lambda: mock.patch.object(HERE, "label", side_effect=["a", "b"]),
    "asyncio.sleep": lambda: mock.patch("asyncio.sleep", no_sleep),
    "asyncio.sleep, by a mock": lambda: mock.patch("asyncio.sleep"),
    "time.perf_counter": lambda: mock.patch("time.perf_counter", side_effect=[]),
    "freezegun": lambda: freezegun.freeze_time("2020-01-01"),
    "freezegun, not the loop": lambda: freezegun.freeze_time("2040-01-01", real_asyncio=True),
    "time-machine": lambda: time_machine.travel(datetime(2020, 1, 1, tzinfo=UTC), tick=False),
}


@asyncio_test
@pytest.mark.parametrize("name", PATCHES)
async def test_a_patch_in_a_with_block(name):
    async with skipping() as shop:
        with PATCHES[name]():
            await shop.sends(sleeps=60)


@asyncio_test
async def test_a_frozen_clock_around_the_server():
    with freezegun.freeze_time("2020-01-01"):
        async with skipping() as shop:
            await shop.sends()


@asyncio_test
async def test_each_run_has_its_own_value(monkeypatch):
    async with skipping() as shop:
        for parcels in (1, 3):
            monkeypatch.setattr(HERE, "PARCELS", parcels)
            await shop.sends()


@asyncio_test
async def test_a_value_changes_while_the_run_waits(monkeypatch):
    async with skipping() as shop:
        run = await shop.start(waits=True)
        with pytest.raises(WorkflowUpdateFailedError):
            await run.execute_update(Order.amend)
        monkeypatch.setattr(HERE, "PARCELS", 1)
        await run.signal(Order.release)
        await run.result()


@asyncio_test
async def test_a_function_that_counts(monkeypatch):
    def test_label(numbers=itertools.count()):  # noqa: B008
        return str(next(numbers))

    monkeypatch.setattr(HERE, "label", test_label)
    async with skipping() as shop:
        await shop.sends()


@asyncio_test
async def test_logs_tasks_and_settings_are_the_tests_own(caplog):
    before = asyncio.all_tasks()
    async with skipping() as shop:
        await shop.sends()
        logging.getLogger("shop").info("not enabled")
        assert [record for record in caplog.records if record.name == "shop"] == []
        for active in ({}, {"active_config": True}) if hasattr(Client, "execute_activity") else ():
            client, worker = shop.client.config(**active), shop.worker.config(**active)
            parts = [*client["plugins"], *client["interceptors"], *worker["plugins"]]
            parts.append(worker["workflow_runner"])
            assert all(type(part).__module__.startswith("temporalio") for part in parts)
    await asyncio.gather(*asyncio.all_tasks() - before, return_exceptions=True)


async def by_a_task(release):
    async def later():
        await asyncio.sleep(LONGER_THAN_THE_TIMEOUT)
        await release()

    return asyncio.create_task(later())


async def by_call_later(release):
    def spawn():
        HERE.task = asyncio.create_task(release())

    return asyncio.get_running_loop().call_later(LONGER_THAN_THE_TIMEOUT, spawn)


async def by_a_task_that_a_timer_wakes(release):
    due = asyncio.Event()
    asyncio.get_running_loop().call_later(LONGER_THAN_THE_TIMEOUT, due.set)

    async def later():
        await due.wait()
        await release()

    return asyncio.create_task(later())


@asyncio_test
@pytest.mark.parametrize("later", [by_a_task, by_call_later, by_a_task_that_a_timer_wakes])
async def test_a_signal_comes_later(later):
    async with in_real_time() as shop:
        run = await shop.start(waits=True)
        sender = await later(lambda: run.signal(Order.release))
        assert await run.result() == "sent"
        sender.cancel()


@asyncio_test
@pytest.mark.parametrize("limit", [asyncio.timeout, anyio.fail_after])
async def test_the_tests_own_timeout_expires(limit):
    async with in_real_time() as shop, contextlib.AsyncExitStack() as stack:
        run = await shop.start(waits=True)
        stack.enter_context(pytest.raises(TimeoutError))
        scope = limit(LONGER_THAN_THE_TIMEOUT)
        is_async = limit is asyncio.timeout
        await stack.enter_async_context(scope) if is_async else stack.enter_context(scope)
        await run.result()


@asyncio_test
@pytest.mark.parametrize("slow", ["packs", "sleeps"])
async def test_real_time_passes(slow):
    async with in_real_time() as shop:
        await shop.sends(**{slow: LONGER_THAN_THE_TIMEOUT})


async def send_one():
    async with skipping() as shop:
        await shop.sends()


def test_asyncio_run_twice():
    for _ in range(2):
        asyncio.run(send_one())


def test_in_a_thread():
    errors = []
    with mock.patch.object(threading, "excepthook", errors.append):
        (thread := threading.Thread(target=lambda: asyncio.run(send_one()))).start()
        thread.join()
    assert errors == []


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_anyio(anyio_backend):
    await send_one()


class TestWithUnittest(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.shop = await self.enterAsyncContext(skipping())

    @mock.patch.object(HERE, "PARCELS", 1)
    async def test_a_decorator_patches(self):
        await self.shop.sends()

    async def test_one_that_fails_either_way(self):
        await self.shop.sends()
        self.fail("on purpose")


@asyncio_test
async def test_an_outside_server():
    async with (shop := Shop(await Client.connect(os.environ["OUTSIDE_SERVER"]))).worker:
        await shop.sends()


@asyncio_test
@pytest.mark.skipif(not hasattr(Client, "execute_activity"), reason="an older SDK")
async def test_a_standalone_activity():
    async with (shop := Shop(await Client.connect(os.environ["OUTSIDE_SERVER"]))).worker:
        ids = {"id": uuid.uuid4().hex, "task_queue": shop.queue}
        await shop.client.execute_activity(pack, 0, **ids, **HOUR)


@asyncio_test
@pytest.mark.skipif(not hasattr(WorkflowEnvironment, "start_time_skipping_v2"), reason="older")
async def test_the_second_kind_of_time_skipping():
    start = WorkflowEnvironment.start_time_skipping_v2
    env = await start(dev_server_existing_path=shutil.which("temporal"))
    async with env, (shop := Shop(env.client)).worker:
        await shop.sends()
