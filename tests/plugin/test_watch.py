"""Unchanged SDK tests under `--tenantkit-watch`. A new process is slow, so each proves much."""

import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from tenantkit.histories import read_policy
from tests.tools import require_tool

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("sdk_tests.py").read_text()
SETTINGS = '[tool.pytest.ini_options]\nasyncio_mode = "auto"\n'
POLICY = """
tenant = ["input:0.tenant_id"]
[regions]
eu = ["eu", "left"]
us = ["us"]
[tenants.acme]
region = "eu"
ids = ["globex-eu"]
[tenants.globex]
region = "us"
"""


@pytest.fixture
def run(pytester):
    pytester.makepyfile(test_orders=SOURCE)

    def run(*options, settings=""):
        pytester.makepyprojecttoml(f"{SETTINGS}[tool.tenantkit]\n{settings}")
        result = pytester.runpytest_subprocess(*options, "--junitxml=out.xml", timeout=240)
        if result.ret in (0, 1):
            cases = ElementTree.parse(pytester.path / "out.xml").iter("testcase")
            result.failures = {c.get("name"): f.text for c in cases for f in c.iter("failure")}
        return result

    return run


def at(mark):
    lines = enumerate(SOURCE.splitlines(), 1)
    return next(f"test_orders.py:{n}" for n, line in lines if line.endswith(f"# line: {mark}"))


def test_sound_tests_pass_and_feed_recording_coverage_and_the_report(run, pytester):
    options = "--tenantkit-record=kept", "--tenantkit-coverage", "--tenantkit-report=report.html"
    result = run("--tenantkit-watch", "-k", "good and not dev", "-n", "2", *options)

    result.assert_outcomes(passed=7)
    result.stdout.fnmatch_lines(["watched 6 tests and 6 workflow runs"])
    result.stdout.fnmatch_lines(["*pack -> (completed)*"])
    assert list(pytester.path.glob("kept/Order-*.json"))
    assert "test_good_time_still_skips" in (pytester.path / "report.html").read_text()


def test_a_stuck_run_fails_its_test_with_the_cause_and_the_line(run, pytester):
    result = run("--tenantkit-watch", "-k", "bad or mild or still_skips")

    expected = {
        "test_bad_raises": ("hang/workflow-task-failed", at("raises")),
        "test_bad_raises_while_the_test_waits_for_something_else": ("postcode", at("raises")),
        "test_bad_waits": ("hang/waits-forever", at("waits")),
        "test_bad_unregistered": ("hang/unregistered-activity", "Did you mean 'pack'", at("step")),
        "test_bad_unpolled": ("hang/unpolled-queue", at("start")),
        "test_bad_first_request": ("limit/id", "the workflow id in the client's request"),
        "test_bad_endless": ("hang/endless-retry", at("endless")),
        "test_mild_nondeterministic": ("replay/nondeterminism",),
        "test_mild_too_large": ("limit/payload", "the result of pack", at("step")),
    }
    assert (result.ret, result.failures.keys()) == (1, expected.keys())
    for test, parts in expected.items():
        assert [part for part in parts if part not in result.failures[test]] == [], test
    assert len(list(pytester.path.glob(".tenantkit/traces/*.json"))) == len(expected)


def test_every_wait_ends_with_its_line(run):
    """The timeout is longer than the server's long poll."""
    chosen = "stuck and not spinning or patched"
    result = run("--tenantkit-watch", "--tenantkit-timeout=22", "-k", chosen, "-n", "3")

    expected = {
        "test_stuck_past_a_long_poll": ("hang/deadline", at("hangs")),
        "test_stuck_polling": ("hang/deadline", at("waits")),
        "test_stuck_until_its_own_timeout": ("TimeoutError", "hang/waits-forever", at("waits")),
        "test_patched_and_nondeterministic": ("replay/nondeterminism",),
    }
    assert result.failures.keys() == expected.keys()
    for test, parts in expected.items():
        assert [part for part in parts if part not in result.failures[test]] == [], test


def test_a_spin_ends_with_its_line(run):
    failure = run("--tenantkit-watch", "-k", "stuck_spinning").failures["test_stuck_spinning"]

    assert "hang/workflow-task-failed" in failure
    assert "test_orders.py:" in failure


def test_a_spin_that_is_only_reported_still_has_a_deadline(run):
    options = "--tenantkit-watch", "--tenantkit-report-only", "--tenantkit-timeout=8"
    result = run(*options, "-k", "stuck_spinning")

    assert "hang/deadline" in result.failures["test_stuck_spinning"]


def test_a_thread_that_never_ends_holds_up_neither_the_next_test_nor_the_exit(run):
    result = run(
        "--tenantkit-watch", "--tenantkit-timeout=3", "-k", "is_blocked or without_temporal"
    )

    result.assert_outcomes(passed=1, failed=1, errors=1)
    assert at("blocks") in result.failures["test_a_thread_is_blocked"]


def test_a_dev_server_is_watched_too(run):
    require_tool("temporal", "temporalio-cli")
    result = run("--tenantkit-watch", "-k", "dev")

    result.assert_outcomes(passed=1, failed=1)
    assert at("waits") in result.failures["test_dev_waits"]


