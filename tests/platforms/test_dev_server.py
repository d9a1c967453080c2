"""The tenant suites on a real dev server, where a short deadline stands in for 12 hours."""

from dataclasses import replace
from datetime import timedelta

import pytest

import tenantkit
from tests.platforms.assistant import full_adapter as assistant
from tests.platforms.assistant_bugs import NO_FAIRNESS_KEY
from tests.platforms.planting import variant
from tests.platforms.shipping import flow
from tests.platforms.shipping.full_adapter import Platform
from tests.tools import require_tool

pytestmark = [pytest.mark.slow, pytest.mark.early]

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


class TestFairness(tenantkit.FairnessSuite):
    adapter = assistant.Platform()


def test_a_backlog_starves_a_tenant_without_keys(tenantkit_settings, tmp_path, monkeypatch):
    suite = tenantkit.FairnessSuite()
    suite.adapter = variant("assistant", NO_FAIRNESS_KEY, tmp_path, monkeypatch)

    verdicts, _ = suite.examine("test_a_backlog_does_not_starve_another_tenant", tenantkit_settings)

    assert [f.code for verdict in verdicts for f in verdict.findings] == ["fairness/starved"]
