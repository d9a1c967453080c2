"""Nothing holds on too little, and nothing that is declared matches nothing in silence."""

import dataclasses
import sqlite3

import pytest
from temporalio import activity, converter, workflow
from temporalio.api.common.v1 import Payload
from temporalio.exceptions import ApplicationError

import tenantkit
from tenantkit import (
    Budget,
    CheckFailed,
    Effect,
    Inconclusive,
    IsolationSuite,
    RecoverySuite,
    Tenant,
    UsageError,
)
from tenantkit.adapter import policy_of
from tenantkit.checks.budget.check import check_budget
from tests.suites.shop import ROWS, STORE, Saves, Shop, codes, save, step, verdicts_of


async def found_by(kit, *tenants):
    """The codes with which a scenario of one case for each of these tenants fails."""
    try:
        async with kit:
            for tenant in tenants or ("north", "south"):
                await (await kit.start(tenant)).result()
    except CheckFailed as error:
        return {finding.code for finding in error.findings}
    return set()


def test_effects_that_name_no_tenant_are_reported():
    class Prefixed(Shop):
        def effects(self):
            return [dataclasses.replace(effect, tenant=f"org_{effect.tenant}") for effect in ROWS]

    found = codes(RecoverySuite, Prefixed(), "lost_acknowledgement")
    assert found == {"recovery/no-effects", "adapter/unmatched"}


@activity.defn
async def refuse(order: dict) -> None:
    raise ApplicationError("no", non_retryable=True)


@workflow.defn
class DiesAtOnce:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(refuse, order)


def test_isolation_does_not_hold_when_every_case_dies():
    found = codes(IsolationSuite, Shop(DiesAtOnce, refuse), "one_after_another")
    assert found == {"suite/no-clean-run"}


@activity.defn
async def admit_the_first(order: dict) -> None:
    if STORE.setdefault("first", order["org"]) != order["org"]:
        raise ApplicationError("busy", non_retryable=True)


@workflow.defn
class ServesOneTenant:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(admit_the_first, order)


@activity.defn(name="admit_the_first")
async def admit_the_north(order: dict) -> None:
    if order["org"] != "north":
        raise ApplicationError("unknown", non_retryable=True)


@pytest.mark.parametrize(
    ("admit", "code"),
    [(admit_the_north, "suite/no-clean-run"), (admit_the_first, "isolation/interference")],
)
def test_isolation_does_not_hold_when_tenants_never_met(admit, code):
    assert codes(IsolationSuite, Shop(ServesOneTenant, admit), "one_after_another") == {code}


@pytest.mark.parametrize("plants", [True, False])
async def test_isolation_holds_only_once_a_canary_is_planted(tenant_harness, plants):
    kit = tenant_harness(Shop())
    try:
        async with kit:
            for name in ("north", "south"):
                note = kit.canary(name) if plants else "hello"
                await kit.execute_workflow(Saves, {"org": name, "key": "1", "note": note})
    except Inconclusive:
        pass
    assert kit.verdicts[0].status == ("held" if plants else "inconclusive")


async def test_what_may_be_for_another_path_is_not_said_to_match_nothing(tenant_harness):
    adapter = Shop(tenant_of=["input:0.org", "column:org"], filters_in_code=["save"])
    async with tenant_harness(adapter) as kit:
        await (await kit.start("north")).result()

    assert [verdict.unmatched for verdict in kit.verdicts if verdict.check == "isolation"] == [()]


async def test_a_wrong_locator_does_not_turn_the_default_checks_off(tenant_harness):
    async def run():
        async with tenant_harness(Shop(tenant_of=["input:0.orgg"])) as kit:
            await kit.execute_workflow(Saves, {"org": "north", "key": "1", "note": ""})

    with pytest.raises(Inconclusive, match=r"Did you mean 'input:0\.org'"):
        await run()


PAYING = [Tenant("north", budget=1), Tenant("south", budget=1)]


async def test_a_misspelt_step_is_reported_with_the_right_name(tenant_harness):
    budget = Budget(costs={save: 1, "savee": 5}, stopped=lambda result: False)
    kit = tenant_harness(Shop(tenants=PAYING, budget=budget), checks=["budget"])
    assert await found_by(kit) == {"adapter/unmatched"}
    assert "'save'" in kit.verdicts[0].findings[0].message


