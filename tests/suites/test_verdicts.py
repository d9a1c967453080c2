"""Suites say honestly what they checked: missing hooks, skips, known defects, lack of evidence."""

import dataclasses
import uuid

import pytest

import tenantkit
from tenantkit import Adapter, Finding, Tenant, UsageError, Verdict
from tests.platforms.billing.adapter import Billing
from tests.platforms.shipping.adapter import Shipping
from tests.platforms.shipping.full_adapter import Platform
from tests.platforms.shipping.office import Office

IN_TURN = "test_no_leak_one_after_another"
PRELUDE = """
import dataclasses
import tenantkit
from tenantkit import KnownDefect
from tests.platforms.shipping.adapter import Shipping

class Misrouted(Shipping):
    regions = {"ap": ["depot-eu"], "eu": ["depot-ap"]}

class Undecided(Shipping):
    reviews = tenantkit.Reviews(opened="geocode", gated=["label"])

class Short(tenantkit.ResidencySuite):
    test_retries_and_compensation_stay_in_region = None
    test_every_size_stays_in_region = None
    test_cancellation_stays_in_region = None
    test_an_outage_moves_no_work = None
    test_an_unknown_region_is_refused = None
"""


@pytest.fixture
def run_suite(pytester):
    def run(body, *arguments):
        pytester.makepyfile(test_suite=f"{PRELUDE}\nclass TestIt(Short):\n{body}")
        return pytester.runpytest_inprocess(
            "-p", "no:asyncio", "-p", "no:cacheprovider", *arguments
        )

    return run


def examine(suite_class, adapter, rule, settings, **attributes):
    suite = type("Suite", (suite_class,), {"adapter": adapter, **attributes})()
    return suite.examine(rule, settings)[0]


def codes(verdicts):
    return {(f.code, f.severity) for verdict in verdicts for f in verdict.findings}


