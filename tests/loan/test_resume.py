"""Loans that live through crashes and deploys, on the real activities and SQLite."""

import random
from dataclasses import asdict
from datetime import timedelta
from unittest.mock import patch

import pytest
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities import worker
from activities.api import LoanApi
from tenantkit import Fault
from tests.loan.adapter import LoanPlatform
from tests.loan.paths import APPROVAL, BOOKKEEPING, PARALLEL, SCREENING, steps_of
from tests.loan.previous_release import PreviousLoanApproval
from workflows.loan import LoanApproval
from workflows.models import LoanResult
from workflows.prices import PRICES
from workflows.routing import loan_queue, loan_workflow_id

pytestmark = pytest.mark.asyncio

ROWS_OF_AN_APPROVAL = ["reservation", "decision", "notification"]


class Restartable(LoanPlatform):
    """With no cache each workflow task makes a sandbox, so the platform's modules pass through."""

    def workers(self, client):
        restrictions = SandboxRestrictions.default.with_passthrough_modules("workflows", "tests")
        runner = SandboxedWorkflowRunner(restrictions=restrictions)
        return worker.build_workers(client, self.directory, self.services, workflow_runner=runner)


@pytest.fixture
def crashable(tenant_harness):
    """With no workflow cache, new workers can take a run over at any moment."""
    return lambda platform: tenant_harness(platform, restartable=True)


def rows(kit, loan):
    records = kit.adapter.services.store.records(loan.case.tenant.name)
    return [row.kind for row in records if row.application_id == loan.case.key]


def runs(loan, step):
    """How often the step's code really ran."""
    return sum(call.ran for call in loan.calls(step))


async def test_crash_after_verify(crashable):
    async with crashable(Restartable()) as kit:
        # The second payment is the first thing to follow a recorded verification.
        kit.inject(Fault("crash-before", "reserve_budget", nth=2))
        loan = await kit.start("acme")

        assert (await loan.result()).approved
        assert runs(loan, "verify_identity") == 1
        assert steps_of(loan) == [*SCREENING, *APPROVAL]


async def test_crash_after_credit(crashable):
    platform = Restartable()
    async with crashable(platform) as kit:
        kit.inject(Fault("crash-before", "compliance_check"))
        loan = await kit.start("acme")

        assert (await loan.result()).approved
        assert platform.services.bureau.calls == {"acme": 1}


async def test_crash_during_human_wait(crashable):
    async with crashable(Restartable()) as kit:
        loan = await kit.start("acme", review=True)
        await kit.advance(timedelta(hours=30))

        await kit.crash()

        await kit.advance(timedelta(hours=17))
        assert await loan.query(LoanApproval.stage) == "in_review"
        await kit.advance(timedelta(hours=1))
        assert await loan.query(LoanApproval.stage) == "escalated"
        await loan.decide(approve=True)
        assert (await loan.result()).approved
        assert runs(loan, "human_review") == runs(loan, "escalate_review") == 1


async def test_crash_during_decision(crashable):
    async with crashable(Restartable()) as kit:
        kit.inject(Fault("crash-after", "issue_decision"))
        loan = await kit.start("acme")

        assert (await loan.result()).approved
        assert runs(loan, "issue_decision") == 2
        assert rows(kit, loan) == ROWS_OF_AN_APPROVAL


class PreviousRelease(Restartable):
    """Starts on the older workflow. A case with `old=True` also has the older input shape."""

    def workers(self, client):
        others = [flow for flow in worker.WORKFLOWS if flow is not LoanApproval]
        with patch.object(worker, "WORKFLOWS", [PreviousLoanApproval, *others]):
            return self.todays_workers(client)

    def todays_workers(self, client):
        return super().workers(client)

    async def start(self, client, case):
        if not case.options.get("old"):
            return await super().start(client, case)
        application = asdict(self.application(case))
        del application["term_months"]
        return await client.start_workflow(
            "LoanApproval",
            args=[application, LoanApi(client, self.directory).terms(case.tenant.name)],
            id=loan_workflow_id(case.tenant.name, case.key),
            task_queue=loan_queue(case.tenant.region),
            result_type=LoanResult,
        )


