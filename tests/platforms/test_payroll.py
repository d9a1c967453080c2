"""A correct platform with short timeouts and long waits passes, and its planted bugs do not."""

import pytest

import tenantkit
from tests.platforms.payroll.full_adapter import Platform
from tests.platforms.planting import variant
from tests.suites.shop import codes, verdicts_of

pytestmark = pytest.mark.slow

PLATFORM = Platform()


@pytest.mark.parametrize(
    ("suite", "rule"),
    [
        (tenantkit.ReviewSuite, "second_decision"),
        (tenantkit.IsolationSuite, "no_leak_at_once"),
        (tenantkit.ConcurrencySuite, "never_passed"),
        (tenantkit.ConcurrencySuite, "after_termination"),
        (tenantkit.SuspensionSuite, "start_no_more_work"),
        (tenantkit.RecoverySuite, "crash_after_each_step"),
    ],
)
def test_the_rule_holds(suite, rule):
    verdicts = verdicts_of(suite, PLATFORM, rule)

    assert [finding for verdict in verdicts for finding in verdict.findings] == []
    assert any(verdict.examined for verdict in verdicts)


def test_a_second_approval_that_pays_under_another_reference(tmp_path, monkeypatch):
    refusal = 'raise ApplicationError("this decision cannot be taken")'
    pays = 'if approve and self.approved:\n    await step("pay", self.batch, "ada again")\n'
    adapter = variant("payroll", {refusal: pays + refusal}, tmp_path, monkeypatch)

    assert "review/acted-twice" in codes(tenantkit.ReviewSuite, adapter, "second_decision")


def test_one_permit_too_many_shows_in_spite_of_the_slow_poll(tmp_path, monkeypatch):
    adapter = variant("payroll", {"len(live) <": "len(live) <="}, tmp_path, monkeypatch)

    found = codes(tenantkit.ConcurrencySuite, adapter, "never_passed")

    assert found == {"concurrency/cap-exceeded"}
