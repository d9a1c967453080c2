"""One workflow per reviewer pool that holds its queue."""

from temporalio import workflow
from temporalio.exceptions import ApplicationError

with workflow.unsafe.imports_passed_through():
    from workflows.models import ReviewTicket
    from workflows.routing import loan_workflow_id
    from workflows.tenancy.messages import REFUSAL, PendingReview
    from workflows.tenancy.state import PoolState


@workflow.defn
class ReviewerPool:
    """Lists open reviews, oldest first. Decisions and deadlines belong to each loan."""

    @workflow.init
    def __init__(self, state: PoolState) -> None:
        self._state = state
        self._operations = 0

    @workflow.run
    async def run(self, state: PoolState) -> None:
        await workflow.wait_condition(
            lambda: (
                self._operations >= state.operations_per_run
                or workflow.info().is_continue_as_new_suggested()
            )
        )
        workflow.continue_as_new(state)

    @workflow.update
    def open(self, ticket: ReviewTicket) -> None:
        self._begin_operation(ticket)
        if _key(ticket) not in self._state.closed and self._position(ticket) is None:
            self._state.pending.append(PendingReview(ticket.tenant_id, ticket.application_id))

    @workflow.update
    def escalate(self, ticket: ReviewTicket) -> None:
        self._begin_operation(ticket)
        if (position := self._position(ticket)) is not None:
            self._state.pending[position] = PendingReview(
                ticket.tenant_id, ticket.application_id, escalated=True
            )

    @workflow.update
    def close(self, ticket: ReviewTicket) -> None:
        self._begin_operation(ticket)
        if (position := self._position(ticket)) is not None:
            del self._state.pending[position]
        self._state.closed.add(_key(ticket), workflow.time())

    @workflow.query
    def pending(self) -> list[PendingReview]:
        return self._state.pending

    def _begin_operation(self, ticket: ReviewTicket) -> None:
        self._operations += 1
        if self._state.tenant_id not in (None, ticket.tenant_id):
            raise ApplicationError("the pool is dedicated to another tenant", type=REFUSAL)

    def _position(self, ticket: ReviewTicket) -> int | None:
        keys = [_key(review) for review in self._state.pending]
        return keys.index(_key(ticket)) if _key(ticket) in keys else None


def _key(review: ReviewTicket | PendingReview) -> str:
    return loan_workflow_id(review.tenant_id, review.application_id)
