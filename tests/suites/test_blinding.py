"""With a bug planted, no mistake in an adapter lets a suite say that all is well."""

import dataclasses
import re

import pytest

import tenantkit
from tenantkit import Adapter, Settings
from tenantkit.model.verdict import worst_status
from tests.platforms.bugs import BUGS, Bug
from tests.platforms.planting import variant

pytestmark = pytest.mark.slow

FORGETS_ITS_KEYS = {
    'self.book("label", parcel, address, context)': (
        "self.book(\"label\", parcel, address, context)\nself.sql('UPDATE bookings SET key = NULL')"
    )
}
PLANTED = {
    "isolation": BUGS["class-state-shared-between-workflows"],
    "residency": BUGS["started-in-the-wrong-region"],
    "budget": BUGS["check-after-the-spend"],
    "review": Bug(
        "shipping",
        "ReviewSuite.test_a_denial_keeps_it_shut",
        "review/gate-skipped",
        {"return answer.done() and answer.result()": "return answer.done()"},
    ),
    "concurrency": BUGS["permit-leaks-on-termination"],
    "recovery": Bug(
        "shipping",
        "RecoverySuite.test_a_lost_acknowledgement_after_each_step",
        "recovery/doubled-effect",
        FORGETS_ITS_KEYS,
    ),
    "chaos": Bug(
        "shipping",
        "ChaosSuite.test_combinations_of_faults",
        "recovery/doubled-effect",
        FORGETS_ITS_KEYS,
    ),
    "explorer": dataclasses.replace(
        BUGS["started-in-the-wrong-region"], rule="ExplorerSuite.test_every_branch_holds"
    ),
}
HOOKS = ["workers", "start", "effects", "outcome", "act_as", "decide", "pool_of", "spent"]
VALUES = ["tenants", "tenant_of", "regions", "budget.costs", "budget.stopped"]
VALUES += ["concurrency.step", "concurrency.rejected", "recovery.failed", "recovery.unknown"]
VALUES += [f"reviews.{part}" for part in ("opened", "gated", "refused", "escalation")]
WAYS = ["misspelt", "empty", "raising"]
# Refused before any scenario, whatever the suite.
INVALID = [(hook, "misspelt") for hook in HOOKS]
INVALID += [("tenants", "misspelt"), ("tenants", "raising"), ("regions", "raising")]
INVALID += [("budget.costs", "empty"), ("reviews.gated", "empty")]
INVALID += [("concurrency.step", "empty"), ("concurrency.step", "raising")]
# What each rule reads. All of them use `workers` and `start` through the same code.
OWN_PARTS = {
    "isolation": ("workers", "start", "tenants", "tenant_of", "outcome", "effects", "act_as"),
    "residency": ("tenants", "tenant_of", "regions"),
    "budget": ("tenants", "tenant_of", "outcome", "spent", "budget."),
    "review": ("tenants", "tenant_of", "outcome", "effects", "decide", "pool_of", "reviews."),
    "concurrency": ("tenants", "tenant_of", "outcome", "concurrency."),
    "recovery": ("tenants", "tenant_of", "outcome", "effects", "recovery."),
    "chaos": ("tenants", "outcome", "effects"),  # It reads `recovery` through that suite's code.
    "explorer": ("tenants", "tenant_of", "regions"),
}
EVERY_CASE_FAILS = {
    "settings = self.workspaces[self.sign_in(context)]": (
        "from temporalio.exceptions import ApplicationError\n"
        "raise ApplicationError('down', non_retryable=True)"
    )
}


def raising(*_):
    raise KeyError("oops")


def misspelt(value):
    if isinstance(value, str):
        return re.sub(r"(\w)$", r"\1\1", value)
    if isinstance(value, tenantkit.Tenant):
        return dataclasses.replace(value, region=misspelt(value.region))
    if isinstance(value, dict):
        return {(k if isinstance(v, list) else misspelt(k)): misspelt(v) for k, v in value.items()}
    if isinstance(value, list):
        return [misspelt(item) for item in value]
    return (lambda result: result["state"] == "no such state") if callable(value) else value


