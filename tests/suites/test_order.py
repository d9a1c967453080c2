"""The rules that send messages at awkward moments, and end parallel steps in other orders."""

import pytest

from tenantkit import MessageSuite, RecoverySuite, ReviewSuite
from tests.suites.counters import Chatting, Claiming, Counter, Paying

pytestmark = pytest.mark.slow

CHANGED = "recovery/outcome-changed"


def examine(suite, adapter, rule):
    bound = type("Suite", (suite,), {"adapter": adapter})()
    [name] = [name for name in bound.rule_names() if rule in name]
    return bound.examine(name)


def found(suite, adapter, rule):
    verdicts, _ = examine(suite, adapter, rule)
    assert not any("not checked" in note for verdict in verdicts for note in verdict.notes)
    findings = (finding for verdict in verdicts for finding in verdict.findings)
    return {f.code if f.severity == "violation" else f"{f.severity} {f.code}" for f in findings}


@pytest.mark.parametrize(
    ("design", "codes"),
    [
        ("swapped", {CHANGED}),
        ("forgotten", {CHANGED}),
        ("one a task", {CHANGED}),
        ("slow child", {CHANGED}),
        ("listed", {f"warning {CHANGED}"}),
        ("gathered", set()),
        ("race", set()),
    ],
)
def test_parallel_steps(design, codes):
    assert found(RecoverySuite, Counter(design), "parallel_steps") == codes


@pytest.mark.parametrize(
    ("design", "codes"),
    [("reset", {"message/lost"}), ("guarded", {"warning message/lost"}), ("validated", set())],
)
def test_an_early_message(design, codes):
    assert found(RecoverySuite, Paying(design), "an_early_message") == codes


@pytest.mark.parametrize(
    ("design", "codes"),
    [
        ("awaits", {"recovery/doubled-effect"}),
        ("breaks", {"hang/workflow-task-failed"}),
        ("adds", {"warning recovery/doubled-effect"}),
        ("validated", set()),
    ],
)
def test_a_repeated_message(design, codes):
    assert found(RecoverySuite, Paying(design), "a_repeated_message") == codes


@pytest.mark.parametrize(
    ("rule", "design", "codes"),
    [
        ("handler_awaits", "checked once", {"review/two-outcomes"}),
        ("handler_awaits", "checked again", set()),
        ("handler_awaits", "signal", {"review/denial-overturned"}),
        ("handler_awaits", "signal checked again", set()),
        ("early_decision", "checked again", set()),
    ],
)
def test_decisions(rule, design, codes):
    assert found(ReviewSuite, Claiming(design), rule) == codes


@pytest.mark.parametrize(
    ("rule", "design", "codes"),
    [
        ("is_ready", "reset", {"message/lost"}),
        ("is_ready", "careful", set()),
        ("last_step", "closes blindly", {"message/lost"}),
        ("last_step", "careful", set()),
    ],
)
def test_conversations(rule, design, codes):
    assert found(MessageSuite, Chatting(design), rule) == codes


@pytest.mark.parametrize(
    ("adapter", "rule"),
    [
        (Paying("plain"), "parallel_steps"),
        (Counter("gathered"), "an_early_message"),
        (Counter("gathered"), "a_repeated_message"),
    ],
)
def test_a_rule_that_cannot_matter_costs_only_the_clean_run(adapter, rule):
    verdicts, traces = examine(RecoverySuite, adapter, rule)

    assert len(traces) == 1
    assert any("not checked" in note for verdict in verdicts for note in verdict.notes)
