"""The five tenant suites on a real dev server, where a short deadline stands in for 48 hours."""

from dataclasses import replace
from datetime import timedelta

import pytest

import tenantkit
from tests.loan.adapter import LoanPlatform
from tests.tools import require_tool

pytestmark = pytest.mark.slow

PLATFORM = LoanPlatform()


@pytest.fixture
def tenantkit_settings(tenantkit_settings):
    require_tool("temporal", "temporalio-cli from conda-forge")
    return replace(tenantkit_settings, server="dev")


class TestIsolation(tenantkit.IsolationSuite):
    adapter = PLATFORM


class TestResidency(tenantkit.ResidencySuite):
    adapter = PLATFORM


class TestBudget(tenantkit.BudgetSuite):
    adapter = PLATFORM


class TestReviews(tenantkit.ReviewSuite):
    adapter = LoanPlatform(review_deadline=timedelta(seconds=4))


class TestConcurrency(tenantkit.ConcurrencySuite):
    adapter = PLATFORM
