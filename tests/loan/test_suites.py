"""The generic suites, on the loan platform."""

import pytest

import tenantkit
from tests.loan.adapter import LoanPlatform

pytestmark = pytest.mark.slow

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


class TestRateLimit(tenantkit.RateLimitSuite):
    adapter = PLATFORM


class TestRecovery(tenantkit.RecoverySuite):
    adapter = PLATFORM


class TestOffboarding(tenantkit.OffboardingSuite):
    adapter = PLATFORM


class TestChaos(tenantkit.ChaosSuite):
    adapter = PLATFORM
    runs = 10
