"""Every branch of the loan platform, with no test written for any of them."""

from tenantkit.suites.explorer import ExplorerSuite
from tests.loan.adapter import LoanPlatform


class TestBranches(ExplorerSuite):
    adapter = LoanPlatform()
    max_combinations = 0
