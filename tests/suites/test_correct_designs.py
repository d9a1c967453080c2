"""Designs that look like bugs and are not, each beside the bug that it looks like."""

import asyncio
import contextlib
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from temporalio import activity, client, converter, workflow
from temporalio.exceptions import ActivityError, ApplicationError

from tenantkit import (
    Concurrency,
    ConcurrencySuite,
    IsolationSuite,
    Recovery,
    RecoverySuite,
    Tenant,
)
from tests.suites.shop import STORE, Shop, codes, has, save, step, verdicts_of, write

pytestmark = pytest.mark.slow

ALONE = "beside_others"


@activity.defn
async def submit(order: dict) -> str:
    write(order, "submitted")
    return uuid.uuid4().hex


@activity.defn
async def poll(ticket: str) -> None: ...


@activity.defn
async def renew(lease: str) -> None: ...


@workflow.defn
class PollsAndRenews:
    @workflow.run
    async def run(self, order: dict) -> str:
        renewing = asyncio.create_task(self.keep_lease(str(workflow.uuid4())))
        ticket = await step(submit, order)
        for _ in range(2):
            await asyncio.sleep(30)
            await step(poll, ticket)
        renewing.cancel()
        return "done"

    async def keep_lease(self, lease):
        while True:
            await asyncio.sleep(45)
            await step(renew, lease)


@pytest.mark.parametrize("rule", ["cache_changes_nothing", "crash_after_each_step"])
def test_polling_and_lease_renewal_are_no_repeated_steps(rule):
    assert codes(RecoverySuite, Shop(PollsAndRenews, submit, poll, renew), rule) == set()


@workflow.defn
class RetriesABlock:
    @workflow.run
    async def run(self, order: dict) -> str:
        while True:
            await step(save, order)
            with contextlib.suppress(ActivityError):
                await step(poll, "ticket", attempts=1)
                return "done"


def test_retrying_a_block_of_steps_is():
    found = codes(RecoverySuite, Shop(RetriesABlock, poll), "failure_before_each")
    assert found == {"recovery/step-repeated"}


@activity.defn
async def reserve(order: dict) -> None:
    write(order, "stock", reversible=True)


@activity.defn
async def release(order: dict) -> None:
    if has(order, "stock"):
        write(order, "release", undoes="stock")


@activity.defn
async def capture(order: dict) -> None:
    write(order, "payment")


@workflow.defn
class Saga:
    @workflow.run
    async def run(self, order: dict) -> str:
        try:
            await step(reserve, order)
            await step(capture, order)
            if STORE.get("undoes after the commit"):
                await step(save, order)
        except (ActivityError, asyncio.CancelledError):
            await asyncio.shield(step(release, order))
            raise
        await step(save, order)
        return "done"


@pytest.mark.parametrize("rule", ["failing_for_good", "cancellation_at_each"])
def test_a_saga_may_keep_what_it_has_committed(rule):
    steps = Saga, reserve, release, capture
    verdicts = verdicts_of(RecoverySuite, Shop(*steps, recovery=Recovery(commit=capture)), rule)

    assert codes(RecoverySuite, Shop(*steps), rule) == {"recovery/compensation-missed"}
    assert {verdict.status for verdict in verdicts} == {"held"}


def test_a_saga_may_not_undo_what_it_has_committed():
    class Undoing(Shop):
        def stubs(self, kit):
            STORE["undoes after the commit"] = True

    adapter = Undoing(Saga, reserve, release, capture, recovery=Recovery(commit=capture))
    assert codes(RecoverySuite, adapter, "failing_for_good") == {"recovery/commit-undone"}


@workflow.defn
class AwaitsAnAddress:
    address = ""

    @workflow.run
    async def run(self, order: dict) -> str:
        await workflow.wait_condition(lambda: self.address)
        await step(save, order)
        return "done"

    @workflow.update
    def send_to(self, address: str) -> None:
        self.address = address


class NamesTheTenantAtTheStart(client.Interceptor):
    def intercept_client(self, next):
        class Outbound(client.OutboundInterceptor):
            async def start_workflow(self, input):
                payload = converter.default().payload_converter.to_payload(input.args[0]["org"])
                input.headers = {"org": payload}
                return await super().start_workflow(input)

        return Outbound(next)


def test_an_update_need_not_name_a_tenant():
    class Updating(Shop):
        tenant_of = ["header:org"]
        client_options = {"interceptors": [NamesTheTenantAtTheStart()]}

        async def start(self, client, case):
            handle = await super().start(client, case)
            await handle.execute_update(AwaitsAnAddress.send_to, "1 High Street")
            return handle

    assert codes(IsolationSuite, Updating(AwaitsAnAddress), "every_hop") == set()


@activity.defn
async def compose(order: dict) -> str:
    write(order, f"draft-{uuid.uuid4()}")
    return uuid.uuid4().hex


