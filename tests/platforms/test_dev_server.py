"""The five tenant suites on a real dev server, where a short deadline stands in for 12 hours."""

from dataclasses import replace
from datetime import timedelta

import pytest

import tenantkit
from tests.platforms.shipping import flow
from tests.platforms.shipping.full_adapter import Platform
from tests.tools import require_tool

pytestmark = pytest.mark.slow

PLATFORM = Platform()


class Hurried(Platform):
    reviews = replace(Platform.reviews, deadline=timedelta(seconds=3))


@pytest.fixture
def tenantkit_settings(tenantkit_settings):
    require_tool("temporal", "temporalio-cli from conda-forge")
    return replace(tenantkit_settings, server="dev")


class TestIsolation(tenantkit.IsolationSuite):
    adapter = PLATFORM


class TestResidency(tenantkit.ResidencySuite):
    adapter = PLATFORM


class TestBudget(tenantkit.BudgetSuite):
    skip = {"test_the_counter_survives_continue_as_new": "the counter is in SQLite"}
    adapter = PLATFORM


class TestReviews(tenantkit.ReviewSuite):
    adapter = Hurried()

    @pytest.fixture(autouse=True)
    def short_deadline(self, monkeypatch):
        monkeypatch.setattr(flow, "DEADLINE", Hurried.reviews.deadline)


class TestConcurrency(tenantkit.ConcurrencySuite):
    adapter = PLATFORM
