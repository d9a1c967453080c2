"""The pytest options, run as users run them."""

from pathlib import Path

import pytest

from tenantkit import UsageError
from tenantkit.coverage.measure import CoverageTarget, Tally, check_coverage
from tenantkit.coverage.targets import read_graph
from tenantkit.histories import record_history
from tests.suites.branches import OPTIONS, Plan

TESTS = """
from tests.suites.branches import OPTIONS, Plan

async def test_through_b(tenant_harness):
    async with tenant_harness(**OPTIONS) as kit:
        run = await kit.start_workflow(Plan, ["a", "b"])
        await run.result()
        await run.query(Plan.progress)

async def test_through_c(tenant_harness):
    async with tenant_harness(**OPTIONS) as kit:
        kit.stub("c").returns()
        await (await kit.start_workflow(Plan, ["a", "c"])).result()
"""
GRAPH = """
schema = 1
[workflows.Plan]
"(start)" = ["a"]
a = ["b", "c"]
b = ["(completed)"]
c = ["(completed)"]
"""


@pytest.fixture(autouse=True)
def few_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "tenantkit.plugin,xdist.plugin")


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    pytester.makepyfile(test_plans=TESTS)
    pytester.makefile(".toml", graph=GRAPH)
    return lambda *options: pytester.runpytest_subprocess(*options, timeout=120)


def test_coverage_and_the_report_are_merged_across_xdist_workers(run, pytester):
    options = ["--tenantkit-graph=graph.toml", "--tenantkit-fail-under=100"]
    options += ["--tenantkit-report=out/report.html", "--tenantkit-save-graph=saved.toml"]
    result = run("-v", "-n", "2", *options)
    assert result.ret == 0
    result.stdout.fnmatch_lines_random(["*gw0*PASSED*", "*gw1*PASSED*"])
    result.stdout.fnmatch_lines(
        [
            "5 of 5 declared transitions taken (100%)",
            "registered, and reached by no test:",
            "  Plan signal nudge",
            "  activity d",
            "only ever answered by a stub:",
            "  activity c",
        ]
    )
    result.stdout.no_fnmatch_line("*query progress")
    assert read_graph(pytester.path / "saved.toml") == read_graph(pytester.path / "graph.toml")
    page = (pytester.path / "out/report.html").read_text(encoding="utf-8")
    assert page.count('<figure class="timeline') == 2


def test_an_undeclared_transition_fails_the_run_and_names_the_test(run, pytester):
    pytester.makefile(".toml", graph=GRAPH.replace('["b", "c"]', '["b"]'))
    result = run("--tenantkit-graph=graph.toml")
    result.assert_outcomes(passed=2)
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["coverage/undeclared-transition  Plan: a -> c *", "*test_plans.py::test_through_c"]
    )


async def test_production_histories_show_what_no_test_does(run, pytester, tenant_harness):
    async with tenant_harness(**OPTIONS) as kit:
        for plan in (["a", "b"], ["a", "d", "e"]):
            await (await kit.start_workflow(Plan, plan)).result()
    for history in kit.histories:
        record_history(history, pytester.path / "production")

    result = run("--tenantkit-production=production", "--tenantkit-fail-under=50.1")
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        [
            "3 of 6 production transitions taken (50%)",
            "production takes these 3 transitions that no test does:",
            "  Plan: a -> d",
            "  Plan: d -> e",
            "  Plan: e -> (completed)",
            "coverage/under-threshold *",
        ]
    )


def test_the_report_shows_every_kind_of_failure(run, pytester):
    pytester.makepyfile(
        test_broken="""
        from tests.suites.branches import OPTIONS, Plan

        async def test_finding(tenant_harness):
            async with tenant_harness(**OPTIONS) as kit:
                await (await kit.start_workflow(Plan, ["a", "nowhere"])).result()

        async def test_assertion(tenant_harness):
            async with tenant_harness(**OPTIONS) as kit:
                raise AssertionError("<b>own</b>")

        def test_fixture(no_such_fixture):
            pass
        """
    )
    assert run("test_broken.py", "--tenantkit-report=report.html").ret == 1
    page = (pytester.path / "report.html").read_text(encoding="utf-8")
    for expected in ("3 failed", "hang/unregistered-activity", "&lt;b&gt;own", "no_such_fixture"):
        assert expected in page
    assert '<a class="place" href="#at-' in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tenantkit-fail-under=90"], "requires --tenantkit-graph"),
        (["--tenantkit-graph=graph.toml", "--tenantkit-fail-under=101"], "from 0 to 100"),
        (["--tenantkit-graph=graph.toml", "--tenantkit-production=."], "not both"),
        (["--tenantkit-graph=absent.toml"], "cannot read*absent.toml"),
        (["--tenantkit-production=graph.toml"], "graph.toml cannot be read"),
        (["--tenantkit-report=graph.toml/report.html"], "cannot write the report"),
    ],
)
def test_bad_options_stop_the_run_before_any_test(pytester, options, message):
    pytester.makefile(".toml", graph=GRAPH)
    with pytest.raises(pytest.UsageError, match=message.replace("*", ".*")):
        pytester.parseconfigure(*options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("schema = 1", "", "must begin with `schema = 1`"),
        ("schema = 1", "schema = 2", "upgrade tenantkit"),
        ("workflows.", "workflow.", "did you mean 'workflows'"),
        ('"(start)"', "start", r"needs \"\(start\)\""),
        ('["b", "c"]', "3", "a must be a list of strings"),
        ('b = ["(completed)"]', 'b = ["(done)"]', r"\(done\) is not an end state"),
        ('["b", "c"]', '["(start)"]', "no run can go from a to"),
        (GRAPH, "schema = 1", "declares no workflow"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(tmp_path, old, new, message):
    (tmp_path / "graph.toml").write_text(GRAPH.replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_graph(tmp_path / "graph.toml")


def test_a_threshold_over_nothing_is_no_pass():
    verdict = check_coverage(Tally().coverage(CoverageTarget("production", {})), fail_under=0)
    assert [finding.code for finding in verdict.findings] == ["coverage/nothing-to-cover"]
