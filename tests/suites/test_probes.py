"""Whatever a rule sets out to try is tried, or is named as a gap."""

import httpx
import pytest
from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

import tenantkit
from tenantkit import Concurrency, Destination, Size, Tenant
from tests.observers.sender import Sender
from tests.suites.shop import STORE, Shop, codes, save, step, verdicts_of

NOT_TRIED = "suite/not-tried"
HOSTS = [Destination(f"*.{region}.test", region=region) for region in ("eu", "us")]


def post(host, order):
    with httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(204))) as client:
        client.post(f"http://{host}.test", content=order["note"])


@pytest.mark.parametrize(("spare", "expected"), [(None, set()), ("us", {"residency/destination"})])
def test_an_outage_reaches_a_steps_second_endpoint(spare, expected):
    def send(order):
        post(f"login.{order['region']}", order)
        try:
            post(f"model.{order['region']}", order)
        except httpx.ConnectError:
            post(f"spare.{spare or order['region']}", order)

    assert codes(tenantkit.ResidencySuite, Sender(send, *HOSTS), "retries") == expected


def test_an_outage_lasts_until_a_steps_last_attempt():
    def send(order):
        post("model.us" if activity.info().attempt == 3 else f"model.{order['region']}", order)

    found = codes(tenantkit.ResidencySuite, Sender(send, *HOSTS), "retries")

    assert found == {"residency/destination"}


@workflow.defn
class Continues:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step("send", order)
        if workflow.info().is_continue_as_new_suggested() and not order.get("again"):
            workflow.continue_as_new(order | {"again": True}, task_queue=order["next"])


@pytest.mark.parametrize(("queue", "is_found"), [(None, False), ("q-eu", True)])
def test_each_regions_next_run_stays_there(queue, is_found):
    class Continuing(Sender):
        flow = Continues

        def order(self, case):
            return super().order(case) | {"next": queue}

    found = codes(tenantkit.ResidencySuite, Continuing(print), "ordinary")

    assert ("residency/workflow" in found, bool(found)) == (is_found, is_found)


def test_a_fallback_to_an_undeclared_host_is_not_dropped():
    def send(order):
        try:
            post(f"model.{order['region']}", order)
        except httpx.ConnectError:
            post("elsewhere", order)

    found = codes(tenantkit.ResidencySuite, Sender(send, *HOSTS), "retries")

    assert "residency/unknown-destination" in found


@pytest.mark.parametrize(
    ("longest", "strays_above", "expected"),
    [(10_000, 10_000, set()), (10_000, 2_000, {"residency/destination"}), (20, 20, {NOT_TRIED})],
)
def test_the_largest_input_that_the_platform_takes_is_tried(longest, strays_above, expected):
    def send(order):
        if len(order["note"]) > longest:
            raise ApplicationError("too long", non_retryable=True)
        post("model.us" if len(order["note"]) > strays_above else f"model.{order['region']}", order)

    assert codes(tenantkit.ResidencySuite, Sender(send, *HOSTS), "ordinary") == expected


def test_a_hook_that_breaks_under_a_probe_is_a_gap():
    class Fragile(Sender):
        def outcome(self, result):
            if len(self.memory["note"]) > 1000:
                raise ValueError("see https://user:hunter2@logs.test/secret")
            return result

    adapter = Fragile(lambda order: post(f"model.{order['region']}", order), *HOSTS)

    [gap] = (
        f for v in verdicts_of(tenantkit.ResidencySuite, adapter, "ordinary") for f in v.findings
    )

    assert (gap.code, gap.severity) == (NOT_TRIED, "inconclusive")
    assert gap.message == "the scenario with a large input broke off"
    assert "ValueError: see https://logs.test/…" in gap.detail


@workflow.defn
class CannotContinue:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(save, order)
        if workflow.info().is_continue_as_new_suggested():
            raise ApplicationError("not written yet")


def test_a_case_that_fails_when_told_to_continue_has_changed_and_leaves_a_gap():
    found = codes(tenantkit.IsolationSuite, Shop(CannotContinue), "every_hop")
    assert found == {NOT_TRIED, "recovery/outcome-changed"}


