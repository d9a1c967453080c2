"""One workflow per tenant that holds its cap, budget and rate limit."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

with workflow.unsafe.imports_passed_through():
    from workflows.retries import STEP_RETRIES, STEP_TIMEOUT
    from workflows.tenancy.messages import (
        REFUSAL,
        Admission,
        Allowance,
        Limits,
        Permit,
        PermitHolders,
        PermitSteps,
        Retry,
    )
    from workflows.tenancy.state import LimitsState


@workflow.defn
class TenantLimits:
    """The handlers never wait, so each is atomic and none is cut off by continue-as-new."""

    @workflow.init
    def __init__(self, state: LimitsState) -> None:
        self._state = state
        self._operations = 0

    @workflow.run
    async def run(self, state: LimitsState) -> None:
        while not self._run_is_full():
            if not state.cap.waiting:
                state.next_roll_call = None
            elif state.next_roll_call is None:
                state.next_roll_call = workflow.time() + state.reclaim_seconds

            if state.cap.untold:
                await self._confirm(list(state.cap.untold))
            elif state.next_roll_call is not None and state.next_roll_call <= workflow.time():
                state.next_roll_call = None
                await self._confirm(list(state.cap.holders))
            else:
                await self._wait_for_work()
        workflow.continue_as_new(state)

    @workflow.update
    def acquire(self, permit: Permit, limits: Limits) -> Admission:
        self._begin_operation(permit)
        self._refuse_if_returned(permit)
        return Admission(self._state.cap.acquire(permit, limits.max_concurrent_loans))

    @workflow.update
    def reserve(self, request: PermitSteps, limits: Limits) -> Allowance:
        self._begin_operation(request.permit)
        self._refuse_if_returned(request.permit)
        key, now = request.permit.key, workflow.time()
        if not self._state.ledger.reserve(key, request.steps, limits.budget):
            return Allowance(granted=False)
        slots = {
            step: self._state.rate.book(f"{key}/{step}", now, limits.calls_per_minute)
            for step in request.steps
        }
        return Allowance(not_before={step: at for step, at in slots.items() if at > now})

    @workflow.update
    def book_retry(self, retry: Retry, limits: Limits) -> float:
        self._begin_operation(retry)
        rate, now = self._state.rate, workflow.time()
        return rate.book_retry(retry.call, retry.attempt, now, limits.calls_per_minute)

    @workflow.update
    def release(self, completed: PermitSteps) -> None:
        self._begin_operation(completed.permit)
        self._state.ledger.settle(completed.permit.key, completed.steps)
        self._take_back(completed.permit)

    @workflow.query
    def spent(self) -> int:
        return self._state.ledger.spent

    def _begin_operation(self, permit: Permit | Retry) -> None:
        self._operations += 1
        if permit.tenant_id != self._state.tenant_id:
            raise ApplicationError("another tenant's permit", type=REFUSAL)

    def _refuse_if_returned(self, permit: Permit) -> None:
        if permit.key in self._state.returned:
            raise ApplicationError("the permit was already returned", type=REFUSAL)

    def _take_back(self, permit: Permit) -> None:
        self._state.cap.release(permit)
        self._state.returned.add(permit.key, workflow.time())

    def _run_is_full(self) -> bool:
        return (
            self._operations >= self._state.operations_per_run
            or workflow.info().is_continue_as_new_suggested()
        )

    async def _wait_for_work(self) -> None:
        """Sleep without a timer unless some loan is waiting for a permit."""
        cap, roll_call = self._state.cap, self._state.next_roll_call
        had_waiters = bool(cap.waiting)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(cap.untold) or bool(cap.waiting) != had_waiters or self._run_is_full(),
                timeout=None if roll_call is None else max(roll_call - workflow.time(), 0.001),
            )

    async def _confirm(self, permits: list[Permit]) -> None:
        """Tell loans that they hold a permit, and reclaim the permits of those that are gone.

        Asking, where a lease would simply run out, means that a slow loan keeps its permit.
        """
        state = self._state
        try:
            gone: list[Permit] = await workflow.execute_activity(
                "confirm_permits",
                PermitHolders(state.tenant_id, permits),
                result_type=list[Permit],
                start_to_close_timeout=STEP_TIMEOUT,
                retry_policy=STEP_RETRIES,
            )
        except ActivityError:
            # The ledger must outlive an outage, so the main loop tries again later.
            await workflow.sleep(STEP_TIMEOUT)
            return
        state.cap.untold = [permit for permit in state.cap.untold if permit not in permits]
        for permit in gone:
            state.ledger.forfeit(permit.key)
            self._take_back(permit)
