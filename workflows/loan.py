"""The life of one loan application."""

import asyncio
from typing import cast

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

with workflow.unsafe.imports_passed_through():
    from workflows.models import (
        Compliance,
        ComplianceRequest,
        CreditReport,
        Decision,
        Employment,
        Funds,
        Identity,
        InsuranceQuote,
        LoanApplication,
        LoanResult,
        LoanState,
        LoanStatus,
        LoanTerms,
        Notification,
        Outcome,
        ReviewDecision,
        ReviewTicket,
        Sanctions,
        Stage,
    )
    from workflows.routing import model_queue
    from workflows.steps import BudgetExhausted, LoanCancelled, Steps
    from workflows.tenancy.messages import Permit


@workflow.defn
class LoanApproval:
    @workflow.init
    def __init__(self, application: LoanApplication, terms: LoanTerms) -> None:
        self._application = application
        self._terms = terms
        self._state = LoanState()
        self._steps = Steps(application.tenant_id, application.application_id)

    @workflow.run
    async def run(self, application: LoanApplication, terms: LoanTerms) -> LoanResult:
        # Shielded, so that a cancellation can interrupt neither a step nor a clean-up.
        work = asyncio.create_task(self._process())
        while True:
            try:
                return await asyncio.shield(work)
            except asyncio.CancelledError:
                if work.cancelled():
                    raise
                self._steps.cancel_requested = True
            except LoanCancelled:
                raise asyncio.CancelledError from None

    @workflow.query
    def stage(self) -> Stage:
        return self._state.stage

    @workflow.query
    def status(self) -> LoanStatus:
        return LoanStatus(self._state.stage, self._state.result)

    @workflow.signal
    def permit_granted(self, permit: Permit) -> None:
        self._steps.note_grant(permit)

    @workflow.update
    def decide(self, decision: ReviewDecision) -> None:
        self._state.review_decision = decision

    @decide.validator
    def validate_decision(self, decision: ReviewDecision) -> None:
        if decision.tenant_id != self._application.tenant_id:
            raise ApplicationError("the reviewer acts for another tenant")
        if decision.pool_id != self._terms.reviewer_pool_id:
            raise ApplicationError("the reviewer belongs to another pool")
        if self._state.review_decision is not None:
            raise ApplicationError("the review is already decided")
        if not self._state.review_is_open or self._steps.cancel_requested:
            raise ApplicationError("no review is open")

    async def _process(self) -> LoanResult:
        state, steps = self._state, self._steps
        try:
            await steps.acquire_permit()
            outcome, reason = await self._reach_outcome()
        except BudgetExhausted as shortfall:
            outcome, reason = "budget_exhausted", str(shortfall)
        except Exception:
            # Not `finally`, which would also run when a worker drops the run from its memory.
            await self._close()
            raise
        await self._close()
        state.result = LoanResult(outcome, reason, state.dropped_steps, steps.failed)
        return state.result

    async def _close(self) -> None:
        try:
            await self._steps.release_permit()
        except ActivityError:
            # The outcome stands, and the permit is reclaimed once this run has closed.
            self._steps.failed.append("release_permit")
        self._state.stage = "closed"

    async def _reach_outcome(self) -> tuple[Outcome, str]:
        state = self._state
        state.stage = "screening"
        compliance = await self._screen()
        if compliance.flag == "pass":
            return await self._approve("passed compliance")
        if compliance.flag == "fail":
            state.denial_reason = compliance.reason or "failed compliance"
            return await self._decline("denied")

        state.reviewer_pool_id = self._terms.reviewer_pool_id
        decision = await self._review()
        await self._steps.acquire_permit()
        if decision is None:
            state.denial_reason = "no reviewer answered in time"
            return await self._decline("expired")
        if not decision.approved:
            state.denial_reason = decision.note or "denied by a reviewer"
            return await self._decline("denied")
        return await self._approve("approved by a reviewer")

    async def _screen(self) -> Compliance:
        application, steps = self._application, self._steps
        identity = await steps.call_paid("verify_identity", application, Identity)
        if not identity.verified:
            return Compliance("fail", "the applicant's identity could not be verified")

        await steps.reserve_budget("pull_credit", "screen_sanctions")
        # Both branches end before a failure is raised, so the one that completed is paid for.
        credit, sanctions = await asyncio.gather(
            steps.call_reserved("pull_credit", application, CreditReport),
            steps.call_reserved("screen_sanctions", application, Sanctions),
            return_exceptions=True,
        )
        if isinstance(credit, BaseException):
            raise credit
        if isinstance(sanctions, BaseException):
            raise sanctions
        if sanctions.listed:
            return Compliance("fail", "the applicant is on a sanctions list")

        employed = credit.employment_consistent
        if not employed and workflow.patched("verify-employment"):
            employment = await steps.call_paid("verify_employment", application, Employment)
            employed = employment.confirmed

        request = ComplianceRequest(application.tenant_id, application, credit.score, employed)
        queue = model_queue(self._terms.region)
        return await steps.call_paid("compliance_check", request, Compliance, queue)

    async def _review(self) -> ReviewDecision | None:
        state, steps = self._state, self._steps
        ticket = ReviewTicket(
            tenant_id=self._application.tenant_id,
            application_id=self._application.application_id,
            reviewer_pool_id=cast(str, state.reviewer_pool_id),
        )
        steps.stop_if_cancelled()
        # Open already, since a reviewer may see the ticket before its activity reports back.
        state.stage, state.review_is_open = "opening_review", True
        try:
            await steps.run("human_review", ticket)
            escalate_at = workflow.time() + self._terms.review_deadline_seconds
            expire_at = workflow.time() + self._terms.review_expiry_seconds
            # A wait of days must not use up the tenant's cap.
            await steps.release_permit()

            state.stage = "in_review"
            await steps.wait_for(self._is_decided, until=escalate_at)
            if not self._is_decided():
                state.stage = "escalated"
                await steps.try_to("escalate_review", ticket)
                await steps.wait_for(self._is_decided, until=expire_at)
        except (ActivityError, LoanCancelled):
            await self._close_review(ticket)
            raise
        await self._close_review(ticket)
        return state.review_decision

    async def _close_review(self, ticket: ReviewTicket) -> None:
        self._state.stage, self._state.review_is_open = "queued", False
        await self._steps.try_to("close_review", ticket)

    def _is_decided(self) -> bool:
        return self._state.review_decision is not None

    async def _approve(self, reason: str) -> tuple[Outcome, str]:
        application, steps = self._application, self._steps
        self._state.stage = "deciding"
        premium = await self._quote_insurance()
        funds = Funds(application.tenant_id, application.application_id, application.amount)
        steps.stop_if_cancelled()
        try:
            await steps.run("reserve_funds", funds)
            await self._issue("approved", reason)
        except (ActivityError, LoanCancelled):
            # Also when reserve_funds itself failed: only its acknowledgement may have been lost.
            await steps.clean_up("release_funds", funds)
            raise
        await self._notify("approved", premium)
        return "approved", reason

    async def _decline(self, outcome: Outcome) -> tuple[Outcome, str]:
        self._state.stage = "deciding"
        reason = cast(str, self._state.denial_reason)
        await self._issue(outcome, reason)
        await self._notify(outcome)
        return outcome, reason

    async def _quote_insurance(self) -> int | None:
        """Optional, and the last paid step, so it is the first to go when the budget is short."""
        try:
            quote = await self._steps.call_paid(
                "quote_insurance", self._application, InsuranceQuote
            )
        except BudgetExhausted:
            self._state.dropped_steps.append("quote_insurance")
        except ActivityError:
            self._steps.failed.append("quote_insurance")
        else:
            return quote.monthly_premium
        return None

    async def _issue(self, outcome: Outcome, reason: str) -> None:
        """The point of no return: once this succeeds, no failure or cancellation undoes it."""
        application = self._application
        decision = Decision(application.tenant_id, application.application_id, outcome, reason)
        await self._steps.run("issue_decision", decision)

    async def _notify(self, outcome: Outcome, premium: int | None = None) -> None:
        application = self._application
        notification = Notification(
            tenant_id=application.tenant_id,
            application_id=application.application_id,
            applicant_name=application.applicant.name,
            outcome=outcome,
            insurance_premium=premium,
        )
        await self._steps.try_to("notify", notification)
