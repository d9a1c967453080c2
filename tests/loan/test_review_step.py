"""The step that opens a review, alone. It talks to the pool's workflow, so it needs a server."""

from unittest.mock import patch

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from activities.reviews import ReviewActivities
from activities.tenancy_client import TenancyClient
from tests.loan.adapter import LoanPlatform
from workflows.models import ReviewTicket
from workflows.tenancy.messages import PendingReview

pytestmark = pytest.mark.asyncio

TICKET = ReviewTicket("acme", "loan-7", "acme-dedicated")


async def human_review(kit, ticket):
    step = ReviewActivities(kit.client(), kit.adapter.directory).human_review
    await ActivityEnvironment().run(step, ticket)


async def queue_of(kit, pool_id):
    directory = kit.adapter.directory
    return await TenancyClient(kit.client(), directory).pending(directory.pool(pool_id))


async def test_human_review_success(tenant_harness):
    async with tenant_harness(LoanPlatform(), checks=["replay"]) as kit:
        await human_review(kit, TICKET)

        assert await queue_of(kit, "acme-dedicated") == [PendingReview("acme", "loan-7")]


async def test_human_review_invalid_input(tenant_harness):
    refusals = {
        ReviewTicket("nobody", "loan-7", "acme-dedicated"): "unknown tenant",
        ReviewTicket("acme", "", "acme-dedicated"): "application_id",
        ReviewTicket("globex", "loan-7", "acme-dedicated"): "not the tenant's reviewer pool",
    }
    async with tenant_harness(LoanPlatform()) as kit:
        for ticket, reason in refusals.items():
            with pytest.raises(ApplicationError, match=reason) as refusal:
                await human_review(kit, ticket)
            assert refusal.value.non_retryable

        assert await queue_of(kit, "acme-dedicated") == []


async def test_human_review_transient_failure(tenant_harness):
    """The pool takes the ticket but its answer is lost, so the step runs twice."""
    update_pool = TenancyClient.update_pool

    async def lose_the_answer(*args):
        await update_pool(*args)
        raise ConnectionError("down")

    async with tenant_harness(LoanPlatform(), checks=["replay"]) as kit:
        with (
            patch.object(TenancyClient, "update_pool", lose_the_answer),
            pytest.raises(ConnectionError),
        ):
            await human_review(kit, TICKET)

        await human_review(kit, TICKET)

        assert await queue_of(kit, "acme-dedicated") == [PendingReview("acme", "loan-7")]