def test_half_a_topic_fails_and_the_missing_hook_is_named(run_suite):
    result = run_suite("    adapter = Undecided()", "-k", "reviews")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*needs `async def decide(*"])


def test_a_reason_skips_it_and_the_summary_lists_that(run_suite):
    result = run_suite("    adapter = Shipping()\n    skip = {'reviews': 'parcels need none'}")

    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(["*not checked*", "*test_reviews_and*skipped: parcels need none"])
    result.stdout.fnmatch_lines(["*TestIt::test_an_outage_moves_no_work: turned off with no*"])


def test_a_reason_for_a_part_never_hides_a_violation(run_suite):
    body = "    adapter = Misrouted()\n    skip = {'regions': 'later'}"

    result = run_suite(body, "-k", "ordinary", "--tenantkit-seed", "7")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "*residency/workflow  north belongs in eu, but its Shipment ran in ap",
            "*found*case-1*event 1*",
            "*likely*",
            "*checked  2 tenants*",
            "*rerun    pytest test_suite.py::TestIt::test_ordinary* --tenantkit-seed 7",
        ]
    )


def test_on_github_a_finding_is_an_annotation(run_suite, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")

    result = run_suite("    adapter = Misrouted()", "-k", "ordinary")

    result.stdout.fnmatch_lines(["::error file=*office.py,line=*,title=residency/workflow::north*"])


def with_defects(adapter, *defects):
    lines = [f"adapter = {adapter}()"]
    return "".join(f"    {line}\n" for line in [*lines, f"known_defects = [{', '.join(defects)}]"])


WORKFLOW = "KnownDefect('residency/workflow', 'moving in March')"
ACTIVITY = "KnownDefect('residency/activity', 'moving in March')"


def test_a_known_defect_is_expected_while_it_lasts(run_suite):
    result = run_suite(with_defects("Misrouted", WORKFLOW, ACTIVITY))

    result.assert_outcomes(xfailed=1, passed=1, skipped=1)
    result.stdout.fnmatch_lines(["*known defect residency/activity: moving in March*"])


def test_a_known_defect_hides_no_other_finding(run_suite):
    result = run_suite(with_defects("Misrouted", WORKFLOW), "-k", "ordinary")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*residency/activity*"])


def test_a_known_defect_fails_once_it_is_gone(run_suite):
    result = run_suite(with_defects("Shipping", WORKFLOW), "-k", "known_defects")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*suite/defect-gone  no rule finds residency/workflow any more"])


def test_a_defect_of_another_server_excuses_nothing_here(run_suite):
    defects = [defect.replace(")", ", server='dev')") for defect in (WORKFLOW, ACTIVITY)]

    run_suite(with_defects("Misrouted", *defects)).assert_outcomes(failed=1, skipped=2)


def test_a_wrong_adapter_gets_all_its_problems_before_a_server_starts(tenantkit_settings):
    class Wrong(Adapter):
        tenants = [Tenant("acme", region="mars", ids=[1]), Tenant("globex", ids=["1"])]
        tenant_of = ["heder:tenant"]
        regions = {"eu": "orders-eu"}
        client_options = {"converter": None}
        shared = "Pool"

        def worker(self, client): ...

        async def start(self, case): ...

    no_server = dataclasses.replace(tenantkit_settings, test_server="/no/such/server")
    with pytest.raises(UsageError) as error:
        examine(tenantkit.IsolationSuite, Wrong(), IN_TURN, no_server, skip={"test_leak": ""})

    for problem in (
        "acme's region 'mars'",
        "'1' identifies 2 tenants",
        "add `def workers(self, client)`",
        "did you mean `workers`",
        "`start` must be a method like `async def start(self, client, case)`",
        "'heder:tenant'",
        "`shared` must be a list",
        "`regions` must map",
        "cannot set converter",
        "`skip` names 'test_leak'",
        "`skip` needs a reason",
    ):
        assert problem in str(error.value)


def test_a_users_own_check_judges_every_scenario(tenantkit_settings):
    def no_geocoding(trace, policy):
        calls = [call for call in trace.calls if call.name == "geocode"]
        return Verdict("house", tuple(Finding("house/geocoded", c.tenant) for c in calls))

    verdicts = examine(
        tenantkit.IsolationSuite,
        Shipping(),
        IN_TURN,
        tenantkit_settings,
        extra_checks=[no_geocoding],
    )

    assert codes(verdicts) == {("house/geocoded", "violation")}


def test_a_verdict_lists_what_was_stubbed(tenantkit_settings):
    class Stubbed(Shipping):
        def stubs(self, kit):
            kit.stub("geocode").returns("SOMEWHERE")

    [verdict] = examine(tenantkit.IsolationSuite, Stubbed(), IN_TURN, tenantkit_settings)

    assert verdict.status == "held"
    assert verdict.notes[0].endswith("untested: geocode")


class WithoutCanary(Shipping):
    async def start(self, client, case):
        return await super().start(client, dataclasses.replace(case, canary="1 Main Street"))


class NeverReviewed(Platform):
    async def start(self, client, case):
        return await super().start(client, dataclasses.replace(case, options={}))


class BrokenEntryPoint(Shipping):
    def act_as(self, client, actor, case):
        return {"track": lambda: self.office.track(client, "no such parcel")}


def changed(base, **attributes):
    return type("Changed", (base,), attributes)()


class FixedTenants(Shipping):
    def world(self, folder):
        self.office = Office(Shipping.tenants)
        return self.office


NO_EVIDENCE = {
    "isolation/canary-unseen": (WithoutCanary(), "IsolationSuite", IN_TURN),
    "isolation/entry-point-unproven": (
        BrokenEntryPoint(),
        "IsolationSuite",
        "test_requests_across_tenants_reveal_and_change_nothing",
    ),
    "residency/unknown-queue": (
        changed(Shipping, regions={"eu": ["depot-eu"], "ap": ["other"]}),
        "ResidencySuite",
        "test_ordinary_cases_stay_in_region",
    ),
    "residency/refusal-unproven": (
        FixedTenants(),
        "ResidencySuite",
        "test_an_unknown_region_is_refused",
    ),
    "review/never-opened": (NeverReviewed(), "ReviewSuite", "test_an_approval_opens_the_gate"),
    "review/no-pool": (
        changed(Platform, tenants=Shipping.tenants, pool_of=lambda self, client, case: None),
        "ReviewSuite",
        "test_each_review_reaches_its_pool",
    ),
    "budget/no-evidence": (
        changed(Platform, budget=tenantkit.Budget(costs={"void_label": 1}, stopped=callable)),
        "BudgetSuite",
        "test_running_out_at_each_paid_step",
    ),
    "budget/no-rollover": (
        changed(Platform, budget=dataclasses.replace(Platform.budget, rollover_within=2)),
        "BudgetSuite",
        "test_the_counter_survives_continue_as_new",
    ),
    "concurrency/cap-never-reached": (
        changed(Platform, concurrency=tenantkit.Concurrency(step="void_label")),
        "ConcurrencySuite",
        "test_the_cap_is_reached_and_never_passed",
    ),
    "concurrency/one-cap": (
        changed(Platform, tenants=Platform.tenants[:2]),
        "ConcurrencySuite",
        "test_a_burst_does_not_hold_up_another_tenant",
    ),
    "recovery/no-effects": (
        changed(Platform, effects=lambda self: []),
        "RecoverySuite",
        "test_the_same_request_twice",
    ),
    "suite/no-clean-run": (
        changed(Shipping, stubs=lambda self, kit: kit.stub("geocode").raises(OSError)),
        "IsolationSuite",
        "test_no_leak_at_once",
    ),
}


@pytest.mark.parametrize("code", NO_EVIDENCE)
def test_no_evidence_is_no_pass(code, tenantkit_settings):
    adapter, suite, rule = NO_EVIDENCE[code]

    verdicts = examine(getattr(tenantkit, suite), adapter, rule, tenantkit_settings)

    assert codes(verdicts) == {(code, "inconclusive")}


@pytest.mark.parametrize("platform", [Billing, Shipping])
@pytest.mark.slow
def test_the_short_adapter_is_enough_for_isolation_and_residency(platform, tenantkit_settings):
    across = "test_requests_across_tenants_reveal_and_change_nothing"
    ordinary = "test_ordinary_cases_stay_in_region"

    verdicts = examine(tenantkit.IsolationSuite, platform(), across, tenantkit_settings)
    verdicts += examine(tenantkit.ResidencySuite, platform(), ordinary, tenantkit_settings)

    assert [verdict.status for verdict in verdicts] == ["held", "held"]


@pytest.mark.parametrize("platform", ["billing", "shipping"])
def test_adapters_stay_short(platform, pytestconfig):
    folder = pytestconfig.rootpath / "tests/platforms" / platform
    short, rest = (
        len((folder / f"{n}.py").read_text().splitlines()) for n in ("adapter", "full_adapter")
    )

    assert short <= 30
    assert short + rest <= 80


def test_tenants_may_have_uuids_for_ids(tenantkit_settings):
    tenants = [
        dataclasses.replace(tenant, ids=[uuid.UUID(int=number)])
        for number, tenant in enumerate(Billing.tenants)
    ]
    adapter, rule = changed(Billing, tenants=tenants), "test_an_unknown_region_is_refused"

    [verdict] = examine(tenantkit.ResidencySuite, adapter, rule, tenantkit_settings)

    assert verdict.status == "held"


def test_an_effect_may_name_its_tenant_by_uuid(tenantkit_settings, tmp_path):
    first, second = Billing.tenants
    adapter = changed(
        Billing,
        tenants=[dataclasses.replace(first, ids=[uuid.UUID(int=1)]), second],
        effects=lambda self: [tenantkit.Effect(uuid.UUID(int=1), "signed-up")],
    )
    suite = type("Suite", (tenantkit.IsolationSuite,), {"adapter": adapter})()

    verdicts, [trace, *_] = suite.examine(IN_TURN, tenantkit_settings)
    tenantkit.save_trace(trace, tmp_path / "trace.json")

    assert {verdict.status for verdict in verdicts} == {"held"}
    assert tenantkit.load_trace(tmp_path / "trace.json").effects == trace.effects != ()


def test_the_same_tenants_are_counted_once_over_many_scenarios():
    part = Verdict("isolation", examined={"tenants": 2, "runs": 3}, recounted=("tenants",))

    assert Verdict.merged("isolation", [part, part]).examined == {"tenants": 2, "runs": 6}
