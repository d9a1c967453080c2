"""pytest and `Suite.examine` come to the same decision about a rule."""

import pytest

from tenantkit import Finding, KnownDefect, NeedsTimeSkipping, Suite, UsageError, Verdict, rule
from tenantkit.model.verdict import worst_status
from tenantkit.suites.engine.lab import NotChecked
from tests.suites.shop import Shop


def finds(code, severity="violation"):
    return Verdict("house", (Finding(code, "look here", severity=severity),))


class House(Suite):
    """Each kind of case says what the rule finds, or how it ends, so no scenario is needed."""

    adapter = Shop()
    cases = [{"finds": "house/leak"}]

    @rule(sees=[])
    async def test_it(self, lab):
        if code := lab.options.get("finds"):
            lab.add(finds(code, lab.options.get("severity", "violation")))
        if error := lab.options.get("raises"):
            raise error("not here")


class NeedsABudget(House):
    @rule("budget", "spent", sees=[])
    async def test_it(self, lab):
        lab.add(finds("house/leak"))


class NeedsAHook(House):
    @rule("act_as", sees=[])
    async def test_it(self, lab):
        lab.add(finds("house/leak"))


LEAK = [KnownDefect("house/leak", "next month")]
DOUBT = {"finds": "house/doubt", "severity": "inconclusive"}
DECISIONS = {
    "violation": (House, {}, "failed", "house/leak"),
    "off": (House, {"skip": {"test_it": "too slow"}}, "skipped", "turned off: too slow"),
    "known": (House, {"known_defects": LEAK}, "xfailed", "known defect house/leak: next month"),
    "known_and_new": (
        House,
        {"known_defects": LEAK, "cases": [{"finds": "house/leak"}, {"finds": "house/new"}]},
        "failed",
        "house/new",
    ),
    "known_elsewhere": (
        House,
        {"known_defects": [KnownDefect("house/leak", "later", when=lambda adapter: False)]},
        "failed",
        "house/leak",
    ),
    "one_kind_does_not_apply": (
        House,
        {"cases": [{"raises": NotChecked}, {"finds": "house/leak"}, {"raises": NotChecked}]},
        "failed",
        "house/leak",
    ),
    "real_time": (
        House,
        {"cases": [{**DOUBT, "raises": NeedsTimeSkipping}]},
        "skipped",
        "needs time skipping: not here",
    ),
    "violation_before_real_time": (
        House,
        {"cases": [{"finds": "house/leak", "raises": NeedsTimeSkipping}]},
        "failed",
        "house/leak",
    ),
    "absent_topic": (NeedsABudget, {}, "skipped", "needs `budget = Budget(...)`"),
    "own_topic": (NeedsABudget, {"needs": ("budget",)}, "misused", "`budget = Budget(...)`"),
    "missing_hook": (NeedsAHook, {}, "misused", "act_as"),
    "excused_hook": (NeedsAHook, {"skip": {"act_as": "no API"}}, "skipped", "skipped: no API"),
    "misspelt_skip": (House, {"skip": {"test_ot": "slow"}}, "misused", "Did you mean 'test_it'"),
}


def suite_for(name):
    base, attributes, _, _ = DECISIONS[name]
    return type("TestIt", (base,), attributes)


@pytest.mark.parametrize("name", DECISIONS)
def test_pytest_and_examine_agree(name, pytester):
    _, _, outcome, words = DECISIONS[name]
    pytester.makepyfile(f"from {__name__} import suite_for\n\nTestIt = suite_for({name!r})")

    result = pytester.runpytest_inprocess("-p", "no:asyncio", "-k", "test_it and not known_defects")

    result.assert_outcomes(**{"failed" if outcome == "misused" else outcome: 1})
    assert words in result.stdout.str()
    if outcome == "misused":
        with pytest.raises(UsageError) as error:
            suite_for(name)().examine("test_it")
        assert words in str(error.value)
    else:
        verdicts, _ = suite_for(name)().examine("test_it")
        assert worst_status(verdicts) == ("violated" if outcome == "failed" else "held")
        assert words in repr(verdicts)


@pytest.mark.parametrize(
    ("attributes", "status"),
    [
        ({}, "held"),
        ({"cases": [{"finds": "house/other"}]}, "violated"),
        ({"skip": {"test_it": "too slow"}}, "violated"),
        ({"cases": [{"raises": ValueError}]}, "held"),
    ],
)
def test_a_defect_is_gone_only_if_the_rules_that_run_finish_without_it(attributes, status):
    suite = type("Own", (House,), {"known_defects": LEAK, **attributes})()

    assert worst_status(suite.examine("test_known_defects_are_still_there")[0]) == status


def test_examining_a_rule_that_does_not_exist():
    with pytest.raises(UsageError, match="Did you mean 'test_it'"):
        House().examine("test_ti")


PLATFORMS = """
import pytest
from tenantkit import KnownDefect, Suite, rule
from tests.suites.shop import Shop
from tests.suites.test_deciding import finds

@pytest.fixture(scope={scope!r}, params=["old", "new"])
def adapter(request):
    return Shop(release=request.param)

class Releases(Suite):
    @rule(sees=[])
    async def test_it(self, lab):
        lab.add(finds("house/leak" if lab.adapter.release == "old" else "house/other"))

OTHER = KnownDefect("house/other", "soon", when=lambda adapter: adapter.release == "new")

class TestEach(Releases):
    known_defects = [KnownDefect("house/leak", "soon", when=lambda a: a.release == "old"), OTHER]

class TestBoth(Releases):
    known_defects = [KnownDefect("house/leak", "soon"), OTHER]
"""


@pytest.mark.parametrize("scope", ["function", "class", "module"])
def test_each_parameter_of_the_adapter_has_its_own_defects(pytester, scope):
    pytester.makepyfile(PLATFORMS.format(scope=scope))

    result = pytester.runpytest_inprocess("-p", "no:asyncio")

    result.assert_outcomes(xfailed=4, passed=3, failed=1)
    result.stdout.fnmatch_lines(["FAILED *TestBoth::test_known_defects_are_still_there?new?*"])


def test_an_adapter_from_set_up_or_parametrize_needs_no_fixture(pytester):
    pytester.makepyfile("""
        import pytest
        from tenantkit import Suite, rule
        from tests.suites.shop import Shop
        from tests.suites.test_deciding import finds

        class TestWithout(Suite):
            @rule(sees=[])
            async def test_it(self, lab):
                lab.add(finds(f"house/{lab.adapter.release}"))

        class TestSetUp(TestWithout):
            def setup_method(self):
                self.adapter = Shop(release="set-up")

        @pytest.mark.parametrize("adapter", [Shop(release="given")])
        class TestGiven(TestWithout): ...
    """)

    result = pytester.runpytest_inprocess("-p", "no:asyncio")

    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["*or a fixture `adapter`", "*house/set-up*", "*house/given*"])


def test_suites_of_one_adapter_share_a_clean_run_within_one_pytest_run(pytester):
    pytester.makepyfile("""
        from tenantkit import Suite, rule
        from tests.suites.shop import Shop

        class Counted(Shop):
            def world(self, folder):
                print("a new world")

        class TestOne(Suite):
            adapter = Counted()

            @rule(sees=[])
            async def test_it(self, lab):
                await lab.clean_run(lab.tenants[0])

        class TestSame(TestOne): ...

        class TestOther(TestOne):
            adapter = Counted()
    """)

    result = pytester.runpytest_inprocess("-p", "no:asyncio", "-s")

    assert result.stdout.str().count("a new world") == 2
