"""What the test frameworks of Temporal's Go and Java SDKs offer."""

from datetime import UTC, datetime, timedelta

import pytest
from temporalio import workflow
from temporalio.exceptions import WorkflowAlreadyStartedError

from tenantkit import CheckFailed, UsageError
from tests.suites.shop import Saves, save

ORDER = {"org": "north", "key": "1", "note": ""}


@pytest.mark.parametrize(
    ("runs", "set_up", "found"),
    [
        (0, lambda stub: stub.optional(), set()),
        (0, lambda stub: stub.expects(calls=0), set()),
        (2, lambda stub: stub.expects(calls=2), set()),
        (1, lambda stub: stub.expects(calls=2), {"stub/wrong-count"}),
        (1, lambda stub: stub.expects(calls=0), {"stub/wrong-count"}),
    ],
)
async def test_a_stub_may_be_optional_or_count_its_calls(tenant_harness, runs, set_up, found):
    codes = set()
    try:
        async with tenant_harness(workflows=[Saves], activities=[save]) as kit:
            set_up(kit.stub(save).returns())
            for _ in range(runs):
                await kit.execute_workflow(Saves, ORDER)
    except CheckFailed as error:
        codes = error.codes
    assert codes == found


@workflow.defn(sandboxed=False)
class Tells:
    @workflow.run
    async def run(self) -> str:
        ledger = workflow.get_external_workflow_handle(f"ledger-{workflow.uuid4()}")
        await ledger.signal("add", 5)
        await ledger.cancel()
        try:
            await workflow.execute_child_workflow(Saves.run, ORDER)
        except WorkflowAlreadyStartedError:
            return "refused"
        return "started"


async def test_outside_workflows_and_a_child_that_fails_to_start(on_each_server):
    async with on_each_server(workflows=[Tells, Saves], activities=[save]) as kit:
        kit.stub_external("ledger-*").expects(calls=2)
        kit.stub(Saves).fails_to_start()

        assert await kit.execute_workflow(Tells) == "refused"
        assert [call.args for call in kit.calls("ledger-*")] == [("add", 5), ()]
    assert [run.workflow_type for run in kit.trace.runs] == ["Tells"]


@workflow.defn(sandboxed=False)
class Reports:
    @workflow.run
    async def run(self) -> list:
        side = "new" if workflow.patched("totals") else "old"
        await workflow.sleep(1)
        return [workflow.now().date().isoformat(), side, workflow.get_last_completion_result()]


async def test_the_start_time_the_old_side_of_a_patch_and_the_last_result(tenant_harness):
    leap_day = datetime(2096, 2, 29, 12, tzinfo=UTC)
    async with tenant_harness(
        workflows=[Reports], start_time=leap_day, unpatched=["totals"]
    ) as kit:
        result = await kit.execute_workflow(Reports, last_result={"sum": 3})

    assert result == ["2096-02-29", "old", {"sum": 3}]
    assert [(v.check, v.findings) for v in kit.verdicts] == [("replay", ())]


async def test_a_patch_that_no_workflow_asks_for_is_reported(tenant_harness):
    async def run():
        async with tenant_harness(workflows=[Reports], unpatched=["total"]) as kit:
            assert (await kit.execute_workflow(Reports))[1:] == ["new", None]

    with pytest.raises(CheckFailed, match=r"stub/unused.*'total'"):
        await run()


def test_a_start_time_cannot_be_in_the_past(tenant_harness):
    with pytest.raises(UsageError, match="must lie ahead"):
        tenant_harness(workflows=[Reports], start_time=datetime.now(UTC) - timedelta(days=1))


async def test_the_last_result_on_a_real_server(tenant_harness, on_dev):
    async with tenant_harness(workflows=[Reports], settings=on_dev) as kit:
        assert (await kit.execute_workflow(Reports, last_result=7))[2] == 7
