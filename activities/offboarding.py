"""Deleting a tenant. Every part can be repeated, so after a crash it is simply run again."""

import asyncio
from collections.abc import AsyncIterator

from temporalio.api.workflowservice.v1 import ListOpenWorkflowExecutionsRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.directory import TenantDirectory, shared_pool
from activities.store import LoanStore
from activities.tenancy_client import TenancyClient
from activities.validation import require_id
from workflows.models import ReviewTicket
from workflows.routing import REGIONS, limits_workflow_id


async def delete_tenant(
    client: Client, directory: TenantDirectory, store: LoanStore, tenant_id: str
) -> None:
    """Shut the tenant out, erase its rows, end its workflows and withdraw its reviews."""
    require_id(tenant_id, "tenant_id")
    directory.remove(tenant_id)
    await asyncio.to_thread(store.delete_tenant, tenant_id)
    listed = [one async for one in _open_workflows(client) if one.startswith(f"{tenant_id}/")]
    # The list lags behind the server, and may miss a workflow that has just continued as new.
    for workflow_id in dict.fromkeys([*listed, limits_workflow_id(tenant_id)]):
        await _terminate(client, workflow_id)
    tenancy = TenancyClient(client, directory)
    for pool in map(shared_pool, REGIONS):
        for review in await tenancy.pending(pool):
            if review.tenant_id == tenant_id:
                ticket = ReviewTicket(tenant_id, review.application_id, pool.pool_id)
                await tenancy.update_pool(pool, "close", ticket)


async def _open_workflows(client: Client) -> AsyncIterator[str]:
    """By the older call, which the time-skipping server has too."""
    request = ListOpenWorkflowExecutionsRequest(namespace=client.namespace)
    while True:
        page = await client.workflow_service.list_open_workflow_executions(request, retry=True)
        for execution in page.executions:
            yield execution.execution.workflow_id
        request.next_page_token = page.next_page_token
        if not page.next_page_token:
            return


async def _terminate(client: Client, workflow_id: str) -> None:
    try:
        await client.get_workflow_handle(workflow_id).terminate(reason="the tenant was deleted")
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
