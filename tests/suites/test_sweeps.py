"""xdist, shards, time budgets and `leave_out`, as pytest's users meet them."""

import os
import pty
import re
import subprocess
import sys

import pytest

from tenantkit import RecoverySuite, UsageError
from tests.replay.command import environment
from tests.suites.shop import Shop, verdicts_of

PROJECT = """
import os

from temporalio import activity, workflow

import tenantkit
from tests.suites.shop import Shop, step, write


@activity.defn
async def look(order: dict) -> None: ...


@activity.defn
async def log(order: dict) -> None: ...


@activity.defn
async def pay(order: dict) -> None:
    write(order, "paid")


@activity.defn
async def tip(order: dict) -> None:
    write(order, "tipped", once="DOUBLES" not in os.environ)


@workflow.defn
class Pays:
    @workflow.run
    async def run(self, order: dict) -> str:
        for each in (look, log, pay, *[tip] * ("tips" in order)):
            await step(each, order, attempts=int(os.environ.get("ATTEMPTS", 3)))
        return "done"


def list_faults(trace, policy):
    with open("faults", "a") as file:
        file.writelines(f"{fault.step}\\n" for fault in trace.faults)
    return tenantkit.Verdict("listed", examined={"scenarios": 1})


class TestRecovery(tenantkit.RecoverySuite):
    adapter = Shop(Pays, look, log, pay, tip)
    cases = [{}, *[{"tips": True}] * ("TIPS" in os.environ)]
    extra_checks = [list_faults]
    leave_out = os.environ.get("LEAVE_OUT", "").split()
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "test_project.py").write_text(PROJECT)
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    return tmp_path


@pytest.fixture
def sweep(project):
    """Runs one rule. Gives its exit status, its output and the steps that got a fault."""

    def sweep(*options, stdout=subprocess.PIPE, **variables):
        (project / "faults").write_text("")
        command = [sys.executable, "-m", "pytest", "-rP", "-k", "lost_ack", "--tenantkit-seed=1"]
        done = subprocess.run(
            [*command, *options],
            cwd=project,
            env=environment(**variables),
            stdout=stdout,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        return done.returncode, done.stdout, (project / "faults").read_text().split()

    return sweep


def test_shards_with_any_seeds_run_each_rule_once_between_them(sweep):
    def rules(*options):
        _, output, _ = sweep("--setup-plan", "-v", "-k", "test_", *options)
        return re.findall(r"::(test_\w+) \(fixtures used", output)

    shards = [rules(f"--tenantkit-shard={n}/2", f"--tenantkit-seed={n}") for n in (1, 2)]

    assert all(shards)
    assert sorted(shards[0] + shards[1]) == sorted(RecoverySuite.rule_names())


@pytest.mark.slow
def test_one_shard_fails_as_the_whole_run_does(sweep):
    shards = [sweep(f"--tenantkit-shard={n}/2", DOUBLES="1", TIPS="1") for n in (1, 2)]

    assert sorted(status for status, _, _ in shards) == [0, 1]


def test_a_time_budget_tries_effects_first_in_each_kind_of_case_and_lists_the_rest(sweep):
    status, output, faults = sweep("--tenantkit-time-budget=0", TIPS="1", ATTEMPTS="1")

    assert (status, faults) == (0, ["pay", "pay"])
    assert re.search(r"not tried within 0 seconds:\s+lose-ack look\s+lose-ack log", output)


def test_a_time_budget_does_not_drop_what_a_group_has_shown(sweep):
    status, output, _ = sweep("--tenantkit-time-budget=0", TIPS="1", DOUBLES="1")

    assert status == 1
    assert "kit.inject(Fault('lose-ack', 'tip', tenant='north'))" in output


@pytest.mark.slow
def test_a_terminal_shows_progress_and_named_steps_are_left_out(sweep):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        status, _, faults = sweep("-qq", "-rN", stdout=theirs, LEAVE_OUT="log", COLUMNS="120")
        shown = terminal.read(65536).decode()
        os.close(theirs)

    assert (status, faults) == (0, ["look", "pay"])
    assert "lose-ack look and 1 more" in shown
    assert "left out: log" in shown


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["-n", "1"]])
def test_without_a_terminal_a_long_sweep_prints_where_it_is(sweep, project, options):
    (project / "conftest.py").write_text(
        "from tenantkit.plugin import sweeps\n\nsweeps.QUIET_SECONDS = 0\n"
    )

    _, output, _ = sweep(*options)

    assert "after_each_step is at: lose-ack look and 2 more" in output


def test_leaving_out_a_step_that_does_not_exist_is_an_error():
    with pytest.raises(UsageError, match=r"'sav', which no worker has\. Did you mean 'save'"):
        verdicts_of(RecoverySuite, Shop(), "lost_ack", leave_out=["sav"])


def test_leaving_out_every_step_is_no_pass():
    verdicts = verdicts_of(RecoverySuite, Shop(), "lost_ack", leave_out=["save"])

    assert "inconclusive" in {verdict.status for verdict in verdicts}


@pytest.mark.slow
@pytest.mark.parametrize("option", ["shard=3/2", "shard=2", "time-budget=-1"])
def test_a_wrong_option_is_named(sweep, option):
    status, output, _ = sweep(f"--tenantkit-{option}")

    assert status == pytest.ExitCode.USAGE_ERROR
    assert f"--tenantkit-{option.partition('=')[0]}" in output
