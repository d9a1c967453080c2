"""Every branch of the loan platform, with no test written for any of them."""

import pytest

from tenantkit import ExplorerSuite
from tests.loan.adapter import LoanPlatform


@pytest.mark.slow
class TestBranches(ExplorerSuite):
    adapter = LoanPlatform()
    max_combinations = 0
