"""Tests that know nothing of tenantkit. They run as test_shop.py, beside shop.py."""

import asyncio
import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import shop
from shop import Order
from temporalio import activity, client, common, worker
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.testing import WorkflowEnvironment

ORDER = Order(item="lamp")
IDS = {"id": "order-1", "task_queue": "shop"}
CALLS = Counter()


@activity.defn
async def reserve(order: Order) -> str:
    CALLS["reserve"] += 1
    return "reserved"


@activity.defn
async def charge(order: Order) -> int:
    CALLS["charge"] += 1
    await asyncio.sleep(0.1)
    return 5


@activity.defn
def pack(item: str) -> str:
    CALLS["pack"] += 1
    return "packed"


@activity.defn
async def refund(order: Order) -> None:
    CALLS["refund"] += 1


class Auditing(worker.Interceptor):
    def intercept_activity(self, next):
        CALLS["audit"] += 1
        return next


class Login(client.Interceptor, client.OutboundInterceptor):
    def __init__(self):
        pass

    def intercept_client(self, next):
        self.next = next
        return self

    async def start_workflow(self, input):
        token = pydantic_data_converter.payload_converter.to_payloads(["Bearer s3cret-t0ken"])
        input.headers = {"authorization": token[0]}
        return await self.next.start_workflow(input)


@pytest.fixture(autouse=True)
def nothing_runs_again():
    CALLS.clear()
    yield
    assert CALLS.pop("as the test ended") == CALLS.total()


@contextlib.asynccontextmanager
async def running(*workflows, activities=(reserve, charge, pack)):
    converter = pydantic_data_converter
    async with await WorkflowEnvironment.start_time_skipping(
        data_converter=converter, interceptors=[Login()]
    ) as env:
        with ThreadPoolExecutor(4) as threads:
            async with worker.Worker(
                env.client,
                task_queue="shop",
                workflows=workflows,
                activities=activities,
                activity_executor=threads,
                interceptors=[Auditing()],
            ):
                yield env
    CALLS["as the test ended"] = CALLS.total()


async def plainly(flow, argument=ORDER, children=(), **options):
    async with running(flow, *children, **options) as env:
        return await env.client.execute_workflow(flow.run, argument, **IDS)


async def approved(flow):
    async with running(flow) as env:
        handle = await env.client.start_workflow(flow.run, ORDER, **IDS)
        await env.sleep(60)
        await handle.signal("approve")
        return await handle.result()


async def queued(flow, *args):
    async with running(flow, shop.Parcel) as env:
        handle = await env.client.start_workflow(flow.run, args=args, **IDS)
        for item in ("lamp", "desk"):
            await handle.signal("add", item)
            await env.sleep(5)
        await handle.signal("close")
        return await handle.result()


def test_typo():
    assert asyncio.run(plainly(shop.TypoOnFailure)) == 5


async def test_typo_on_the_same_path():
    assert await plainly(shop.TypoOnFailure, Order(item="desk")) == 5


@pytest.mark.tenantkit_allow("hang/unregistered-activity")
async def test_typo_allowed():
    assert await plainly(shop.TypoOnFailure) == 5


async def test_swallowed():
    assert await plainly(shop.SwallowsCancellation) == 5


async def test_forgotten():
    assert await approved(shop.ForgetsEarlyApproval) == "approved"


async def test_expired():
    assert await approved(shop.ExpiresThoughApproved) == "approved"


async def test_reminder():
    with mock.patch.object(shop, "REMINDS", True):
        assert await approved(shop.BadReminder) == "approved"


async def test_spins():
    assert await approved(shop.Spins) == "packed"


async def test_total():
    assert await plainly(shop.LosesTotal, ["lamp", "desk"]) == 10


async def test_set():
    assert await plainly(shop.WalksASet, activities=[reserve, charge, pack, refund]) is None


async def test_set_of_names():
    assert await plainly(shop.PacksASet, ["lamp", "desk"]) is None


async def test_given_up():
    assert await plainly(shop.GivesUp) == "reserved"


async def test_amiss():
    assert await plainly(shop.Delegates, children=[shop.ContinuesAmiss]) is None


async def test_swallowed_before_a_child():
    assert await plainly(shop.StartsChildAnyway, children=[shop.Parcel]) == "packed"


async def test_handler():
    async with running(shop.CutsOffHandler) as env:
        handle = await env.client.start_workflow(shop.CutsOffHandler.run, ORDER, **IDS)
        await handle.execute_update("add", "desk")
        await handle.signal("approve")
        assert await handle.result() == 5


async def test_dropped():
    assert await queued(shop.DropsQueue) is None


async def test_sound_queue():
    assert await queued(shop.SoundQueue, [], False, 0) == 2


async def test_sound_hand_over():
    assert await plainly(shop.SoundHandOver) == "reserved"


async def test_sound_order():
    async with running(shop.SoundOrder) as env:
        policy = common.WorkflowIDConflictPolicy.FAIL
        start = client.WithStartWorkflowOperation(
            shop.SoundOrder.run, ORDER, id_conflict_policy=policy, **IDS
        )
        await env.client.execute_update_with_start_workflow(
            "approve", "kim", start_workflow_operation=start
        )
        assert await (await start.workflow_handle()).result() == "packed"
