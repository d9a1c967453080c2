import pytest

from tenantkit.histories import record_history
from tests.replay.command import ROOT

SUITE = """
from tenantkit.suites.replay import ReplaySuite
from tests.replay import flows, wiring

class TestReplay(ReplaySuite):
    histories = "saved"
    workflows = flows.WORKFLOWS
    worker_options = {"interceptors": [wiring.Stamping()]}
"""


@pytest.fixture
def run_suite(pytester):
    pytester.syspathinsert(ROOT)
    pytester.makepyfile(SUITE)
    return lambda: pytester.runpytest("-v", "-p", "no:asyncio", "-p", "no:cacheprovider")


def test_each_file_is_a_test_that_fails_or_warns_with_its_finding(
    pytester, run_suite, histories, edit
):
    for name in ("order", "routed"):
        record_history(histories[name], pytester.path / "saved")
    edit("timer")
    outcome = run_suite()
    outcome.assert_outcomes(passed=2)
    outcome.stdout.fnmatch_lines(["*[[]saved/Order-*.json] PASSED*", "*replay/timer-drift*"])
    edit("queue")
    (pytester.path / "saved" / "cut.json").write_text('{"events": [')
    outcome = run_suite()
    outcome.assert_outcomes(passed=1, failed=2)
    outcome.stdout.fnmatch_lines(["*CheckFailed: replay/queue-drift*", "*history/cut-off*"])


def test_no_histories_is_a_failure_and_not_a_skip(pytester, run_suite):
    pytester.mkdir("saved")
    outcome = run_suite()
    outcome.assert_outcomes(failed=1)
    outcome.stdout.fnmatch_lines(["*history/none-found*"])
