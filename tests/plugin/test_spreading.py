"""A run says the same in one process, under xdist and in shards, and only of what counts."""

import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.replay.command import environment
from tests.runtime.test_server import PROGRAM, ends

PRELUDE = """
import asyncio, pathlib
from datetime import timedelta
from temporalio import activity, workflow
import tenantkit
from tenantkit import Finding, KnownDefect, Suite, Verdict, rule
from tests.suites.shop import Shop, save, step

@activity.defn
async def pack(order: dict) -> None: ...

@activity.defn
async def apologise(order: dict) -> None: ...

@workflow.defn
class Hurried:
    @workflow.run
    async def run(self, order: dict) -> str:
        began = workflow.now()
        await step(save, order)
        await step(pack, order)
        if "late" in order or workflow.now() - began > timedelta(seconds=100):
            await step(apologise, order)
            return "late"
        return "done"

def warn_of_apologies(trace, policy):
    calls = [call for call in trace.calls if call.name == "apologise"]
    return Verdict("house", tuple(Finding("house/sorry", "oh", severity="warning") for _ in calls))

SHOP = Shop(Hurried, pack, apologise, tenant_of=["input:0.org", "memo:unused"])
"""

RULES = """
class TestHouse(Suite):
    adapter = SHOP
    known_defects = [KnownDefect("house/leak", "next month")]
    skip = {"test_off": "too slow"}

    @rule(sees=[])
    async def test_clean(self, lab):
        async with lab.scenario("isolation") as kit:
            for tenant in lab.tenants:
                await lab.run_case(kit, tenant)

    @rule(sees=[])
    async def test_late(self, lab):
        async with lab.scenario(warn_of_apologies) as kit:
            await lab.complete(kit, await kit.start("north", late=True))
        lab.add(Verdict("house", (Finding("house/leak", "look here"),)))

    @rule(sees=[])
    async def test_off(self, lab): ...

    @rule(sees=[])
    async def test_alone(self, lab):
        async with lab.scenario() as kit:
            await lab.run_case(kit, lab.tenants[0])
"""
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tenantkit-seed=1"]


@pytest.fixture
def run(tmp_path):
    def run(tests, *options):
        (tmp_path / "test_project.py").write_text(PRELUDE + tests)
        (tmp_path / "pytest.ini").write_text("[pytest]\n")
        return subprocess.run(
            [*PYTEST, *options],
            cwd=tmp_path,
            env=environment(),
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


def test_a_group_that_is_thrown_away_counts_nowhere(run, tmp_path):
    tests = """
class TestRecovery(tenantkit.RecoverySuite):
    adapter = SHOP
    extra_checks = [warn_of_apologies, lambda t, _: print(len(t.faults), "at once") or Verdict("n")]
"""
    files = ["--tenantkit-save-graph=graph.json", "--tenantkit-report=report.html"]

    done = run(tests, "-s", "-k", "lost_ack", *files)

    assert done.returncode == 0, done.stdout
    assert "2 at once" in done.stdout
    assert "house/sorry" not in done.stdout + (tmp_path / "report.html").read_text()
    graph = (tmp_path / "graph.json").read_text()
    assert "pack" in graph
    assert "apologise" not in graph


@pytest.mark.slow
@pytest.mark.parametrize("way", ["load", "worksteal"])
def test_xdist_says_what_one_process_does(run, tmp_path, way):
    def said(*options):
        files = ["--tenantkit-save-graph=graph.json", "--tenantkit-report=report.html"]
        done = run(RULES, *files, *options)
        assert done.returncode == 0, done.stdout
        sections = re.split(r"^(?==+ tenantkit)", done.stdout.rpartition(" in ")[0], flags=re.M)
        page = (tmp_path / "report.html").read_text()
        drawn = re.findall(r"TestHouse::\w+|\d+ scenarios?|house/\w+", page)
        return "".join(sections[1:]), drawn, (tmp_path / "graph.json").read_text()

    alone = said()

    assert said("-n", "2", "--dist", way) == alone
    for words in ("house/sorry", "known defect", "turned off", "memo:unused", "3 passed"):
        assert words in alone[0]


@pytest.mark.slow
def test_no_shard_fails_for_what_another_holds(run, tmp_path):
    assert run(RULES, "-k", "clean or late", "--tenantkit-save-graph=graph.json").returncode == 0
    target = ["--tenantkit-graph=graph.json", "--tenantkit-fail-under=100", "-rA"]

    shards = [run(RULES, f"--tenantkit-shard={n}/2", *target) for n in (1, 2)]

    assert [shard.returncode for shard in shards] == [0, 0]
    assert all("fail-under is not checked" in shard.stdout for shard in shards)
    assert not any("memo:unused" in shard.stdout.partition("PASSES")[0] for shard in shards)
    ran = re.findall(r"^(?:PASSED|XFAIL) \S+", shards[0].stdout + shards[1].stdout, re.M)
    assert len(ran) == len(set(ran)) == 4


def test_a_wrong_shard_is_a_usage_error_under_xdist_too(run):
    assert run(RULES, "-n", "1", "--tenantkit-shard=3/2").returncode == pytest.ExitCode.USAGE_ERROR


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_ctrl_c_leaves_no_server(tmp_path, options):
    waits = """
class TestWaits(Suite):
    adapter = SHOP

    @rule(sees=[])
    async def test_it(self, lab):
        await lab.clean_run(lab.tenants[0])
        async with lab.scenario():
            pathlib.Path("ready").write_text("ready")
            await asyncio.Event().wait()
"""
    (tmp_path / "test_project.py").write_text(PRELUDE + waits)
    os.mkfifo(tmp_path / "ready")
    with subprocess.Popen(
        [*PYTEST, *options],
        cwd=tmp_path,
        env=environment(),
        stdout=subprocess.DEVNULL,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as tests:
        try:
            assert (tmp_path / "ready").read_text() == "ready"
            family = psutil.Process(tests.pid).children(recursive=True)
            assert any(PROGRAM in " ".join(process.cmdline()) for process in family)
            os.killpg(tests.pid, signal.SIGINT)  # As a terminal does.
            assert tests.wait(60) == pytest.ExitCode.INTERRUPTED
        finally:
            tests.kill()

    assert [process for process in family if not ends(process)] == []
