"""The plugin in a user's project. A new process is slow, so each run proves several things."""

import re

import pytest

from tenantkit import load_trace

WORKFLOW = """
import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow


@activity.defn
async def greet(name: str) -> str:
    return f"hello {name}"


@workflow.defn
class Greeting:
    @workflow.run
    async def run(self, name: str) -> str:
        if name:
            await asyncio.sleep(3600)
        return await workflow.execute_activity(
            greet, name, start_to_close_timeout=timedelta(seconds=5)
        )


async def greeting(tenant_harness):
    async with tenant_harness(workflows=[Greeting], activities=[greet]) as kit:
        return await kit.execute_workflow(Greeting, "ada")
"""

EVERY_KIND_OF_LOOP = """
@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_unmarked(tenant_harness):
    assert await greeting(tenant_harness) == "hello ada"


def test_that_owns_its_loop(tenant_harness):
    assert asyncio.run(greeting(tenant_harness)) == "hello ada"


@pytest.mark.anyio
async def test_anyio(tenant_harness):
    assert await greeting(tenant_harness) == "hello ada"
""" + "".join(
    f"""

@pytest.mark.asyncio(loop_scope="{scope}")
async def test_{scope}_loop(tenant_harness):
    assert await greeting(tenant_harness) == "hello ada"
"""
    for scope in ("function", "module", "session")
)


@pytest.fixture
def project(pytester):
    def run(tests, *options):
        pytester.makepyfile(test_users=tests)
        return pytester.runpytest_subprocess(*options, timeout=240)

    return run


def test_strict_mode_with_every_loop_prints_no_noise(project):
    options = ["--asyncio-mode=strict", "-o", "asyncio_default_fixture_loop_scope=session"]

    result = project(WORKFLOW + EVERY_KIND_OF_LOOP, *options, "-q", "-s", "-W", "error")

    assert result.errlines == []
    assert re.fullmatch(r"\.{6}\n6 passed in .*", result.stdout.str().strip()), result.stdout.str()


def test_auto_mode_with_every_loop_under_branch_coverage(project):
    options = ["--asyncio-mode=auto", "-o", "asyncio_default_fixture_loop_scope=function"]

    result = project(WORKFLOW + EVERY_KIND_OF_LOOP, *options, "--cov=.", "--cov-branch")

    result.assert_outcomes(passed=6)
    # No line is missed, and of the workflow's one `if` only one way was taken.
    result.stdout.re_match_lines([r"test_users.py +\d+ +0 +2 +1 "])


def test_under_xdist_a_failure_saves_its_trace_and_prints_timeline_and_seed(project, pytester):
    failing = """
async def test_wrong(tenant_harness):
    async with tenant_harness(workflows=[Greeting], activities=[greet]) as kit:
        assert await kit.execute_workflow(Greeting, "ada") == "goodbye"
"""
    result = project(WORKFLOW + failing, "-n", "1")

    result.assert_outcomes(failed=1)
    [saved] = (pytester.path / ".tenantkit" / "traces").glob("*.json")
    trace = load_trace(saved)
    assert [call.name for call in trace.calls] == ["greet"]
    result.stdout.fnmatch_lines(
        [
            "*+1h *Greeting-1*greet",
            f"seed*{trace.seed}",
            f"rerun*test_users.py::test_wrong --tenantkit-seed {trace.seed}",
        ]
    )


def test_a_run_that_does_not_use_the_plugin_imports_nothing_heavy(project):
    result = project(
        """
import sys

def test_imports():
    assert "tenantkit.plugin" in sys.modules
    assert not {"temporalio", "structlog", "rich"} & set(sys.modules)
"""
    )

    result.assert_outcomes(passed=1)


def test_our_modules_are_not_compiled_again_for_pytests_assertions(project):
    result = project(
        """
import pytest

def test_imports():
    pytest.register_assert_rewrite("tenantkit.runtime", "colorsys")  # As a wheel's files are.
    import colorsys, tenantkit.runtime.state.familiar as ours

    assert ["@pytest_ar" in vars(module) for module in (colorsys, ours)] == [True, False]
""",
    )

    result.assert_outcomes(passed=1)


@pytest.mark.usefixtures("dev_server")
def test_on_real_time_a_test_that_needs_skipping_is_skipped_and_listed(project):
    tests = """
async def test_an_hour(tenant_harness):
    await greeting(tenant_harness)
"""
    result = project(WORKFLOW + tests, "--tenantkit-server", "dev")

    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*not checked*", "*test_an_hour: needs time skipping*"])


ONE_GREETING = """
async def test_one(tenant_harness):
    await greeting(tenant_harness)
"""


def test_a_record_folder_that_cannot_be_written_fails_the_test(project, pytester):
    (pytester.path / "taken").write_text("a file, so that no folder can be made here")

    result = project(WORKFLOW + ONE_GREETING, "--tenantkit-record", "taken/histories")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["--tenantkit-record cannot write to taken/histories*"])


def test_dev_server_arguments_reach_the_settings(project):
    tests = """
def test_it(tenantkit_settings):
    assert tenantkit_settings.dev_server_args == ("--ui-port", "1")
"""
    flag = "--tenantkit-dev-server-arg"

    project(tests, f"{flag}=--ui-port", f"{flag}=1").assert_outcomes(passed=1)


def test_the_rerun_line_keeps_the_server_and_its_namespaces(project):
    options = "--tenantkit-server cluster --tenantkit-namespace one --tenantkit-namespace two"
    test = f"def test_it(tenantkit_settings): assert tenantkit_settings.rerun.endswith({options!r})"

    project(test, *options.split()).assert_outcomes(passed=1)
