"""The generic suites, on the shipping platform."""

import pytest

import tenantkit
from tests.platforms.shipping.full_adapter import Platform

PLATFORM = Platform()


class TestIsolation(tenantkit.IsolationSuite):
    adapter = PLATFORM


class TestResidency(tenantkit.ResidencySuite):
    adapter = PLATFORM


class TestBudget(tenantkit.BudgetSuite):
    skip = {"test_the_counter_survives_continue_as_new": "the counter is in SQLite"}
    adapter = PLATFORM


class TestReview(tenantkit.ReviewSuite):
    adapter = PLATFORM


class TestConcurrency(tenantkit.ConcurrencySuite):
    adapter = PLATFORM


@pytest.mark.slow
class TestRecovery(tenantkit.RecoverySuite):
    adapter = PLATFORM


class TestChaos(tenantkit.ChaosSuite):
    adapter = PLATFORM
    runs = 5
