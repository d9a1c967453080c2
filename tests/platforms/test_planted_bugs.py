"""The unchanged, generic suites catch each planted bug, and accuse no correct design."""

import dataclasses

import pytest

import tenantkit
from tenantkit.stash import VERDICTS
from tests.platforms.assistant_bugs import ASSISTANT_BUGS, MESSAGES, SHORT_TURNS
from tests.platforms.bugs import AT_ONCE, BUGS, LOST_ACK, NEEDS_TWO_FAULTS, ONE_RELEASE, RECOVERY
from tests.platforms.correct_designs import (
    NEEDS_A_CONFIRMATION,
    NO_DEADLINE,
    ONE_CONVERSATION_A_TENANT,
    OVERSHOOTS,
    POLLS_FOR_A_SLOT,
    RELEASES_LATER,
)
from tests.platforms.planting import variant

pytestmark = pytest.mark.slow

ALL_BUGS = BUGS | ASSISTANT_BUGS
# A bug in the inbox needs no agent, whose steps multiply the scenarios. One keeps it all the same.
WITHOUT_THE_AGENT = MESSAGES.keys() - {"ids-never-compared"}
# No recovery bug is in the steps that admit and price a case, so those get no fault.
PRICING = {
    "billing": ["spend", "rate", "add_tax"],
    "shipping": ["take_slot", "charge", "geocode", "free_slot"],
}


@pytest.fixture
def examine(request, tenantkit_settings):
    def run(adapter, rule, settings=tenantkit_settings, **options):
        suite_name, _, test = rule.partition(".")
        suite = type("Suite", (getattr(tenantkit, suite_name),), {"adapter": adapter, **options})
        verdicts, _ = suite().examine(test, settings)
        request.node.stash[VERDICTS] = verdicts  # For `make seeds` to compare.
        return verdicts

    return run


def findings(verdicts):
    return [finding for verdict in verdicts for finding in verdict.findings]


@pytest.mark.parametrize("name", ALL_BUGS)
def test_the_suite_catches(name, tmp_path, monkeypatch, examine):
    # These platforms' clean runs are all alike, so a third to fifth would only take time.
    monkeypatch.setattr("tenantkit.suites.engine.references._MORE_RUNS", 1)
    # Trying fewer sizes can only make a bug harder to find.
    monkeypatch.setattr("tenantkit.suites.engine.sizes._MOST_CONSTANTS", 3)
    bug = ALL_BUGS[name]
    edits = bug.edits | (SHORT_TURNS if name in WITHOUT_THE_AGENT else {})
    adapter = variant(bug.platform, edits, tmp_path, monkeypatch)
    options = {"leave_out": PRICING[bug.platform]} if name in RECOVERY else {}

    found = findings(examine(adapter, bug.rule, **options))

    assert bug.code in {finding.code for finding in found if finding.severity == "violation"}


def test_an_overcharge_points_at_the_step_that_failed(tmp_path, monkeypatch, examine):
    bug = BUGS["failed-step-keeps-its-reservation"]
    adapter = variant(bug.platform, bug.edits, tmp_path, monkeypatch)

    [finding] = findings(examine(adapter, bug.rule))

    assert [(place.label, place.what) for place in finding.places] == [("failed", "geocode")]


@pytest.mark.parametrize("rule", tenantkit.ReviewSuite.rule_names())
def test_a_review_with_no_deadline_is_correct(rule, tmp_path, monkeypatch, examine):
    adapter = variant("shipping", NO_DEADLINE, tmp_path, monkeypatch)

    verdicts = examine(adapter, f"ReviewSuite.{rule}")

    assert findings(verdicts) == []
    assert verdicts[-1].examined.get("reviews") or verdicts[-1].notes[0].startswith("not checked")


@pytest.mark.parametrize(
    "rule",
    [
        "ReviewSuite.test_an_approval_opens_the_gate",
        "ReviewSuite.test_an_early_decision_is_kept_or_refused",
        "ReviewSuite.test_a_burst_of_reviews",
        "BudgetSuite.test_concurrent_cases_do_not_overspend",
        "ConcurrencySuite.test_permits_return_after_failure",
        ONE_RELEASE,
    ],
)
def test_a_case_that_awaits_a_confirmation_is_correct(rule, tmp_path, monkeypatch, examine):
    adapter = variant("shipping", NEEDS_A_CONFIRMATION, tmp_path, monkeypatch)

    verdicts = examine(adapter, rule)

    assert {verdict.status for verdict in verdicts} == {"held"}


@pytest.mark.parametrize("rule", tenantkit.ConcurrencySuite.rule_names())
def test_a_cap_that_is_polled_for_is_correct(rule, tmp_path, monkeypatch, examine):
    adapter = variant("shipping", POLLS_FOR_A_SLOT, tmp_path, monkeypatch)

    verdicts = examine(adapter, f"ConcurrencySuite.{rule}")

    assert {verdict.status for verdict in verdicts} == {"held"}


def test_a_permit_that_is_kept_for_a_while_is_correct(tmp_path, monkeypatch, examine):
    adapter = variant("shipping", RELEASES_LATER, tmp_path, monkeypatch)

    assert {verdict.status for verdict in examine(adapter, ONE_RELEASE)} == {"held"}


def test_chaos_finds_and_shrinks_what_single_faults_miss(
    tmp_path, monkeypatch, examine, tenantkit_settings
):
    adapter = variant("shipping", NEEDS_TWO_FAULTS, tmp_path, monkeypatch)
    settings = dataclasses.replace(tenantkit_settings, seed=1)
    assert findings(examine(adapter, LOST_ACK, settings)) == []

    first, second = (
        findings(examine(adapter, "ChaosSuite.test_combinations_of_faults", settings))
        for _ in range(2)
    )

    assert [finding.code for finding in first] == ["recovery/doubled-effect"]
    assert first[0].detail.count("Fault(") == 2
    assert [(f.code, f.detail) for f in second] == [(f.code, f.detail) for f in first]


@pytest.mark.parametrize(
    ("design", "rule"),
    [
        (OVERSHOOTS, "BudgetSuite.test_just_under_at_and_over_the_limit"),
        (OVERSHOOTS, "BudgetSuite.test_the_budget_is_refilled_on_time"),
        (ONE_CONVERSATION_A_TENANT, "BudgetSuite.test_concurrent_cases_do_not_overspend"),
        (ONE_CONVERSATION_A_TENANT, "ReviewSuite.test_a_review_expires_on_time"),
        (ONE_CONVERSATION_A_TENANT, AT_ONCE),
    ],
)
def test_another_design_of_the_assistant_is_correct(design, rule, tmp_path, monkeypatch, examine):
    verdicts = examine(variant("assistant", design, tmp_path, monkeypatch), rule)

    assert findings(verdicts) == []
    assert any(verdict.examined for verdict in verdicts)