@workflow.defn
class Composes:
    @workflow.run
    async def run(self, order: dict) -> dict:
        return {"text": await step(compose, order), "state": "done"}


def test_what_differs_with_no_other_tenant_is_left_out():
    verdicts = verdicts_of(IsolationSuite, Shop(Composes, compose), ALONE)
    assert [finding for verdict in verdicts for finding in verdict.findings] == []
    assert any("left out" in note for verdict in verdicts for note in verdict.notes)


@activity.defn
async def exchange_rate(currency: str) -> str:
    source = "cache" if currency in STORE else "bank"
    STORE[currency] = 1.1
    return source


@workflow.defn
class Converts:
    @workflow.run
    async def run(self, order: dict) -> str:
        await step(save, order)
        return await step(exchange_rate, "USD")


def test_a_public_cache_only_warns():
    verdicts = verdicts_of(IsolationSuite, Shop(Converts, exchange_rate), ALONE)
    assert {verdict.status for verdict in verdicts} == {"held"}
    assert {f.code for v in verdicts for f in v.findings} == {"isolation/shared-cache"}


@activity.defn
async def take(order: dict) -> bool:
    leases = STORE.setdefault(order["org"], {})
    holder = activity.info().workflow_id
    live = [other for other, since in leases.items() if time.time() - since < 300]
    if holder in live or len(live) < order["cap"]:
        leases[holder] = time.time()
        return True
    return False


@activity.defn
async def give(order: dict) -> None:
    STORE.get(order["org"], {}).pop(activity.info().workflow_id, None)


@workflow.defn
class Leases:
    @workflow.run
    async def run(self, order: dict) -> str:
        if not await step(take, order):
            return "busy"
        try:
            await step(save, order)
        finally:
            await asyncio.shield(step(give, order))
        return "done"


CAPPED = {
    "tenants": [Tenant("north", max_concurrent=2), Tenant("south", max_concurrent=2)],
    "concurrency": Concurrency(
        step=save, reclaim_after=timedelta(minutes=5), rejected=lambda result: result == "busy"
    ),
}


def test_a_lease_may_expire_by_the_machines_clock():
    real, virtual = (Shop(Leases, take, give, **CAPPED, virtual_clock=on) for on in (False, True))
    assert codes(ConcurrencySuite, real, "termination") == {"concurrency/permit-leak"}
    assert codes(ConcurrencySuite, virtual, "termination") == set()


async def test_the_machines_clock_is_virtual_only_within_the_scenario(tenant_harness):
    async with tenant_harness(Shop(virtual_clock=True)) as kit:
        await (await kit.start("north")).result()
        await kit.advance(timedelta(days=400))
        inside = datetime.now(UTC)
    assert (inside - datetime.now(UTC)).days in (399, 400)


@activity.defn
async def notify(order: dict) -> None:
    write(order, "mail", once=False)


@workflow.defn
class Notifies:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(notify, order)


@pytest.mark.parametrize(
    ("promise", "found"),
    [
        ({notify: "*/mail"}, set()),
        ({}, {"recovery/doubled-effect"}),
        ({notify: "*/letter"}, {"recovery/doubled-effect"}),
        ({save: "*/mail"}, {"recovery/doubled-effect"}),
    ],
)
def test_a_step_may_be_at_least_once_on_purpose(promise, found):
    adapter = Shop(Notifies, notify, recovery=Recovery(at_least_once=promise))
    assert codes(RecoverySuite, adapter, "lost_acknowledgement") == found


@workflow.defn
class WaitsForASweeper:
    swept = False

    @workflow.run
    async def run(self, order: dict) -> str:
        try:
            await step(save, order, attempts=1)
        except ActivityError:
            STORE[workflow.info().workflow_id] = "stuck"
            await workflow.wait_condition(lambda: self.swept)
            raise ApplicationError("closed by the sweeper") from None
        return "done"

    @workflow.signal
    def sweep(self) -> None:
        self.swept = True


@workflow.defn
class Sweeper:
    @workflow.run
    async def run(self, stuck: list[str]) -> None:
        for workflow_id in stuck:
            await workflow.get_external_workflow_handle(workflow_id).signal("sweep")


def test_a_sweeper_may_close_a_stuck_case():
    async def sweep(kit):
        await kit.execute_workflow(Sweeper, list(STORE))

    parts = {"others": [Sweeper], "shared": [Sweeper]}
    unswept = Shop(WaitsForASweeper, **parts)
    swept = Shop(WaitsForASweeper, **parts, recovery=Recovery(reconcile=sweep))
    assert codes(RecoverySuite, unswept, "failure_before_each") == {"recovery/never-finished"}
    assert codes(RecoverySuite, swept, "failure_before_each") == set()