async def test_a_predicate_that_always_raises_is_an_error(tenant_harness):
    budget = Budget(costs={save: 1}, stopped=lambda result: result["state"] == "broke")
    with pytest.raises(UsageError, match=r"`budget\.stopped` raised on every call.*TypeError"):
        await found_by(tenant_harness(Shop(tenants=PAYING, budget=budget), checks=["budget"]))


async def test_a_misspelt_step_in_calls_is_refused(tenant_harness):
    async with tenant_harness(Shop()) as kit:
        run = await kit.start("north")
        await run.result()
        with pytest.raises(UsageError, match="'save'"):
            run.calls("savee")


def test_a_misspelt_suite_setting_is_refused_and_a_helper_is_not():
    with pytest.raises(UsageError, match="did you mean `extra_checks`"):
        codes(IsolationSuite, Shop(), "one_after_another", extra_check=[])
    assert codes(IsolationSuite, Shop(), "one_after_another", database="orders") == set()


def test_what_no_test_bears_out_is_listed_once(pytester):
    pytester.makepyfile("""
        import pytest
        from tests.suites.shop import Saves, Shop

        @pytest.mark.parametrize("more", [{}, {"account": "north"}])
        async def test_it(tenant_harness, more):
            adapter = Shop(tenant_of=["input:0.org", "input:0.account", "header:x-tenant"])
            async with tenant_harness(adapter) as kit:
                await (await kit.start("north", **more)).result()
    """)
    result = pytester.runpytest_inprocess()
    result.assert_outcomes(passed=2)
    assert [line for line in result.outlines if "matched nothing" in line] == [
        "Shop (isolation): the locator 'header:x-tenant' matched nothing"
    ]


def test_a_users_check_on_the_clean_run_shows_in_every_rule():
    def dislikes_one_case(trace, policy):
        findings = [tenantkit.Finding("house/alone", "one case")] * (len(trace.cases) == 1)
        return tenantkit.Verdict("house", tuple(findings))

    adapter, checks = Shop(), [dislikes_one_case]
    for rule in ("at_once", "every_hop"):
        assert codes(IsolationSuite, adapter, rule, extra_checks=checks) == {"house/alone"}


class Opaque:
    __slots__ = ()


@pytest.mark.parametrize(("kind", "found"), [("row", {"isolation/foreign-data"}), ("opaque", None)])
async def test_an_effects_data_is_read_or_counted_as_unread(tenant_harness, kind, found):
    class Rows(Shop):
        def effects(self):
            database = sqlite3.connect(":memory:")
            database.row_factory = sqlite3.Row
            row = database.execute("SELECT ? AS note", [ROWS[0].data]).fetchone()
            database.close()
            return [Effect("south", "copy", data=row if kind == "row" else Opaque())]

    kit = tenant_harness(Rows())
    assert await found_by(kit) == (found or {"isolation/unreadable-payload"})


@workflow.defn
class LeaksAside:
    @workflow.run
    async def run(self, order: dict) -> None:
        first = STORE.setdefault("first", order)["note"]
        if STORE["how"] == "summary":
            await workflow.sleep(1, summary=first)
        elif not workflow.info().parent:
            await workflow.execute_child_workflow(LeaksAside.run, order | {"copy": first * 200})


class Leaking(Shop):
    def stubs(self, kit):
        STORE["how"] = self.how


async def test_a_summary_is_read(tenant_harness):
    kit = tenant_harness(Leaking(LeaksAside, how="summary"))
    assert await found_by(kit) == {"isolation/foreign-data"}


@pytest.mark.skipif(not hasattr(converter, "ExternalStorage"), reason="the SDK is too old")
async def test_an_externally_stored_payload_is_read_or_counted_as_unread(tenant_harness, tmp_path):
    from tenantkit.histories import record_history
    from tenantkit.replay import audit_histories

    class Shelf(converter.StorageDriver):
        stored = []

        def name(self):
            return "shelf"

        async def store(self, context, payloads):
            self.stored += [payload.SerializeToString() for payload in payloads]
            places = range(len(self.stored) - len(payloads), len(self.stored))
            return [converter.StorageDriverClaim({"at": str(place)}) for place in places]

        async def retrieve(self, context, claims):
            return [Payload.FromString(self.stored[int(c.claim_data["at"])]) for c in claims]

    storage = converter.ExternalStorage(drivers=[Shelf()], payload_size_threshold=1000)
    storing = dataclasses.replace(converter.default(), external_storage=storage)
    adapter = Leaking(LeaksAside, how="child", client_options={"data_converter": storing})
    kit = tenant_harness(adapter, checks=["isolation"])
    assert await found_by(kit) == {"isolation/foreign-data"}

    file = record_history(kit.histories[0], tmp_path)
    policy = tenantkit.Policy(tenants=adapter.tenants, tenant_of=adapter.tenant_of)
    for given, status in ((storing, "ok"), (None, "inconclusive")):
        [result] = [r async for r in audit_histories(file, policy, data_converter=given)]
        assert result.status == status, result.findings


