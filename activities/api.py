"""What a production API calls, once it has authenticated the tenant."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowHandle,
    WorkflowUpdateFailedError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from activities.directory import TenantDirectory
from activities.errors import DecisionRefused, LoanNotFound
from activities.tenancy_client import TenancyClient
from activities.validation import require, require_id, validate_application
from workflows.loan import LoanApproval
from workflows.models import (
    LoanApplication,
    LoanResult,
    LoanStatus,
    LoanTerms,
    ReviewDecision,
    ReviewTicket,
)
from workflows.routing import loan_queue, loan_workflow_id
from workflows.tenancy.messages import PendingReview

LoanHandle = WorkflowHandle[LoanApproval, LoanResult]


class LoanApi:
    """Workflow ids are built from the calling tenant, so no call can name another's loan."""

    def __init__(self, client: Client, directory: TenantDirectory) -> None:
        self._client = client
        self._directory = directory
        self._tenancy = TenancyClient(client, directory)

    async def submit(self, tenant_id: str, application: LoanApplication) -> LoanHandle:
        """Start the loan, or return the run that an earlier submission started."""
        tenant = self._directory.get(tenant_id)
        require(application.tenant_id == tenant_id, "the application is another tenant's")
        validate_application(application)
        try:
            return await self._client.start_workflow(
                LoanApproval.run,
                args=[application, self.terms(tenant_id)],
                id=loan_workflow_id(tenant_id, application.application_id),
                task_queue=loan_queue(tenant.region),
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        except WorkflowAlreadyStartedError:
            return self._loan(tenant_id, application.application_id)

    def terms(self, tenant_id: str) -> LoanTerms:
        """The terms that a loan submitted now would run under."""
        tenant, settings = self._directory.get(tenant_id), self._directory.settings
        return LoanTerms(
            region=tenant.region,
            reviewer_pool_id=tenant.pool.pool_id,
            review_deadline_seconds=settings.review_deadline.total_seconds(),
            review_expiry_seconds=settings.review_expiry.total_seconds(),
        )

    async def status(self, tenant_id: str, application_id: str) -> LoanStatus:
        """A closed loan with no result failed, or was cancelled or terminated."""
        loan = self._loan(tenant_id, application_id)
        with _when_missing(LoanNotFound("no such loan")):
            status = (await loan.describe()).status
        if status == WorkflowExecutionStatus.RUNNING:
            return await loan.query(LoanApproval.status)
        completed = status == WorkflowExecutionStatus.COMPLETED
        return LoanStatus("closed", await loan.result() if completed else None)

    async def decide(self, tenant_id: str, application_id: str, decision: ReviewDecision) -> None:
        """Deliver a reviewer's decision, or raise DecisionRefused with the reason."""
        loan = self._loan(tenant_id, application_id)
        try:
            with _when_missing(DecisionRefused("no review is open")):
                await loan.execute_update(LoanApproval.decide, decision)
        except WorkflowUpdateFailedError as error:
            raise DecisionRefused(str(error.cause)) from error

    async def cancel(self, tenant_id: str, application_id: str) -> None:
        """Ask the loan to stop. It finishes anyway if its decision is already being issued."""
        with _when_missing(LoanNotFound("no such open loan")):
            await self._loan(tenant_id, application_id).cancel()

    async def spent(self, tenant_id: str) -> int:
        """Credits used so far, with those reserved by running loans."""
        return await self._tenancy.spent(self._directory.get(tenant_id))

    async def pending_reviews(self, pool_id: str) -> list[PendingReview]:
        """The queue, for the pool's reviewers. A shared pool's spans tenants."""
        pool = self._directory.pool(pool_id)
        pending = []
        for review in await self._tenancy.pending(pool):
            if await self._is_running(review):
                pending.append(review)
            else:  # A terminated loan had no chance to withdraw its ticket.
                ticket = ReviewTicket(review.tenant_id, review.application_id, pool_id)
                await self._tenancy.update_pool(pool, "close", ticket)
        return pending

    async def _is_running(self, review: PendingReview) -> bool:
        workflow_id = loan_workflow_id(review.tenant_id, review.application_id)
        try:
            description = await self._client.get_workflow_handle(workflow_id).describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return False
        return description.status == WorkflowExecutionStatus.RUNNING

    def _loan(self, tenant_id: str, application_id: str) -> LoanHandle:
        self._directory.get(tenant_id)
        require_id(application_id, "application_id")
        workflow_id = loan_workflow_id(tenant_id, application_id)
        return self._client.get_workflow_handle(workflow_id, result_type=LoanResult)


@contextmanager
def _when_missing(refusal: Exception) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        raise refusal from error
