"""The generic suites, on the billing platform."""

import pytest

import tenantkit
from tests.platforms.billing.full_adapter import Platform

pytestmark = pytest.mark.slow

PLATFORM = Platform()


class TestIsolation(tenantkit.IsolationSuite):
    adapter = PLATFORM


class TestResidency(tenantkit.ResidencySuite):
    adapter = PLATFORM


class TestBudget(tenantkit.BudgetSuite):
    adapter = PLATFORM


class TestReview(tenantkit.ReviewSuite):
    adapter = PLATFORM


class TestConcurrency(tenantkit.ConcurrencySuite):
    adapter = PLATFORM


class TestRecovery(tenantkit.RecoverySuite):
    adapter = PLATFORM