async def test_schema_v2_resume(crashable):
    platform = PreviousRelease()
    async with crashable(platform) as kit:
        old = await kit.start("acme", old=True, review=True, employer="self-employed")
        await kit.settle()

        await kit.crash(workers=platform.todays_workers)

        fresh = await kit.start("acme", review=True, employer="self-employed")
        await kit.settle()
        await old.decide(approve=True)
        await fresh.decide(approve=True)
        assert await old.result() == await fresh.result()
        assert rows(kit, old) == rows(kit, fresh) == ROWS_OF_AN_APPROVAL
        assert (runs(old, "verify_employment"), runs(fresh, "verify_employment")) == (0, 1)


class TestChaos:
    async def test_random_node_failure(self, crashable):
        """Each step is hit once, on a side that the seed picks."""
        async with crashable(Restartable()) as kit:
            side = random.Random(kit.settings.seed).choice
            for step in [*SCREENING, *APPROVAL, *sorted(BOOKKEEPING)]:
                kit.inject(Fault(side(["crash-before", "crash-after"]), step))
            loan = await kit.start("acme")

            assert await loan.result() == LoanResult("approved", "passed compliance")
            assert steps_of(loan) == [*SCREENING, *APPROVAL]
            assert rows(kit, loan) == ROWS_OF_AN_APPROVAL
            spent = await LoanApi(kit.client(), kit.adapter.directory).spent("acme")
            assert spent == sum(PRICES.get(step, 0) for step in steps_of(loan))

    async def test_checkpoint_write_failure(self, crashable):
        async with crashable(Restartable()) as kit:
            kit.inject(Fault("fail-task", LoanApproval, nth=None))
            loan = await kit.start("acme")

            assert (await loan.result()).approved
            assert [runs(loan, step) for step in steps_of(loan)] == [1] * 8
            assert rows(kit, loan) == ROWS_OF_AN_APPROVAL
        assert len(kit.trace.faults) > 8

    async def test_reviewer_timeout_during_burst(self, tenant_harness):
        platform = LoanPlatform()
        async with tenant_harness(platform) as kit:
            burst = [await kit.start(name, review=True) for name in ["acme", "globex"] * 3]
            await kit.advance(timedelta(hours=1))
            answered = burst.pop()
            await answered.decide(approve=True)

            await kit.advance(timedelta(hours=72))

            assert [runs(loan, "escalate_review") for loan in burst] == [1] * 5
            assert runs(answered, "escalate_review") == 0
            api = LoanApi(kit.client(), platform.directory)
            queues = [await api.pending_reviews(pool) for pool in ("acme-dedicated", "shared-us")]
            assert [[r.escalated for r in queue] for queue in queues] == [[True] * 3, [True] * 2]

    async def test_concurrent_resume(self, crashable):
        async with crashable(Restartable()) as kit:
            unreported = kit.stub("reserve_funds").holds(after=True)
            loan = await kit.start("acme")
            await kit.settle()
            assert rows(kit, loan) == ["reservation"]

            await kit.crash(resume_with=2)
            unreported.release()

            assert (await loan.result()).approved
            assert runs(loan, "reserve_funds") == 2
            assert rows(kit, loan) == ROWS_OF_AN_APPROVAL

    async def test_rate_limit_during_parallel(self, tenant_harness):
        """At two calls a minute, the second branch must wait for the next minute."""
        async with tenant_harness(LoanPlatform(calls_per_minute=2)) as kit:
            loan = await kit.start("acme")

            assert (await loan.result()).approved
            assert steps_of(loan) == [*SCREENING, *APPROVAL]
            starts = sorted(call.started for call in loan.calls() if call.name in PRICES)
            spans_of_three = [last - first for first, last in zip(starts, starts[2:], strict=False)]
            assert min(spans_of_three) >= timedelta(minutes=1)
            [merge] = loan.calls("compliance_check")
            assert all(loan.calls(branch)[0].end_order < merge.start_order for branch in PARALLEL)
