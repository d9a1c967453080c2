"""The loan takes every transition of its declared graph, and no other."""

from pathlib import Path

from temporalio.exceptions import ApplicationError

from tenantkit.coverage.measure import Tally
from tenantkit.coverage.targets import read_graph
from tenantkit.coverage.transitions import route_of
from tests.loan.adapter import LoanPlatform
from workflows.models import Compliance, CreditReport, Identity, Sanctions
from workflows.tenancy.messages import Allowance

FAILS, CANCELLED = "fails", "the loan is cancelled during it"
REVIEW = {"compliance_check": Compliance("review")}
DOUBTED = {"pull_credit": CreditReport(700, employment_consistent=False)}
# What differs from an ordinary loan. A list is a sequence of answers.
LOANS = [
    {"verify_identity": Identity(verified=False), "issue_decision": FAILS},
    {"screen_sanctions": Sanctions(listed=True)},
    {"compliance_check": Compliance("fail")},
    {"reserve_budget": [*[Allowance()] * 3, Allowance(granted=False)], "reserve_funds": FAILS},
    {"issue_decision": FAILS},
    {"acquire_permit": FAILS},
    {"reserve_budget": FAILS},
    {"verify_identity": FAILS},
    {"pull_credit": FAILS},
    {**DOUBTED, "verify_employment": FAILS},
    {**DOUBTED, "compliance_check": FAILS},
    {"quote_insurance": CANCELLED},
    {**REVIEW, "human_review": FAILS},
    {**REVIEW, "escalate_review": CANCELLED},
    REVIEW,
    {**REVIEW, "release_permit": FAILS},
]


async def run_loan(kit, changes):
    stubs = {step: kit.stub(step) for step in changes}
    for step, answers in changes.items():
        for answer in answers if isinstance(answers, list) else [answers]:
            if answer is FAILS:
                stubs[step].raises(ApplicationError("down", non_retryable=True))
            elif answer is CANCELLED:
                stubs[step].holds()
            else:
                stubs[step].returns(answer)
    run = await kit.start("acme")
    for step in (step for step, answer in changes.items() if answer is CANCELLED):
        assert await run.reaches(step)
        await run.cancel()
        await kit.settle()
        stubs[step].release()
    assert await run.ends()
    for stub in stubs.values():
        stub.remove()


async def test_the_loan_covers_its_declared_graph(tenant_harness):
    async with tenant_harness(LoanPlatform(), checks=[]) as kit:
        for changes in LOANS:
            await run_loan(kit, changes)

    tally = Tally()
    tally.add_routes(map(route_of, kit.trace.runs), "the loans above")
    coverage = tally.coverage(read_graph(Path(__file__).with_name("graph.toml")))
    assert list(map(str, coverage.untested)) == []
    assert list(map(str, coverage.undeclared)) == []
    assert coverage.percent == 100
