"""Each way through a loan. Every step is a stub, so these test the workflow alone."""

from datetime import timedelta

import pytest

from tests.loan.adapter import LoanPlatform
from tests.loan.paths import APPROVAL, DENIAL, PARALLEL, SCREENING, steps_of
from workflows.loan import LoanApproval
from workflows.models import (
    Compliance,
    CreditReport,
    Employment,
    Identity,
    InsuranceQuote,
    LoanResult,
    Sanctions,
)
from workflows.tenancy.messages import Admission, Allowance

pytestmark = pytest.mark.asyncio


class StubbedLoans(LoanPlatform):
    """By default an applicant passes every step."""

    def stubs(self, kit):
        kit.stub("acquire_permit").returns(Admission())
        kit.stub("reserve_budget").returns(Allowance())
        kit.stub("verify_identity").returns(Identity(verified=True))
        kit.stub("pull_credit").returns(CreditReport(score=720))
        kit.stub("screen_sanctions").returns(Sanctions(listed=False))
        kit.stub("compliance_check").returns(Compliance("pass"))
        kit.stub("quote_insurance").returns(InsuranceQuote(monthly_premium=5))
        for step in ("human_review", "escalate_review", "close_review", "release_permit"):
            kit.stub(step).returns(None)
        for step in ("reserve_funds", "issue_decision", "notify"):
            kit.stub(step).returns(None)


@pytest.fixture
def harness(tenant_harness):
    return tenant_harness(StubbedLoans(), strict=True)


def paying_for(step):
    return lambda request: step in request.steps


async def test_happy_path(harness):
    async with harness as kit:
        loan = await kit.start("acme")

        assert await loan.result() == LoanResult("approved", "passed compliance")
        assert steps_of(loan) == [*SCREENING, *APPROVAL]


async def test_compliance_review_branch(harness):
    async with harness as kit:
        kit.stub("compliance_check").returns(Compliance("review"))
        approved, denied = await kit.start("acme"), await kit.start("globex")
        await kit.settle()
        assert steps_of(approved) == steps_of(denied) == [*SCREENING, "human_review"]

        await approved.decide(approve=True)
        await denied.decide(approve=False)

        reviewed = [*SCREENING, "human_review", "close_review"]
        assert await approved.result() == LoanResult("approved", "approved by a reviewer")
        assert steps_of(approved) == [*reviewed, *APPROVAL]
        assert await denied.result() == LoanResult("denied", "denied by a reviewer")
        assert steps_of(denied) == [*reviewed, *DENIAL]


async def test_compliance_fail_branch(harness):
    async with harness as kit:
        kit.stub("compliance_check").returns(Compliance("fail", "too much debt"))
        loan = await kit.start("acme")

        assert await loan.result() == LoanResult("denied", "too much debt")
        assert steps_of(loan) == [*SCREENING, *DENIAL]


async def test_human_timeout(harness):
    async with harness as kit:
        kit.stub("compliance_check").returns(Compliance("review"))
        loan = await kit.start("acme")

        await kit.advance(timedelta(hours=47))
        assert await loan.query(LoanApproval.stage) == "in_review"
        await kit.advance(timedelta(hours=1))
        assert await loan.query(LoanApproval.stage) == "escalated"

        assert (await loan.result()).outcome == "expired"
        review = ["human_review", "escalate_review", "close_review"]
        assert steps_of(loan) == [*SCREENING, *review, *DENIAL]


async def test_budget_exhaustion(harness):
    async with harness as kit:
        no_money = Allowance(granted=False)
        kit.stub("reserve_budget", when=paying_for("quote_insurance")).returns(no_money)
        kit.stub("reserve_budget", tenant="initech", when=paying_for("pull_credit")).returns(
            no_money
        )
        short, broke = await kit.start("globex"), await kit.start("initech")

        result = await short.result()
        assert (result.outcome, result.dropped_steps) == ("approved", ["quote_insurance"])
        assert steps_of(short) == [*SCREENING, "reserve_funds", "issue_decision", "notify"]
        assert (await broke.result()).outcome == "budget_exhausted"
        assert steps_of(broke) == ["verify_identity"]


async def test_replan_trigger(harness):
    async with harness as kit:
        kit.stub("pull_credit").returns(CreditReport(score=720, employment_consistent=False))
        kit.stub("verify_employment").returns(Employment(confirmed=True))
        loan = await kit.start("acme")

        assert (await loan.result()).approved
        screening = ["verify_identity", *PARALLEL, "verify_employment", "compliance_check"]
        assert steps_of(loan) == [*screening, *APPROVAL]
        [check] = loan.calls("compliance_check")
        assert check.args[0].employment_confirmed


async def test_concurrent_branches(harness):
    async with harness as kit:
        credit, sanctions = kit.stub("pull_credit").holds(), kit.stub("screen_sanctions").holds()
        loan = await kit.start("acme")
        await kit.settle()
        assert (credit.held, sanctions.held) == (1, 1)

        sanctions.release()
        await kit.settle()
        assert steps_of(loan) == ["verify_identity", *PARALLEL]

        credit.release()
        assert (await loan.result()).approved
        assert steps_of(loan) == [*SCREENING, *APPROVAL]