def test_a_first_run_can_only_report(run):
    result = run("-k", "mild", settings='watch = "report"')

    assert result.ret == 0
    result.stdout.fnmatch_lines(
        ["replay/nondeterminism*", "limit/payload*", "*2 tests would fail*"]
    )


def test_a_policy_adds_identity_and_residency(run, pytester):
    pytester.makefile(".toml", tenants=POLICY)
    settings = 'watch = true\npolicy = "tenants.toml"'
    result = run("-k", "policy or still_skips", "--tenantkit-report=r.html", settings=settings)

    result.assert_outcomes(passed=1, failed=2)
    assert "isolation/foreign-identity" in result.failures["test_policy_foreign"]
    assert "residency/workflow" in result.failures["test_policy_elsewhere"]
    assert "no canary was planted" in (pytester.path / "r.html").read_text()


def test_watching_nothing_is_an_error(run):
    result = run("--tenantkit-watch", "-k", "without_temporal")

    assert result.ret == 1
    result.stdout.fnmatch_lines(["error: no test ran a workflow*"])


def test_a_project_that_always_watches_can_run_one_unit_test(run):
    assert run("test_orders.py::test_good_without_temporal", settings="watch = true").ret == 0


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('watch = "yes"', "watch must be"),
        ("watch = true\n[tool.tenantkit.server-limits]\npayload = 1", "'payload-bytes'"),
        ('watch = true\npolicy = "absent.toml"', "cannot read"),
    ],
)
def test_a_mistake_in_the_settings_is_named(run, settings, said):
    result = run(settings=settings)

    assert (result.ret, said in result.stderr.str()) == (pytest.ExitCode.USAGE_ERROR, True)


def test_limits_can_be_configured(run):
    settings = "[tool.tenantkit.server-limits]\npayload-bytes = 3_500_000"
    result = run("--tenantkit-watch", "-k", "too_large", settings=settings)

    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*tenantkit: warnings*", "limit/payload*warns of*"])


def test_a_killed_run_leaves_no_server(pytester):
    pytester.makepyfile("""
        import asyncio, sys
        from temporalio.testing import WorkflowEnvironment

        def test_it():
            environment = asyncio.run(WorkflowEnvironment.start_time_skipping())
            print("started", flush=True)
            sys.stdin.read()
    """)
    command = [sys.executable, "-m", "pytest", "-qs", "--tenantkit-watch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tests:
        assert any(b"started" in line for line in tests.stdout)
        servers = psutil.Process(tests.pid).children()
        os.kill(tests.pid, signal.SIGKILL)

    _, alive = psutil.wait_procs(servers, timeout=20)
    assert servers
    assert [one for one in alive if one.status() != psutil.STATUS_ZOMBIE] == []


def test_init_drafts_a_policy_from_a_watched_run_or_from_histories(run, pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k 'still_skips or policy_elsewhere'")
    run("--tenantkit-watch", "--tenantkit-record=kept")
    init = sys.executable, "-m", "tenantkit", "init"
    (pytester.path / "second").mkdir()

    assert pytester.run(*init, "--policy-from-tests", "--list-tenants").ret == 0
    assert pytester.run(*init, "second", "--policy-from", "kept").ret == 0

    text = (pytester.path / "tenants.toml").read_text()
    assert tomllib.loads(text) == {
        "tenant": ["input:0.tenant_id"],
        "tenants": {"acme": {}, "globex": {}},
    }
    assert '["Order"]' in text
    assert '# REGION = ["eu"]' in text
    assert read_policy(pytester.path / "second/tenants.toml").tenant_of == ("input:0.tenant_id",)
    assert pytester.run(*init, "--policy-from", "kept").ret == 2
    assert (pytester.path / "tenants.toml").read_text() == text


REPEATS = """
import pytest
from temporalio import workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

REPLAYED = []


@workflow.defn(sandboxed=False)
class Echo:
    @workflow.run
    async def run(self, word: str) -> None:
        if workflow.unsafe.is_replaying():
            REPLAYED.append(word)
            if word == "unsound":
                await workflow.sleep(1)


@pytest.mark.parametrize("words", [["same"] * 8, ["same", "new", "new"], ["unsound"], ["unsound"]])
async def test_echoes(words):
    async with await WorkflowEnvironment.start_time_skipping() as env:
        async with Worker(env.client, task_queue="q", workflows=[Echo]):
            for number, word in enumerate(words):
                await env.client.execute_workflow(Echo.run, word, id=str(number), task_queue="q")


def test_what_was_replayed():
    assert REPLAYED[:5] == [*["same"] * 3, "new", "unsound"]
"""


def test_a_run_is_replayed_unless_clean_replays_had_all_its_steps_and_values(run, pytester):
    result = run("--tenantkit-watch", pytester.makepyfile(test_repeats=REPEATS))

    result.assert_outcomes(passed=3, failed=2)
    assert all("replay/nondeterminism" in text for text in result.failures.values())