@activity.defn
async def is_new(order: dict) -> bool:
    return order["org"] not in STORE


@activity.defn
async def enrol(order: dict) -> None: ...


@workflow.defn
class EnrolsOnce:
    @workflow.run
    async def run(self, order: dict) -> None:
        if await step(is_new, order):
            await step(enrol, order)
        await step(save, order)


class Enrolling(Shop):
    """Only a tenant's first case enrols it, whatever comes of that case."""

    def __init__(self):
        super().__init__(EnrolsOnce, is_new, enrol)

    async def start(self, client, case):
        if case.key != "case-1":
            STORE[case.tenant.name] = True
        return await super().start(client, case)


def test_a_step_of_the_first_case_alone_gets_its_fault():
    suite = type("Suite", (tenantkit.IsolationSuite,), {"adapter": Enrolling()})()

    verdicts, traces = suite.examine("test_no_leak_when_a_step_fails")

    assert {verdict.status for verdict in verdicts} == {"held"}
    assert {f.step for trace in traces for f in trace.faults} == {"is_new", "enrol", "save"}


def test_a_fault_that_never_fires_is_a_gap_though_another_does():
    class Own(tenantkit.Suite):
        @tenantkit.rule(sees=[])
        async def test_both_fail(self, lab):
            async with lab.scenario() as kit:
                kit.inject(*(tenantkit.Fault("fail-for-good", name) for name in (enrol, save)))
                await lab.run_case(kit, lab.tenants[0])

    assert codes(Own, Enrolling(), "both_fail") == {"fault/never-fired"}


@workflow.defn
class Divides:
    @workflow.run
    async def run(self, order: dict) -> float:
        await step(save, order)
        return 1 / order.get("parts", 1)


def test_a_size_at_which_a_case_gets_stuck_is_a_gap():
    class Regional(Shop):
        tenants = [Tenant("north", region="eu"), Tenant("south", region="us")]
        regions = {"eu": ["q-eu"], "us": ["q-us"]}
        anywhere = ["q"]

    adapter = Regional(Divides, sizes=[Size("parts", up_to=1)])

    verdicts = verdicts_of(tenantkit.ResidencySuite, adapter, "every_size")

    gaps = [f.message for v in verdicts for f in v.findings if f.code == NOT_TRIED]
    assert gaps == [f"{name}'s case with parts=0 broke off" for name in ("north", "south")]


@activity.defn
async def take(order: dict) -> bool:
    holders = STORE.setdefault(order["org"], [])
    if order["key"] not in holders and len(holders) < order["cap"]:
        holders.append(order["key"])
    return order["key"] in holders


@activity.defn
async def give_back(order: dict) -> None:
    if activity.info().attempt == 1 or not order.get("forgets"):
        STORE[order["org"]].remove(order["key"])


@workflow.defn
class Capped:
    @workflow.run
    async def run(self, order: dict) -> str:
        if not await step(take, order):
            return "full"
        await step(save, order)
        await step(give_back, order)
        return "done"


@pytest.mark.parametrize(("forgets", "expected"), [(0, set()), (1, {"concurrency/permit-leak"})])
def test_the_permits_of_a_large_cap_are_counted(forgets, expected):
    parts = {
        "tenants": [Tenant("north", max_concurrent=101)],  # The least that is never filled.
        "concurrency": Concurrency(step=save, rejected=lambda result: result == "full"),
    }
    adapter = Shop(Capped, take, give_back, **parts)

    found = codes(tenantkit.RecoverySuite, adapter, "failure_before", cases=[{"forgets": forgets}])

    assert found == expected


@pytest.mark.parametrize(("region", "expected"), [("eu", set()), ("us", {"residency/workflow"})])
def test_recovery_judges_the_tenants_that_have_a_region(region, expected):
    tenants = [Tenant("north", region=region), Tenant("south")]
    adapter = Shop(tenants=tenants, regions={"eu": ["q"], "us": ["q-us"]})

    assert (
        codes(tenantkit.RecoverySuite, adapter, "failure_before") - {"residency/activity"}
        == expected
    )
