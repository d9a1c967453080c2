"""Jobs, shards, time budgets and `leave_out`, as pytest's users meet them."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from tenantkit import RecoverySuite, UsageError
from tenantkit.suites.engine.sweep_plan import SweepPlan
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
    write(order, "paid", once="DOUBLES" not in os.environ)


@workflow.defn
class Pays:
    @workflow.run
    async def run(self, order: dict) -> str:
        for each in (look, log, pay):
            await step(each, order)
        return "done"


class Platform(Shop):
    def world(self, folder):
        super().world(folder)
        job = os.environ.get("TENANTKIT_JOB", "none")
        open(f"job-{job}", "w").close()
        if job == os.environ.get("DIES"):
            os._exit(1)


def list_faults(trace, policy):
    with open("faults", "a") as file:
        file.writelines(f"{fault.step}\\n" for fault in trace.faults)
    return tenantkit.Verdict("listed", examined={"scenarios": 1})


class TestRecovery(tenantkit.RecoverySuite):
    adapter = Platform(Pays, look, log, pay)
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


def verdicts_in(output):
    [section] = re.findall(r"tenantkit verdicts call -+\n(.*?)\n[-=]{3}", output, re.S)
    return re.sub(r"\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\d+(\.\d+)? ?m?s\b", "", section)


@pytest.mark.slow
@pytest.mark.parametrize(("variables", "status"), [({}, 0), ({"DOUBLES": "1"}, 1)])
def test_jobs_give_the_same_verdicts(sweep, project, variables, status):
    alone = sweep(**variables)
    spread = sweep("--tenantkit-jobs=2", "--tenantkit-report=report.html", **variables)

    assert (alone[0], spread[0]) == (status, status), spread[1]
    assert verdicts_in(spread[1]) == verdicts_in(alone[1])
    assert sorted(spread[2]) == sorted(alone[2]) == ["log", "look", "pay"]
    assert {path.name for path in project.glob("job-*")} == {"job-none", "job-1", "job-2"}
    assert ("recovery/doubled-effect" in (project / "report.html").read_text()) == bool(status)


@pytest.mark.slow
def test_jobs_send_back_their_traces(sweep, project):
    sweep("--tenantkit-jobs=2", "--tenantkit-traces=traces", DOUBLES="1")

    traces = [json.loads(path.read_text()) for path in project.glob("traces/*.json")]
    assert any("lose-ack" in json.dumps(trace) for trace in traces)


@pytest.mark.slow
def test_a_job_that_dies_fails_the_rule(sweep):
    status, output, _ = sweep("--tenantkit-jobs=2", DIES="2")

    assert status == 1
    assert "job 2 of --tenantkit-jobs ended before its scenario did" in output


@pytest.mark.slow
def test_shards_try_each_fault_once_between_them(sweep):
    shards = [sweep(f"--tenantkit-shard={n}/2", DOUBLES="1") for n in (1, 2)]

    assert sorted(shards[0][2] + shards[1][2]) == ["log", "look", "pay"]
    assert sorted(status for status, _, _ in shards) == [0, 1]


def test_a_time_budget_tries_effects_first_and_lists_the_rest(sweep):
    status, output, faults = sweep("--tenantkit-time-budget=0")

    assert (status, faults) == (0, ["pay"])
    assert re.search(r"not tried within 0 seconds:\s+lose-ack look\s+lose-ack log", output)


@pytest.mark.slow
def test_a_terminal_shows_progress_and_named_steps_are_left_out(sweep):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        status, _, faults = sweep("-qq", stdout=theirs, LEAVE_OUT="log", COLUMNS="120")
        shown = terminal.read(65536).decode()
        os.close(theirs)

    assert (status, faults) == (0, ["look", "pay"])
    assert "1/2 lose-ack look" in shown
    assert "left out: log" in shown


def test_leaving_out_a_step_that_does_not_exist_is_an_error():
    with pytest.raises(UsageError, match=r"'sav', which no worker has\. Did you mean 'save'"):
        verdicts_of(RecoverySuite, Shop(), "lost_ack", leave_out=["sav"])


def test_leaving_out_every_step_is_no_pass():
    verdicts = verdicts_of(RecoverySuite, Shop(), "lost_ack", leave_out=["save"])

    assert "inconclusive" in {verdict.status for verdict in verdicts}


@pytest.mark.parametrize("count", [1, 2, 7])
def test_each_scenario_belongs_to_one_shard(count):
    plans = [SweepPlan(shard=(number, count)) for number in range(1, count + 1)]

    owners = {sum(plan.owns(f"fail step-{n}\udc80") for plan in plans) for n in range(100)}

    assert owners == {1}


@pytest.mark.slow
@pytest.mark.parametrize("option", ["shard=3/2", "shard=2", "jobs=0", "time-budget=-1"])
def test_a_wrong_option_is_named(sweep, option):
    status, output, _ = sweep(f"--tenantkit-{option}")

    assert status == pytest.ExitCode.USAGE_ERROR
    assert f"--tenantkit-{option.partition('=')[0]}" in output
