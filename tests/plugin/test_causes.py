"""One cause is shown once, however many tests meet it, and every one of them still fails."""

import re
from xml.etree import ElementTree

import pytest

from tests.replay.command import invoke

FINDINGS = """
import pytest
from tenantkit import Finding, Verdict
from tenantkit.report.text import raise_unless_held

def check(*steps):
    findings = [
        Finding("house/lost", f"{step} was lost", step=step, location=f"app.py:{len(step)}")
        for step in steps
    ]
    raise_unless_held([Verdict("house", tuple(findings), {"runs": 7})])

def test_first(): check("pack")
def test_same(): check("pack")
def test_one_more(): check("pack", "label")

@pytest.mark.parametrize("number", [1, 2])
def test_own(number): assert not "mine"
"""


@pytest.mark.parametrize("options", ["--tb=long", "--tb=native", "--tb=short -n2"])
def test_each_cause_is_shown_once(pytester, monkeypatch, options):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    pytester.makepyfile(test_it=FINDINGS)

    result = pytester.runpytest_inprocess(*options.split(), "--junitxml=out.xml")

    result.assert_outcomes(failed=5)
    output = result.stdout.str()
    assert [output.count(f"at       app.py:{line}") for line in (4, 5)] == [1, 1]
    assert [output.count(f"::error file=app.py,line={line},") for line in (4, 5)] == [1, 1]
    assert output.count("_ test_own[") == 2
    assert output.count("\nFAILED ") == 5
    result.stdout.fnmatch_lines(["house/lost at app.py:4: see test_it.py::*", "  also in  test_*"])
    failures = [one.text for one in ElementTree.parse(pytester.path / "out.xml").iter("failure")]
    assert sum("at       app.py:4" in text for text in failures) == 3
    assert {text.count("checked  7 runs") for text in failures} == {0, 1}


@pytest.mark.parametrize(
    ("right", "wrong", "style", "said"),
    [
        ("tenant.region, order", "tenant.regoin, order", "long", "has no attribute 'regoin'"),
        ("return await app.place_order", "await app.place_order", "native", "must return a"),
    ],
)
def test_a_mistake_in_start_is_said_once_and_ends_the_suites(pytester, right, wrong, style, said):
    invoke("init", pytester.path)
    adapter = pytester.path / "tenant_tests/adapter.py"
    counting = 'open("starts", "a").write("."); order = app'
    adapter.write_text(adapter.read_text().replace(right, wrong).replace("order = app", counting))

    result = pytester.runpytest_subprocess(f"--tb={style}", "-W", "ignore", timeout=240)

    outcomes = result.parseoutcomes()
    assert (outcomes.keys(), outcomes["failed"] > 20) == ({"failed", "skipped"}, True)
    assert len(result.outlines) <= 80
    assert result.stdout.str().partition("short test summary")[0].count(said) == 1
    # The first rule, the clean run, and the test that is no rule.
    assert (pytester.path / "starts").read_text() == "..."


