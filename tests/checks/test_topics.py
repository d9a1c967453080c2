"""A topic is one record in one table, through which the harness and rules both find it."""

from dataclasses import dataclass

import pytest
from temporalio import activity

import tenantkit
from tenantkit import Adapter, Harness, Suite, Tenant, Trace, UsageError, Verdict, policy_of, rule
from tenantkit.adapter.needs import unmet
from tenantkit.checks.declarations import check_declarations
from tenantkit.checks.declared import declared_step
from tenantkit.checks.registry import TOPICS
from tenantkit.checks.topic import Ending, Part, Topic
from tests.platforms.shipping.full_adapter import Platform


@dataclass(frozen=True)
class Retention:
    erases: object
    kept: object = None


def check_retention(trace, policy):
    erases = policy.part(Retention).erases
    return Verdict("retention", (), {"erasures": sum(c.name == erases for c in trace.calls)})


RETENTION = Topic(
    "retention",
    check=check_retention,
    part=Part(
        "retention",
        Retention,
        steps=["erases"],
        problems=lambda part: [] if isinstance(part.erases, str) else ["name the eraser"],
    ),
    endings={"kept": Ending("retention", "kept")},
    declarations=lambda policy: [declared_step("`erases`", policy.part(Retention).erases)],
)


@activity.defn(name="erase")
async def eraser():
    pass


@pytest.fixture
def retaining(monkeypatch):
    monkeypatch.setitem(TOPICS, "retention", RETENTION)

    def adapter(part):
        platform = Platform()
        platform.retention = part
        return platform

    return adapter


def run_rule(body, adapter=None):
    class Own(Suite):
        @rule(sees=[])
        async def test_it(self, lab):
            await body(lab)

    suite = Own()
    suite.adapter = adapter or Platform()
    return suite.examine("test_it")


def test_a_new_topics_part_is_needed_validated_and_named(retaining):
    assert unmet(Platform(), ["retention"]) == {"retention": "`retention = Retention(...)`"}
    assert unmet(retaining(Retention(eraser)), ["retention"]) == {}
    assert policy_of(retaining(Retention(eraser))).part(Retention).erases == "erase"
    with pytest.raises(UsageError, match="name the eraser"):
        Harness(retaining(Retention(7)))


def test_a_new_topics_misspelt_step_is_reported(retaining):
    policy = policy_of(retaining(Retention("erasse")))

    [finding] = check_declarations([Trace(steps=("erase",))], policy, "retention").findings

    assert "Did you mean 'erase'?" in finding.message


def test_a_rule_names_a_new_topic_and_replay_as_a_test_does(retaining):
    async def body(lab):
        async with lab.scenario("retention", "replay") as kit:
            await lab.run_case(kit, lab.tenants[0])

    verdicts, traces = run_rule(body, retaining(Retention("print_label", lambda result: True)))

    examined = {verdict.check: verdict.examined for verdict in verdicts}
    assert examined["retention"]["erasures"] == 1
    assert examined["replay"]["histories"] > 0
    assert "kept" in traces[-1].cases[0].labels


@pytest.mark.parametrize(
    ("checks", "options", "said"),
    [
        (["budgets"], {}, "not 'budgets'"),
        (["recovery"], {}, "not 'recovery'"),
        ([["isolation"]], {}, r"not \['isolation'\]"),
        ([], {"restartible": True}, "Did you mean 'restartable'"),
        ([], {"settings": tenantkit.Settings()}, "'settings' is not an option"),
        ([], {"tenants": Tenant("one")}, "`tenants` must be a list"),
    ],
)
def test_a_rules_scenario_refuses_what_the_harness_would(checks, options, said):
    async def body(lab):
        async with lab.scenario(*checks, **options):
            pass

    with pytest.raises(UsageError, match=said):
        run_rule(body)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"nobody": {"budget": 1}}, "'nobody' is not a tenant"),
        ({Platform.tenants[0].name: {"budgit": 1}}, "Did you mean 'budget'"),
    ],
)
def test_a_misspelt_change_to_a_tenant_is_refused(changes, said):
    async def body(lab):
        lab.changed(changes)

    with pytest.raises(UsageError, match=said):
        run_rule(body)


def test_any_hook_that_is_not_overridden_is_an_unmet_need():
    assert unmet(Adapter(), ["comment"]) == {"comment": "`async def comment(self, client, case)`"}


def test_each_topics_part_is_an_attribute_of_the_adapter_and_exported():
    for part in (topic.part for topic in TOPICS.values() if topic.part):
        assert hasattr(Adapter, part.attribute)
        assert getattr(tenantkit, part.kind.__name__) is part.kind
