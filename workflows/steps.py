"""Runs one loan's activities within its tenant's cap, budget and rate limit."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from temporalio import workflow
from temporalio.exceptions import ActivityError

from workflows.retries import CLEANUP_RETRIES, STEP_RETRIES, STEP_TIMEOUT
from workflows.tenancy.messages import Admission, Allowance, Permit, PermitSteps

T = TypeVar("T")


class BudgetExhausted(Exception):
    """The tenant's budget does not cover the next steps."""


class LoanCancelled(Exception):
    """The loan was asked to stop and has reached a point where it can."""


class Steps:
    """Cancellation takes effect between activities and during waits, never inside an activity.

    The loan therefore always knows which steps completed, and so what to refund and to undo.
    """

    def __init__(self, tenant_id: str, application_id: str) -> None:
        self.cancel_requested = False
        self.failed: list[str] = []
        self._tenant_id = tenant_id
        self._application_id = application_id
        self._turns = 0
        self._permit: Permit | None = None
        self._granted: list[Permit] = []
        self._not_before: dict[str, float] = {}
        self._completed: list[str] = []

    async def run(self, step: str, argument: object) -> None:
        self.stop_if_cancelled()
        await _execute(step, argument)

    async def try_to(self, step: str, argument: object) -> None:
        """Run a step whose failure is reported but must not change the outcome."""
        try:
            await _execute(step, argument)
        except ActivityError:
            self.failed.append(step)

    async def clean_up(self, step: str, argument: object) -> None:
        await workflow.execute_activity(
            step, argument, start_to_close_timeout=STEP_TIMEOUT, retry_policy=CLEANUP_RETRIES
        )

    async def reserve_budget(self, *steps: str) -> None:
        """Pay for steps and book their rate slots, or raise BudgetExhausted."""
        self.stop_if_cancelled()
        assert self._permit is not None, "paid steps run under a permit"
        request = PermitSteps(self._tenant_id, self._permit, list(steps))
        allowance: Allowance = await _execute("reserve_budget", request, Allowance)
        if not allowance.granted:
            raise BudgetExhausted(f"the budget does not cover {' and '.join(steps)}")
        self._not_before |= allowance.not_before

    async def call_reserved(
        self, step: str, argument: object, returns: type[T], queue: str | None = None
    ) -> T:
        await self.wait_for(lambda: False, until=self._not_before.get(step, 0))
        result = await _execute(step, argument, returns, queue)
        self._completed.append(step)
        return cast(T, result)

    async def call_paid(
        self, step: str, argument: object, returns: type[T], queue: str | None = None
    ) -> T:
        await self.reserve_budget(step)
        return await self.call_reserved(step, argument, returns, queue)

    async def acquire_permit(self) -> None:
        self.stop_if_cancelled()
        self._turns += 1
        # Noted before asking: a request that seems to fail may still have been granted.
        permit = self._permit = Permit(self._tenant_id, self._application_id, self._turns)
        admission: Admission = await _execute("acquire_permit", permit, Admission)
        if admission.place_in_line:
            await self.wait_for(lambda: permit in self._granted)

    def note_grant(self, permit: Permit) -> None:
        if permit not in self._granted:
            self._granted.append(permit)

    async def release_permit(self) -> None:
        """Give the permit back, if there is one, and have unfinished steps refunded."""
        if self._permit is not None:
            completed = PermitSteps(self._tenant_id, self._permit, sorted(self._completed))
            self._permit = None
            await self.clean_up("release_permit", completed)

    async def wait_for(self, condition: Callable[[], bool], until: float | None = None) -> None:
        """Return when the condition holds or the time comes, whichever is first."""
        remaining = None if until is None else until - workflow.time()
        if not condition() and not self.cancel_requested and (remaining is None or remaining > 0):
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: condition() or self.cancel_requested, timeout=remaining
                )
        self.stop_if_cancelled()

    def stop_if_cancelled(self) -> None:
        if self.cancel_requested:
            raise LoanCancelled


async def _execute(
    step: str, argument: object, returns: type | None = None, queue: str | None = None
) -> Any:
    # With no queue named, an activity stays on the loan's own, and so in its region.
    return await workflow.execute_activity(
        step,
        argument,
        result_type=returns,
        task_queue=queue,
        start_to_close_timeout=STEP_TIMEOUT,
        retry_policy=STEP_RETRIES,
    )
