"""The loan as it was before it verified employment, for tests that deploy today's code over it."""

import asyncio

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from workflows.loan import LoanApproval
    from workflows.models import (
        Compliance,
        ComplianceRequest,
        CreditReport,
        Identity,
        LoanApplication,
        LoanResult,
        LoanTerms,
        Sanctions,
    )
    from workflows.routing import model_queue


@workflow.defn(name="LoanApproval")
class PreviousLoanApproval(LoanApproval):
    @workflow.run
    async def run(self, application: LoanApplication, terms: LoanTerms) -> LoanResult:
        return await super().run(application, terms)

    async def _screen(self) -> Compliance:
        application, steps = self._application, self._steps
        await steps.call_paid("verify_identity", application, Identity)
        await steps.reserve_budget("pull_credit", "screen_sanctions")
        credit, _ = await asyncio.gather(
            steps.call_reserved("pull_credit", application, CreditReport),
            steps.call_reserved("screen_sanctions", application, Sanctions),
        )
        request = ComplianceRequest(
            application.tenant_id, application, credit.score, credit.employment_consistent
        )
        queue = model_queue(self._terms.region)
        return await steps.call_paid("compliance_check", request, Compliance, queue)
