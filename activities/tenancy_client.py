"""Reaches the tenancy workflows, starting each on first use."""

import asyncio
from typing import Any, TypeVar, cast

from temporalio.client import Client, WithStartWorkflowOperation, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from activities.directory import Pool, TenantDirectory, TenantSettings
from activities.errors import Refused
from workflows.routing import limits_workflow_id, loan_queue, pool_workflow_id
from workflows.tenancy.messages import REFUSAL, PendingReview
from workflows.tenancy.state import LimitsState, PoolState

T = TypeVar("T")

# The server can hold back a run that has just continued as new, and refuses queries meanwhile.
_QUERY_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6)


class TenancyClient:
    def __init__(self, client: Client, directory: TenantDirectory) -> None:
        self._client = client
        self._directory = directory

    async def update_limits(
        self, tenant: TenantSettings, update: str, *args: object, returns: type | None = None
    ) -> Any:
        settings = self._directory.settings
        state = LimitsState(
            tenant.tenant_id, settings.operations_per_run, settings.permit_reclaim.total_seconds()
        )
        workflow_id = limits_workflow_id(tenant.tenant_id)
        return await self._update(
            "TenantLimits", state, workflow_id, tenant.region, update, args, returns
        )

    async def update_pool(self, pool: Pool, update: str, *args: object) -> None:
        state = PoolState(pool.owner_id, pool.pool_id, self._directory.settings.operations_per_run)
        workflow_id = pool_workflow_id(pool.owner_id, pool.pool_id)
        await self._update("ReviewerPool", state, workflow_id, pool.region, update, args, None)

    async def spent(self, tenant: TenantSettings) -> int:
        return await self._query(limits_workflow_id(tenant.tenant_id), "spent", int, 0)

    async def pending(self, pool: Pool) -> list[PendingReview]:
        workflow_id = pool_workflow_id(pool.owner_id, pool.pool_id)
        return await self._query(workflow_id, "pending", list[PendingReview], [])

    async def _update(
        self,
        workflow: str,
        state: object,
        workflow_id: str,
        region: str,
        update: str,
        args: tuple[object, ...],
        returns: type | None,
    ) -> Any:
        start: WithStartWorkflowOperation[Any, Any] = WithStartWorkflowOperation(
            workflow,
            state,
            id=workflow_id,
            task_queue=loan_queue(region),
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        try:
            return await self._client.execute_update_with_start_workflow(
                update, args=args, start_workflow_operation=start, result_type=returns
            )
        except WorkflowUpdateFailedError as error:
            if isinstance(error.cause, ApplicationError) and error.cause.type == REFUSAL:
                raise Refused(error.cause.message) from error
            raise

    async def _query(self, workflow_id: str, query: str, returns: type, unstarted: T) -> T:
        handle = self._client.get_workflow_handle(workflow_id)
        pauses = iter(_QUERY_PAUSES)
        while True:
            try:
                return cast(T, await handle.query(query, result_type=returns))
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return unstarted
                pause = next(pauses, None)
                if error.status != RPCStatusCode.FAILED_PRECONDITION or pause is None:
                    raise
                await asyncio.sleep(pause)
