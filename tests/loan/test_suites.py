"""The generic suites, on the loan platform."""

import tenantkit
from tests.loan.adapter import LoanPlatform

PLATFORM = LoanPlatform()


class TestIsolation(tenantkit.IsolationSuite):
    adapter = PLATFORM


class TestResidency(tenantkit.ResidencySuite):
    adapter = PLATFORM


class TestBudget(tenantkit.BudgetSuite):
    adapter = PLATFORM


class TestReviews(tenantkit.ReviewSuite):
    adapter = PLATFORM


class TestConcurrency(tenantkit.ConcurrencySuite):
    adapter = PLATFORM
