"""The generic suites, on the assistant."""

import pytest

import tenantkit
from tests.platforms.assistant.full_adapter import Platform

PLATFORM = Platform()
pytestmark = pytest.mark.slow


class TestIsolation(tenantkit.IsolationSuite):
    adapter = PLATFORM


class TestResidency(tenantkit.ResidencySuite):
    adapter = PLATFORM


class TestBudget(tenantkit.BudgetSuite):
    adapter = PLATFORM
    skip = {"test_the_counter_survives_continue_as_new": "the counter is in SQLite"}


class TestReview(tenantkit.ReviewSuite):
    adapter = PLATFORM


class TestConcurrency(tenantkit.ConcurrencySuite):
    adapter = PLATFORM


class TestMessage(tenantkit.MessageSuite):
    adapter = PLATFORM


class TestRateLimit(tenantkit.RateLimitSuite):
    adapter = PLATFORM
    skip = {"test_the_window_survives_continue_as_new": "the window is in SQLite"}


class TestFairness(tenantkit.FairnessSuite):
    adapter = PLATFORM


class TestSuspension(tenantkit.SuspensionSuite):
    adapter = PLATFORM


class TestRecovery(tenantkit.RecoverySuite):
    adapter = PLATFORM
    # Plain activities, whose like the other platforms sweep. The agents' steps are its own.
    leave_out = ["take_slot", "free_slot", "ask_reviewer"]


class TestChaos(tenantkit.ChaosSuite):
    adapter = PLATFORM
    runs = 3


class TestExplorer(tenantkit.ExplorerSuite):
    adapter = PLATFORM

    def rules_out(self, path):
        """The framework's result types allow hundreds of values that only the framework reads."""
        return any(choice.kind == "result" and choice.step.startswith("agent__") for choice in path)