def broken(value, how):
    if how == "misspelt":
        return misspelt(value)
    if how == "empty":
        return (lambda _: None) if callable(value) else type(value)()
    if isinstance(value, dict):
        return dict.fromkeys(value, raising)
    return [raising] if isinstance(value, list) else raising


def blind(adapter, part, how):
    if part in HOOKS:
        hooks = {
            "misspelt": {part: getattr(Adapter, part), f"{part}s": getattr(type(adapter), part)},
            "empty": {part: lambda *_: {"spent": 0, "effects": [], "act_as": {}}.get(part)},
            "raising": {part: raising},
        }
        return type("Blind", (type(adapter),), hooks[how])()
    name, _, field = part.partition(".")
    value = getattr(adapter, name)
    if field:
        value = dataclasses.replace(value, **{field: broken(getattr(value, field), how)})
    setattr(adapter, name, value if field else broken(value, how))
    return adapter


def examine(bug, adapter):
    suite_name, _, rule = bug.rule.partition(".")
    suite = type("Suite", (getattr(tenantkit, suite_name),), {"adapter": adapter})
    if suite_name in ("RecoverySuite", "ChaosSuite"):
        suite.leave_out = ["take_slot", "charge", "geocode", "free_slot", "ask_customs"]
    if suite_name == "ChaosSuite":
        suite.runs, suite.steps_per_tenant = 1, 6
    if suite_name == "ExplorerSuite":
        suite.max_paths, suite.rules_out = 5, lambda self, path: path[0].step != "geocode"
    return suite().examine(rule, Settings(seed=1))[0]


def ending(bug, adapter):
    try:
        return worst_status(examine(bug, adapter))
    except (tenantkit.UsageError, KeyError) as error:
        return type(error).__name__


@pytest.fixture(params=PLANTED.values(), ids=PLANTED)
def bug(request, monkeypatch):
    monkeypatch.setattr("tenantkit.suites.recovery.chaos._MOST_SHRINKING_RUNS", 0)
    # This platform's clean runs are all alike, so a third to fifth would only take time.
    monkeypatch.setattr("tenantkit.suites.engine.references._MORE_RUNS", 1)
    return request.param


def test_a_sound_adapter_shows_the_bug(bug, tmp_path, monkeypatch):
    verdicts = examine(bug, variant(bug.platform, bug.edits, tmp_path, monkeypatch))
    assert bug.code in {finding.code for verdict in verdicts for finding in verdict.findings}


@pytest.mark.parametrize(("part", "how"), INVALID)
def test_an_invalid_part_is_refused_with_no_server(part, how, tmp_path, monkeypatch):
    adapter = blind(variant("shipping", {}, tmp_path, monkeypatch), part, how)
    monkeypatch.setattr(tenantkit.Harness, "__aenter__", raising)
    with pytest.raises(tenantkit.UsageError, match="is not a usable adapter"):
        examine(PLANTED["isolation"], adapter)


@pytest.mark.parametrize(
    ("bug", "part", "how"),
    [
        pytest.param(bug, part, how, id=f"{suite}-{part}-{how}")
        for suite, bug in PLANTED.items()
        for part in HOOKS + VALUES
        for how in WAYS
        if part.startswith(OWN_PARTS[suite]) and (part, how) not in INVALID
    ],
    indirect=["bug"],
)
def test_a_broken_part(bug, part, how, tmp_path, monkeypatch):
    adapter = variant(bug.platform, bug.edits, tmp_path, monkeypatch)
    assert ending(bug, blind(adapter, part, how)) != "held"


def test_faults_that_never_fire(bug, tmp_path, monkeypatch):
    monkeypatch.setattr(tenantkit.Harness, "inject", lambda *faults: None)
    assert ending(bug, variant(bug.platform, bug.edits, tmp_path, monkeypatch)) != "held"


def test_cases_that_all_fail(bug, tmp_path, monkeypatch):
    adapter = variant(bug.platform, bug.edits | EVERY_CASE_FAILS, tmp_path, monkeypatch)
    assert ending(bug, adapter) != "held"
