"""Happy-path tests under `--tenantkit-disturb`. A new process is slow, so each proves much."""

import functools
import re
import shutil
import textwrap
from pathlib import Path

import pytest

from tenantkit.histories import read_histories
from tenantkit.plugin.disturb.budget import Budget, share_of_a_path
from tenantkit.runtime.disturbing.definitions import count_problem
from tenantkit.runtime.disturbing.source import ignores_result, is_clean_up
from tests.api.surface import ROOT
from tests.plugin.disturbed.shop import Parcel

PROJECT = Path(__file__).with_name("disturbed")
SHOP = (PROJECT / "shop.py").read_text()
AMPLE = "--tenantkit-time-budget=3000"


@pytest.fixture
def run(pytester):
    for file in PROJECT.glob("*.py"):
        shutil.copy(file, pytester.path / file.name.replace("happy_paths", "test_shop"))

    def run(*options, settings=""):
        pytester.makepyprojecttoml(
            f'[tool.pytest.ini_options]\nasyncio_mode = "auto"\n[tool.tenantkit]\n{settings}'
        )
        return pytester.runpytest_subprocess(*options, timeout=600)

    return run


def at(mark):
    lines = enumerate(SHOP.splitlines(), 1)
    return next(f"shop.py:{n}" for n, line in lines if line.endswith(f"# {mark}"))


def findings_in(result):
    pattern = r"((?:warning )?[a-z]+/[a-z-]+)  when .*\n(?:.*\n)??\s+at +(\S+)"
    return sorted(re.findall(pattern, result.stdout.str()))


@pytest.mark.slow
def test_what_is_wrong_anywhere_fails_its_test_once_and_the_pasted_tests_repeat_it(run, pytester):
    chosen = "typo or reminder or test_set or given_up or amiss"
    result = run("--tenantkit-disturb", AMPLE, "-k", chosen, "-rN", "--tenantkit-report=out.html")

    result.assert_outcomes(failed=6, passed=2)
    expected = [
        ("contract/arguments", at("unfit")),
        ("hang/unregistered-activity", at("typo")),
        ("hang/unregistered-activity", at("given up")),
        ("hang/workflow-task-failed", at("amiss")),
        ("replay/nondeterminism", at("set")),
        ("replay/nondeterminism", at("one by one")),
    ]
    assert findings_in(result) == sorted(expected)
    assert "when charge fails permanently" in (pytester.path / "out.html").read_text()
    saved = read_histories(pytester.path / ".tenantkit" / "disturb")
    events = b"".join(event.SerializeToString() for one in saved for event in one.events)
    assert b"Bearer WITHHELD" in events
    assert b"s3cret-t0ken" not in events

    pasted = re.findall(r"^ +async def test_.*?kit\.disturb\(.*?$", str(result.stdout), re.M | re.S)
    pytester.makepyfile(test_pasted="\n\n".join(map(textwrap.dedent, pasted)))
    (pytester.path / "shop.py").write_text(SHOP.replace('"refnd"', '"refund"'))
    again = run("test_pasted.py")

    again.assert_outcomes(failed=5, passed=1)
    again.stdout.fnmatch_lines(["*contract/arguments*", "*replay/nondeterminism*"])


@pytest.mark.slow
def test_what_is_probably_wrong_only_warns(run):
    chosen = "swallowed or forgotten or expired or total or handler or dropped"
    result = run(AMPLE, "-k", chosen, "-n", "2", settings="disturb = true")

    result.assert_outcomes(passed=7)
    expected = [
        ("warning hang/waits-forever", at("forgotten")),
        ("warning message/handler-cut-off", at("cut off")),
        ("warning message/lost", at("expired")),
        ("warning message/lost", at("dropped")),
        ("warning recovery/cancellation-ignored", at("swallowed")),
        ("warning recovery/cancellation-ignored", at("anyway")),
        ("warning recovery/outcome-changed", at("lost state")),
    ]
    assert findings_in(result) == sorted(expected)


@pytest.mark.slow
def test_a_spin_is_found_and_report_only_mode_fails_nothing(run):
    result = run("--tenantkit-disturb", "--tenantkit-report-only", AMPLE, "-k", "spins")

    result.assert_outcomes(passed=1)
    assert [code for code, _ in findings_in(result)] == ["hang/workflow-task-failed"]


@pytest.mark.slow
def test_sound_workflows_are_left_alone_under_every_kind(run):
    result = run("--tenantkit-disturb", AMPLE, "-k", "sound")

    result.assert_outcomes(passed=3)
    assert findings_in(result) == []
    result.stdout.fnmatch_lines(["tried * disturbances on 3 paths"])
    kinds = "fail-for-good cancel early-message repeat-message message-during end-last end-together"
    assert [k for k in [*kinds.split(), "suggest-continue"] if k not in str(result.stdout)] == []


@pytest.mark.slow
def test_what_the_time_budget_leaves_out_is_listed(run):
    test = "test_shop.py::test_swallowed"
    result = run(test, "--tenantkit-disturb", "--tenantkit-time-budget=0.000001")

    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        ["*out of time*reserve fails permanently", "*the time budget left out 4,*"]
    )


@pytest.mark.slow
def test_the_limit_that_pytest_timeout_sets_is_heeded_wherever_it_came_from(run, pytester):
    pytester.makepyfile(
        timer="""
        from types import SimpleNamespace

        def pytest_runtest_setup(item):
            settings = SimpleNamespace(timeout=0.000001)
            assert not item.ihook.pytest_timeout_set_timer(item=item, settings=settings)
        """
    )
    result = run("test_shop.py::test_swallowed", "--tenantkit-disturb", AMPLE, "-p", "timer")

    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*the time budget left out 4,*"])


@pytest.mark.slow
def test_the_loan_example_gives_the_readmes_warning_and_no_other(run, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    shutil.copy(ROOT / "tests/loan/happy_path.py", "test_loan.py")

    result = run("test_loan.py", "--tenantkit-disturb", AMPLE)

    result.assert_outcomes(passed=1)
    [line] = [line for line in result.outlines if line.startswith("warning ")]
    assert line in (ROOT / "README.md").read_text()


def test_fifty_tests_share_fifty_seconds_and_the_last_gets_some():
    budget, shares = Budget(None), []
    for tests_left in reversed(range(50)):
        shares.append(budget.share(tests_left))
        budget.spend(shares[-1])

    assert sum(shares) == pytest.approx(50)
    assert min(shares) > 0


def test_little_time_goes_to_the_first_of_many_paths():
    assert [share_of_a_path(seconds, 10) for seconds in (2, 10, 50)] == [2, 3, 5]


def test_a_childs_arguments_are_counted():
    assert [count_problem(Parcel, count) is None for count in (0, 1, 2)] == [False, True, False]


def test_a_decorator_may_supply_arguments():
    async def audit(order, database): ...

    @functools.wraps(audit)
    async def with_database(order): ...

    assert [count_problem(with_database, count) is None for count in (1, 2)] == [True, False]


HELPERS = """\
async def tidy(): await asyncio.shield(workflow.execute_activity("tidy"))
async def note(): return await workflow.execute_activity("note")
async def run():
    try: await note()
    finally: await tidy(); await note()
"""


def test_a_helper_is_read_with_its_callers(tmp_path):
    (file := tmp_path / "helpers.py").write_text(HELPERS)
    lines = [(str(file), number) for number in (1, 2)]

    assert [is_clean_up(line) for line in lines] == [True, False]
    assert [ignores_result(line) for line in lines] == [True, False]