AWAITS = """
        return await workflow.execute_activity_method(
            Receipts.write_receipt, order, start_to_close_timeout=timedelta(seconds=10)
        )
"""
SWALLOWS = """
        from temporalio.common import RetryPolicy

        once = {"retry_policy": RetryPolicy(maximum_attempts=1)}
        once["start_to_close_timeout"] = timedelta(seconds=10)
        try:
            return await workflow.execute_activity_method(Receipts.write_receipt, order, **once)
        except Exception:
            return "Thank you"
"""
TENANT = "Order(case.tenant.name,"
ONE_MISTAKE = {
    "another's id": (TENANT, 'Order("globex",', "isolation/foreign-identity"),
    "an unknown id": (TENANT, 'Order("demo",', "isolation/unknown-tenant"),
    "no id": (TENANT, "Order(case.tenant,", "hang/workflow-task-failed"),
    "one region": ("case.tenant.region, order", '"eu", order', "residency/workflow"),
    "a wrong glob": ('["orders-eu"]', '["order-eu"]', "residency/unknown-queue"),
    "a cache": ("(order.tenant_id, order.order_id)", "order.order_id", "isolation/foreign-data"),
    "a step's id": (
        "write_receipt, order,",
        'write_receipt, Order("acme", order.order_id, order.customer),',
        "isolation/foreign-identity",
    ),
    "a swallowed error": (AWAITS, SWALLOWS, "recovery/outcome-changed"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("right", "wrong", "code"), ONE_MISTAKE.values(), ids=ONE_MISTAKE)
def test_one_mistake_that_many_checks_see_is_one_short_report(pytester, right, wrong, code):
    invoke("init", pytester.path)
    for path in (pytester.path / "tenant_tests").glob("*.py"):
        path.write_text(path.read_text().replace(right, wrong))

    result = pytester.runpytest_subprocess("-W", "ignore", "-k", "not failed_receipt", timeout=240)

    report = result.stdout.str().partition("tenantkit: warnings")[0]
    assert re.findall(r"^E   \S+: (\S+)", report, re.MULTILINE) == [code]
    assert (report.count("  likely  "), result.parseoutcomes()["failed"] > 3) == (1, True)
    assert len(result.outlines) <= 80


def test_skipped_rules_are_listed_unless_they_would_bury_a_failure(pytester):
    invoke("init", pytester.path)
    pytester.makepyfile(test_other="def test_fails(): assert False")
    skipped = "human_wait or partway or message or every_size or escalations"

    passed, failed = (
        pytester.runpytest_subprocess("-k", skipped + more).stdout.str()
        for more in ("", " or test_fails")
    )

    assert "test_every_size_stays_in_region: needs" in passed
    assert ("6 rules were skipped; -rs says why" in failed, ": needs" in failed) == (True, False)


UNUSABLE = """
import tenantkit
from tests.suites.shop import Shop

class Mine(Shop):
    tenants = {}

class TestIsolation(tenantkit.IsolationSuite):
    adapter = Mine()
"""


@pytest.mark.parametrize(
    ("tenants", "said", "unsaid"),
    [
        ('["acme", "globex"]', "must be a list of Tenant", "at least two"),
        ("Shop.tenants[:1]", "_one_after_another needs at least two", "must be a list"),
    ],
)
def test_each_problem_of_an_adapter_is_said_once(pytester, tenants, said, unsaid):
    pytester.makepyfile(test_it=UNUSABLE.format(tenants))

    result = pytester.runpytest_subprocess("-p", "no:asyncio", "-rN")

    output = result.stdout.str()
    assert result.parseoutcomes()["failed"] > 4
    assert (output.count(said), output.count(unsaid), output.count("def validate")) == (1, 0, 0)
    assert "at test_it.py:4" in output


MISTAKES = """
import pytest, tenantkit
from tests.suites.test_user_lines import Notes

class Twice(Notes):
    def world(self, folder):
        yield super().world(folder)
        yield

class Never(Notes):
    async def world(self, folder):
        if not folder:
            yield

@pytest.fixture
def adapter():
    return {}

class TestIsolation(tenantkit.IsolationSuite):
    pass
"""


@pytest.mark.parametrize(
    ("adapter", "said"),
    [
        ("Twice()", "world() must yield once"),
        ("Never()", "world() must yield once"),
        ("Notes(1, 2)", "but 3 were given"),
    ],
)
def test_a_mistake_in_a_fixture_or_a_world_is_said_once(pytester, adapter, said):
    pytester.makepyfile(MISTAKES.format(adapter))

    result = pytester.runpytest_subprocess("-p", "no:asyncio", "-rN")

    outcomes = result.parseoutcomes()
    assert outcomes.get("failed", 0) + outcomes.get("errors", 0) == 6
    assert (result.stdout.str().count(said), len(result.outlines) < 50) == (1, True)


BROKEN_STEP = """
import tenantkit
from tests.suites.test_user_lines import Notes

class Mine(Notes):
    def stubs(self, kit):
        kit.stub("file_note").raises(ConnectionError("no desk"))

class TestIsolation(tenantkit.IsolationSuite):
    adapter = Mine()
"""


def test_a_step_that_never_works_gets_one_line_and_no_advice_about_leaks(pytester):
    pytester.makepyfile(test_it=BROKEN_STEP)

    output = pytester.runpytest_subprocess("-p", "no:asyncio", "-k", "no_leak").stdout.str()

    assert re.search(r"file_note \(attempts 1 to 2\d, stub, ConnectionError: no desk\)", output)
    assert "A failure means" not in output


SET_UP_APART = """
import os, pytest
from tenantkit import Suite, rule
from tests.suites.shop import Shop

class Configured(Shop):
    async def start(self, client, case):
        os.environ["SHOP_KEY"]
        return await super().start(client, case)

class TestWithout(Suite):
    adapter = Configured()

    @rule(sees=[])
    async def test_it(self, lab):
        async with lab.scenario() as kit:
            await lab.run_case(kit, lab.tenants[0])

class TestWith(TestWithout):
    @pytest.fixture(autouse=True)
    def key(self, monkeypatch):
        monkeypatch.setenv("SHOP_KEY", "1")
"""


def test_a_suite_with_other_fixtures_gets_its_own_clean_run(pytester):
    pytester.makepyfile(SET_UP_APART)

    pytester.runpytest_inprocess("-p", "no:asyncio").assert_outcomes(failed=1, passed=1)


MISSPELT = """
import pytest, tenantkit
from tests.suites.shop import Shop

class TestIsolation(tenantkit.IsolationSuite):
    adapter = Shop(tenant_of=["input:0.{}"])
"""


@pytest.mark.parametrize(
    ("field", "said", "unsaid"),
    [
        ("orgg", "Did you mean 'input:0.org'", ["identity-lost", "A failure means", "also  "]),
        ("customer", "isolation/identity-lost  ", ["adapter/unmatched"]),
    ],
)
def test_a_misspelt_locator_accuses_no_platform(pytester, field, said, unsaid):
    pytester.makepyfile(test_it=MISSPELT.format(field))

    result = pytester.runpytest_subprocess("-p", "no:asyncio", "-rN", "-k", "after_another")

    result.assert_outcomes(failed=1)
    output = result.stdout.str()
    assert (output.count(said), [text for text in unsaid if text in output]) == (1, [])


PLANTED = """
import pytest, tenantkit
from tests.platforms.bugs import BUGS
from tests.platforms.planting import variant

@pytest.fixture
def adapter(tmp_path, monkeypatch):
    return variant(BUGS[{0!r}].platform, BUGS[{0!r}].edits, tmp_path, monkeypatch)

class TestIt(tenantkit.{1}):
    pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "suite", "rules", "code"),
    [
        ("workflow-id-lacks-the-tenant", "ReviewSuite", "its_pool or burst", "isolation/id-coll"),
        ("compensation-runs-twice", "RecoverySuite", "is_compensated", "recovery/compensation-rep"),
    ],
)
def test_a_planted_bug_that_fails_two_rules_is_shown_once(pytester, bug, suite, rules, code):
    pytester.makepyfile(PLANTED.format(bug, suite))

    result = pytester.runpytest_subprocess("-p", "no:asyncio", "-k", rules, timeout=240)

    result.assert_outcomes(failed=2)
    [shown] = re.findall(r"^E   \S+: (\S+)", result.stdout.str(), re.MULTILINE)
    assert shown.startswith(code)
