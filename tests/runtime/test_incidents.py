"""An exported history becomes the first half of a test."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio.exceptions import ApplicationError

from tenantkit import Fault, Harness, Stuck, UsageError
from tenantkit.histories import read_histories, record_history
from tests.platforms.billing.full_adapter import Platform as Billing
from tests.runtime.incident_flows import Appraisal, Claim, RewrittenClaim, look_up

TODAY = {"workflows": [Claim, Appraisal], "activities": [look_up]}
RECORDED = [
    "Ada",
    "last year's policy",
    "ApplicationError for weather",
    "TimeoutError for police report",
    "last year's rate",
    "last year's appraisal",
    "day 1: photos",
    "reminded",
]


@pytest.fixture(scope="module")
def incident(tmp_path_factory):
    async def happen():
        async with Harness(**TODAY) as kit:
            kit.stub(look_up).runs(lambda what: f"last year's {what}")
            kit.stub(look_up, when=lambda what: what == "weather").raises(ApplicationError("down"))
            kit.inject(Fault("hang", look_up, nth=3))
            kit.stub(Appraisal).returns("last year's appraisal")
            claim = await kit.start_workflow(Claim, "Ada")
            await kit.advance(timedelta(days=1))
            await claim.update(Claim.amend, "photos")
            await kit.advance(timedelta(days=2))
            await claim.signal(Claim.close, "settled")
            await claim.result()
        return record_history(kit.histories[0], tmp_path_factory.mktemp("incident"))

    return asyncio.run(happen())


def before_the_signal(path):
    [history] = read_histories([path])
    signalled = "workflow_execution_signaled_event_attributes"
    return next(event.event_id for event in history.events if event.HasField(signalled)) - 1


async def test_the_whole_incident_happens_again(tenant_harness, incident):
    async with tenant_harness(**TODAY) as kit:
        claim = await kit.rerun(incident)

        assert await claim.result() == [*RECORDED, "day 3: settled", "last year's payout"]


async def test_an_export_that_lacks_its_id_happens_again_too(tenant_harness, incident):
    [history] = read_histories([incident])
    async with tenant_harness(**TODAY) as kit:
        claim = await kit.rerun(replace(history, workflow_id=""), until_event=7)

    assert claim.workflow_id == "incident"
    assert [call.stubbed for call in kit.trace.calls[:2]] == [True, False]


async def test_two_continuations_do_not_affect_each_other(tenant_harness, incident):
    async def go_on(days, why):
        async with tenant_harness(**TODAY) as kit:
            claim = await kit.rerun(incident, until_event=before_the_signal(incident))
            await kit.advance(timedelta(days=days))
            await claim.signal(Claim.close, why)
            return await claim.result()

    assert await go_on(5, "withdrawn") == [*RECORDED, "day 7: withdrawn", "today's payout"]
    assert await go_on(0, "paid") == [*RECORDED, "day 2: paid", "today's payout"]


async def test_code_that_takes_another_path_is_reported(tenant_harness, incident):
    with pytest.raises(Stuck, match=r"incident/diverged.*has not called look_up"):
        async with tenant_harness(workflows=[RewrittenClaim]) as kit:
            await kit.rerun(incident)


async def test_bad_input_is_named(tenant_harness, incident, tmp_path):
    (tmp_path / "login.json").write_text("<html>Sign in</html>")
    async with tenant_harness(**TODAY) as kit:
        with pytest.raises(UsageError, match="until_event must be from 1 to"):
            await kit.rerun(incident, until_event=9999)
        with pytest.raises(UsageError, match="cannot be rerun"):
            await kit.rerun(tmp_path / "login.json")


async def test_headers_and_encrypted_payloads_come_back(tenant_harness):
    async with tenant_harness(Billing()) as kit:
        await (await kit.start("acme-eu")).result()
    [collection] = [history for history in kit.histories if history.workflow_type == "Collection"]

    async with tenant_harness(Billing()) as kit:
        await (await kit.rerun(collection, until_event=7)).result()

    assert [(c.name, c.tenant, c.stubbed) for c in kit.trace.calls] == [
        ("hold_funds", "acme-eu", True),
        ("capture", "acme-eu", False),
    ]
    assert [(effect.tenant, effect.key) for effect in kit.trace.effects] == [
        ("acme-eu", "case-1/capture")
    ]
