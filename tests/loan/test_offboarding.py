"""What deleting a tenant does to the state that only the loan platform's own API shows."""

import pytest

from activities.api import LoanApi
from activities.directory import shared_pool
from activities.errors import UnknownTenant
from activities.tenancy_client import TenancyClient
from tests.loan.adapter import LoanPlatform


async def test_its_reviews_leave_the_shared_pool_and_it_can_submit_no_more(tenant_harness):
    async with tenant_harness(LoanPlatform(), checks=[]) as kit:
        platform, client = kit.adapter, kit.client()
        loans = [await kit.start(tenant, review=True) for tenant in ("globex", "initech")]
        for loan in loans:
            await loan.reaches_review()
        await platform.delete_tenant(client, loans[0].case.tenant)

        pending = await TenancyClient(client, platform.directory).pending(shared_pool("us"))
        assert [review.tenant_id for review in pending] == ["initech"]
        application = platform.application(loans[0].case)
        with pytest.raises(UnknownTenant):
            await LoanApi(client, platform.directory).submit("globex", application)
