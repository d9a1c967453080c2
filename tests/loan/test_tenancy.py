"""Tenants side by side, on the real activities. Leaving each block also runs its checks."""

import pytest

from activities.api import LoanApi
from activities.errors import LoanNotFound
from tenantkit import Fault
from tests.loan.adapter import LoanPlatform
from workflows.loan import LoanApproval

pytestmark = pytest.mark.asyncio


async def test_tenant_isolation(tenant_harness):
    """One person applies to two tenants, under the same application id."""
    platform = LoanPlatform()
    async with tenant_harness(platform, checks=["isolation"]) as kit:
        loans = [await kit.start("globex"), await kit.start("initech")]

        for loan in loans:
            assert (await loan.result()).approved
            [credit] = loan.calls("pull_credit")
            assert loan.case.canary in credit.result.applicant_name
            assert len(platform.services.store.records(loan.case.tenant.name, "decision")) == 1
        with pytest.raises(LoanNotFound):
            await LoanApi(kit.client(), platform.directory).status("acme", loans[0].case.key)


async def test_concurrency_cap(tenant_harness):
    async with tenant_harness(LoanPlatform(), checks=["concurrency"]) as kit:
        gate = kit.stub("verify_identity", tenant="acme").holds()
        loans = [await kit.start("acme") for _ in range(3)]
        await kit.checkpoint()

        stages = [await loan.query(LoanApproval.stage) for loan in loans]
        assert sorted(stages) == ["queued", "screening", "screening"]
        neighbour = await kit.start("globex")
        assert (await neighbour.result()).approved
        assert gate.held == 2

        gate.release()
        assert [(await loan.result()).approved for loan in loans] == [True] * 3


async def test_budget_enforcement(tenant_harness):
    """A loan costs 19 credits, and initech has 20."""
    platform = LoanPlatform()
    async with tenant_harness(platform, checks=["budget"]) as kit:
        first = await kit.start("initech")
        assert (await first.result()).approved

        second, neighbour = await kit.start("initech"), await kit.start("globex")

        assert (await second.result()).outcome == "budget_exhausted"
        assert second.calls("verify_identity") == []
        assert (await neighbour.result()).approved
        assert await LoanApi(kit.client(), platform.directory).spent("initech") == 19


async def test_routing_policy(tenant_harness):
    async with tenant_harness(LoanPlatform(), checks=["residency"]) as kit:
        loans = {"eu": await kit.start("acme"), "us": await kit.start("globex")}

        for region, loan in loans.items():
            await loan.result()
            queues = {call.task_queue for call in loan.calls()}
            assert queues == {f"loans-{region}", f"models-{region}"}
            [check] = loan.calls("compliance_check")
            assert check.result.endpoint == f"local://models-{region}"


async def test_reviewer_queue(tenant_harness):
    async with tenant_harness(LoanPlatform(), checks=["review", "isolation"]) as kit:
        enterprise = await kit.start("acme", review=True)
        standard = await kit.start("globex", review=True)
        await kit.settle()
        assert await enterprise.pool() == "acme-dedicated"
        assert await standard.pool() == "shared-us"

        assert "another tenant" in await standard.decide(approve=True, tenant="initech")
        assert "another pool" in await enterprise.decide(approve=True, pool="shared-us")
        assert await enterprise.decide(approve=True) is None
        assert await standard.decide(approve=False) is None

        assert (await enterprise.result()).outcome == "approved"
        assert (await standard.result()).outcome == "denied"


async def test_a_retry_waits_for_a_slot_of_the_rate_limit(tenant_harness):
    async with tenant_harness(LoanPlatform(calls_per_minute=1), checks=["rate"]) as kit:
        kit.inject(Fault("fail-after", "verify_identity"))
        loan = await kit.start("acme")

        assert (await loan.result()).approved
        first, put_off, retry = loan.calls("verify_identity")
        assert (put_off.status, retry.status) == ("failed", "completed")
        assert 60 < (retry.started - first.started).total_seconds() < 70
