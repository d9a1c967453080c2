"""Bugs to plant in a copy of the loan platform. `tenantkit demo --bug NAME` shows each."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Bug:
    summary: str
    suite: str
    rule: str
    code: str
    file: str
    right: str
    wrong: str
    is_outside: bool = False
    """Whether it shows only in calls outside Temporal."""

    def plant(self, root):
        path = Path(root, self.file)
        source = path.read_text(encoding="utf-8")
        assert source.count(self.right) == 1, f"{self.file} no longer has one {self.right!r}"
        path.write_text(source.replace(self.right, self.wrong), encoding="utf-8")


BUGS = {
    "shared-cache": Bug(
        "the credit bureau's cache key lacks the tenant",
        "IsolationSuite",
        "test_no_leak_one_after_another",
        "isolation/foreign-data",
        "activities/local_services.py",
        "cache_key = (tenant_id, applicant.tax_id)",
        "cache_key = applicant.tax_id",
    ),
    "shared-idempotency-key": Bug(
        "idempotency keys lack the tenant, so the second tenant's rows are never written",
        "IsolationSuite",
        "test_outcome_beside_others_equals_outcome_alone",
        "isolation/interference",
        "activities/store.py",
        'f"{item.tenant_id}/{item.application_id}/{kind}"',
        'f"{item.application_id}/{kind}"',
    ),
    "unscoped-update": Bug(
        "an UPDATE lacks the tenant, so it changes every tenant's loan with that id",
        "IsolationSuite",
        "test_no_leak_one_after_another",
        "isolation/foreign-write",
        "activities/store.py",
        """tenant_id = ? AND application_id = ?",
                (notification.tenant_id, notification.application_id),""",
        """application_id = ?",
                (notification.application_id,),""",
        is_outside=True,
    ),
    "us-model-endpoint": Bug(
        "every compliance check goes to the US model queue",
        "ResidencySuite",
        "test_ordinary_cases_stay_in_region",
        "residency/activity",
        "workflows/loan.py",
        "model_queue(self._terms.region)",
        'model_queue("us")',
    ),
    "us-endpoint-on-retry": Bug(
        "a retried compliance check calls the US model endpoint, from the right queue",
        "ResidencySuite",
        "test_retries_and_compensation_stay_in_region",
        "residency/destination",
        "activities/screening.py",
        "models.assess(tenant.region, request)",
        'models.assess("us" if activity.info().attempt > 1 else tenant.region, request)',
        is_outside=True,
    ),
    "shared-webhook": Bug(
        "every tenant's applicants are announced to the first tenant's webhook",
        "IsolationSuite",
        "test_no_leak_one_after_another",
        "isolation/foreign-destination",
        "activities/http_services.py",
        "url = self.urls.get(application.tenant_id)",
        'url = self.url = getattr(self, "url", None) or self.urls.get(application.tenant_id)',
        is_outside=True,
    ),
    "budget-off-by-one": Bug(
        "a loan that costs exactly the budget loses a step",
        "BudgetSuite",
        "test_just_under_at_and_over_the_limit",
        "budget/refused-within-limit",
        "workflows/tenancy/ledger.py",
        "self.spent + cost > budget",
        "self.spent + cost >= budget",
    ),
    "ledger-resets": Bug(
        "the ledger forgets what was spent when it continues as new",
        "BudgetSuite",
        "test_the_counter_survives_continue_as_new",
        "budget/undercounted",
        "workflows/tenancy/limits.py",
        "        workflow.continue_as_new(state)",
        "        state.ledger.spent = 0\n        workflow.continue_as_new(state)",
    ),
    "any-pool-decides": Bug(
        "a reviewer of another pool may decide",
        "ReviewSuite",
        "test_a_foreign_reviewer_is_refused",
        "review/foreign-decision",
        "workflows/loan.py",
        "if decision.pool_id != self._terms.reviewer_pool_id:",
        "if not decision.pool_id:",
    ),
    "timeout-approves": Bug(
        "a review that nobody answers is approved",
        "ReviewSuite",
        "test_silence_escalates_at_the_deadline_and_never_approves",
        "review/gate-skipped",
        "workflows/loan.py",
        'return await self._decline("expired")',
        'return await self._approve("nobody objected")',
    ),
    "one-too-many": Bug(
        "the concurrency cap admits one loan too many",
        "ConcurrencySuite",
        "test_the_cap_is_reached_and_never_passed",
        "concurrency/cap-exceeded",
        "workflows/tenancy/cap.py",
        "len(self.holders) < self.limit",
        "len(self.holders) <= self.limit",
    ),
    "rate-window-resets": Bug(
        "the rate limit forgets its window when it continues as new",
        "RateLimitSuite",
        "test_the_window_survives_continue_as_new",
        "rate/exceeded",
        "workflows/tenancy/limits.py",
        "        workflow.continue_as_new(state)",
        "        state.rate.slots.clear()\n        workflow.continue_as_new(state)",
    ),
    "branches-share-a-slot": Bug(
        "parallel steps book one rate slot between them",
        "RateLimitSuite",
        "test_the_limit_is_reached_and_never_passed",
        "rate/exceeded",
        "workflows/tenancy/limits.py",
        'f"{key}/{step}"',
        'f"{key}/{request.steps[0]}"',
    ),
    "missing-reviewer-pool": Bug(
        "the review path never writes reviewer_pool_id",
        "ExplorerSuite",
        "test_every_branch_holds",
        "contract/arguments",
        "workflows/loan.py",
        "        state.reviewer_pool_id = self._terms.reviewer_pool_id\n",
        "",
    ),
    "missing-denial-reason": Bug(
        "the fail path never writes denial_reason",
        "ExplorerSuite",
        "test_every_branch_holds",
        "contract/arguments",
        "workflows/loan.py",
        '            state.denial_reason = compliance.reason or "failed compliance"\n',
        "",
    ),
    "fresh-idempotency-key": Bug(
        "each attempt writes under a new idempotency key",
        "RecoverySuite",
        "test_a_lost_acknowledgement_after_each_step",
        "recovery/doubled-effect",
        "activities/store.py",
        "(key, item.tenant_id, item.application_id, kind,",
        '(f"{key}/{self._db.total_changes}", item.tenant_id, item.application_id, kind,',
    ),
    "retry-skips-the-work": Bug(
        "a retried reservation assumes that the first attempt made it",
        "RecoverySuite",
        "test_a_failure_before_each_step",
        "recovery/missing-effect",
        "activities/lending.py",
        '        require(funds.amount > 0, "amount must be positive")\n',
        "        if activity.info().attempt > 1:\n            return\n",
    ),
    "outage-skips-the-review": Bug(
        "a loan whose review cannot be opened is approved without one",
        "RecoverySuite",
        "test_each_step_failing_for_good_is_compensated",
        "review/gate-skipped",
        "workflows/loan.py",
        "            await self._close_review(ticket)\n            raise\n",
        '            return ReviewDecision(ticket.tenant_id, "", "", approved=True)\n',
    ),
    "funds-never-released": Bug(
        "a loan that fails after reserving funds keeps them",
        "RecoverySuite",
        "test_each_step_failing_for_good_is_compensated",
        "recovery/compensation-missed",
        "workflows/loan.py",
        '            await steps.clean_up("release_funds", funds)\n',
        "",
    ),
    "forgotten-table": Bug(
        "deleting a tenant forgets the loans table",
        "OffboardingSuite",
        "test_nothing_outlives_its_tenant",
        "offboarding/data-remains",
        "activities/store.py",
        '            self._db.execute("DELETE FROM loans WHERE tenant_id = ?", (tenant_id,))\n',
        "",
        is_outside=True,
    ),
}