@activity.defn
async def hand_off(order: dict) -> None:
    STORE["token"] = activity.info().task_token
    activity.raise_complete_async()


@workflow.defn
class PaysLater:
    @workflow.run
    async def run(self, order: dict) -> None:
        await step(hand_off, order)


async def test_a_step_that_completes_asynchronously_is_paid_for(tenant_harness, tmp_path):
    costs = {hand_off: lambda call: len(call.args[0]["org"])}
    adapter = Shop(PaysLater, hand_off, tenants=PAYING, budget=Budget(costs=costs, stopped=bool))
    async with tenant_harness(adapter, checks=[]) as kit:
        run = await kit.start("north")
        await kit.settle()
        await kit.client().get_async_activity_handle(task_token=STORE["token"]).complete(None)
        await run.result()
    tenantkit.save_trace(kit.trace, tmp_path / "trace.json")

    for trace in (kit.trace, tenantkit.load_trace(tmp_path / "trace.json")):
        findings = check_budget(trace, policy_of(adapter)).findings
        assert [finding.code for finding in findings] == ["budget/overspent"]


@workflow.defn
class Pokes:
    pokes = 0

    @workflow.run
    async def run(self, order: dict) -> None:
        if target := order.get("target"):
            await workflow.get_external_workflow_handle(target).signal("poke", {"org": "south"})
        else:
            await workflow.wait_condition(lambda: self.pokes == 2)

    @workflow.signal
    def poke(self, sender: dict) -> None:
        self.pokes += 1

    @workflow.update
    def nudge(self) -> None: ...


async def test_a_signal_from_the_test_exempts_no_other_of_its_name(tenant_harness):
    class Poking(Shop):
        def act_as(self, client, actor, case):
            handle = client.get_workflow_handle(case.workflow_id)
            return {"poke": lambda: handle.signal("poke", {"org": actor.name})}

    async def poked(by_a_workflow):
        async with tenant_harness(Poking(Pokes), checks=["isolation"]) as kit:
            run = await kit.start("north")
            await run.act_as("south", "poke")
            if by_a_workflow:
                await (await kit.start("south", target=run.workflow_id)).result()

    await poked(by_a_workflow=False)
    with pytest.raises(CheckFailed, match="poke") as caught:
        await poked(by_a_workflow=True)
    assert "north/case-1" in {p.workflow_id for f in caught.value.findings for p in f.places}


async def test_an_updates_envelope_has_its_workflow_id(tenant_harness):
    seen = set()

    def by_id(envelope):
        seen.add((envelope.name, envelope.workflow_id))
        return envelope.workflow_id.partition("/")[0] or None

    class Nudging(Shop):
        async def start(self, client, case):
            handle = await super().start(client, case)
            await handle.execute_update("nudge")
            return handle

    async with tenant_harness(Nudging(Pokes, tenant_of=[by_id])) as kit:
        await kit.start("north")
    assert {workflow_id for name, workflow_id in seen if name == "nudge"} == {"north/case-1"}


@pytest.mark.parametrize(("region", "found"), [("eu", set()), ("us", {"residency/workflow"})])
async def test_region_of_may_be_async(tenant_harness, region, found):
    class Placed(Shop):
        tenants = [Tenant("north", region="eu"), Tenant("south", region="eu")]

        async def region_of(self, namespace, task_queue):
            return region

    assert await found_by(tenant_harness(Placed())) - {"residency/activity"} == found


def test_a_rule_whose_faults_never_fire_does_not_hold(monkeypatch):
    monkeypatch.setattr(tenantkit.Harness, "inject", lambda *faults: None)
    verdicts = verdicts_of(RecoverySuite, Shop(), "failure_before")
    assert [f.code for verdict in verdicts for f in verdict.findings] == ["fault/never-fired"]
