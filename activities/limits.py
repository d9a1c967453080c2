"""A loan's requests to its tenant's limits. Each is answered at once; the loan does any waiting."""

from temporalio import activity
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.directory import TenantDirectory
from activities.logs import log_step
from activities.tenancy_client import TenancyClient
from activities.validation import require
from workflows.prices import PRICES
from workflows.routing import loan_workflow_id
from workflows.tenancy.messages import Admission, Allowance, Permit, PermitHolders, PermitSteps


class LimitActivities:
    def __init__(self, client: Client, directory: TenantDirectory) -> None:
        self._client = client
        self._directory = directory
        self._tenancy = TenancyClient(client, directory)

    @activity.defn
    async def acquire_permit(self, permit: Permit) -> Admission:
        tenant = self._directory.get(permit.tenant_id)
        admission: Admission = await self._tenancy.update_limits(
            tenant, "acquire", permit, tenant.limits, returns=Admission
        )
        return admission

    @activity.defn
    async def reserve_budget(self, request: PermitSteps) -> Allowance:
        tenant = self._directory.get(request.tenant_id)
        require(set(request.steps) <= PRICES.keys(), "a step has no price")
        allowance: Allowance = await self._tenancy.update_limits(
            tenant, "reserve", request, tenant.limits, returns=Allowance
        )
        if not allowance.granted:
            log_step("budget_short", tenant.tenant_id, request.permit.application_id)
        return allowance

    @activity.defn
    async def release_permit(self, completed: PermitSteps) -> None:
        tenant = self._directory.get(completed.tenant_id)
        await self._tenancy.update_limits(tenant, "release", completed)

    @activity.defn
    async def confirm_permits(self, holders: PermitHolders) -> list[Permit]:
        """Signal each holder, and return the permits of loans that have closed."""
        gone = []
        for permit in holders.permits:
            workflow_id = loan_workflow_id(holders.tenant_id, permit.application_id)
            try:
                await self._client.get_workflow_handle(workflow_id).signal("permit_granted", permit)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                log_step("permit_reclaimed", permit.tenant_id, permit.application_id)
                gone.append(permit)
        return gone
