"""Counts retries against the rate limit. The loan itself books each step's first attempt."""

from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.directory import TenantDirectory
from activities.tenancy_client import TenancyClient
from workflows.prices import PRICES
from workflows.tenancy.messages import Retry


class RateLimitedRetries(Interceptor):
    def __init__(self, tenancy: TenancyClient, directory: TenantDirectory) -> None:
        self._tenancy = tenancy
        self._directory = directory

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self)

    async def admit(self, tenant_id: str, info: activity.Info) -> None:
        """Return if the retry may call out now. Otherwise have Temporal try again at its slot."""
        tenant = self._directory.get(tenant_id)
        retry = Retry(tenant_id, f"{info.workflow_run_id}/{info.activity_id}", info.attempt)
        wait: float = await self._tenancy.update_limits(
            tenant, "book_retry", retry, tenant.limits, returns=float
        )
        if wait:
            # Sleeping here would outlast the step's timeout, and hold one of the worker's slots.
            raise ApplicationError(
                "the rate limit holds this retry back",
                type="RateLimited",
                next_retry_delay=timedelta(seconds=wait),
            )


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, limit: RateLimitedRetries) -> None:
        super().__init__(next)
        self._limit = limit

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        if info.attempt > 1 and info.activity_type in PRICES:
            await self._limit.admit(input.args[0].tenant_id, info)
        return await super().execute_activity(input)
