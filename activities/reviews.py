"""Keeps a review's place on its pool's queue. The loan, not an activity, waits for the person."""

from temporalio import activity
from temporalio.client import Client

from activities.directory import TenantDirectory
from activities.logs import log_step
from activities.tenancy_client import TenancyClient
from activities.validation import require, require_id
from workflows.models import ReviewTicket


class ReviewActivities:
    def __init__(self, client: Client, directory: TenantDirectory) -> None:
        self._directory = directory
        self._tenancy = TenancyClient(client, directory)

    @activity.defn
    async def human_review(self, ticket: ReviewTicket) -> None:
        tenant = self._directory.get(ticket.tenant_id)
        require_id(ticket.application_id, "application_id")
        require(ticket.reviewer_pool_id == tenant.pool.pool_id, "not the tenant's reviewer pool")
        await self._tell_pool("open", ticket)

    @activity.defn
    async def escalate_review(self, ticket: ReviewTicket) -> None:
        await self._tell_pool("escalate", ticket)

    @activity.defn
    async def close_review(self, ticket: ReviewTicket) -> None:
        await self._tell_pool("close", ticket)

    async def _tell_pool(self, update: str, ticket: ReviewTicket) -> None:
        pool = self._directory.pool(ticket.reviewer_pool_id)
        await self._tenancy.update_pool(pool, update, ticket)
        log_step(f"{update}_review", ticket.tenant_id, ticket.application_id, pool=pool.pool_id)
