"""Running a project's pytest: it ends, loses no test, and leaves nothing behind."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tenantkit.model.errors import UsageError
from tenantkit.upgrade import pytest_process
from tests.upgrade.projects import PLUGIN, write

pytestmark = pytest.mark.usefixtures("lean_pytest")

# The real limit is never below ten seconds.
IMPATIENT = """
from tenantkit.runtime.state.limits import Limits
Limits.silent_test, Limits.patience = 2.0, 0.5
"""
HANGS = """
import asyncio, threading, time, pytest

@pytest.fixture
def stuck():
    threading.Event().wait()

def test_sleeps():
    time.sleep(3600)

def test_fixture(stuck): ...

def test_awaits():
    asyncio.run(asyncio.sleep(3600))

def test_leaves_a_thread():
    threading.Thread(target=time.sleep, args=[3600]).start()
"""
DEAF = """
import contextlib, time

def test_deaf():
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(3600)

def test_next(): ...
"""
BUSY = """
import time
from temporalio import workflow

@workflow.defn(sandboxed=False)
class Tick:
    @workflow.run
    async def run(self) -> None:
        await workflow.sleep(60)

async def test_long(tenant_harness):
    async with tenant_harness(workflows=[Tick]) as kit:
        began = time.monotonic()
        while time.monotonic() - began < 13:
            await kit.execute_workflow(Tick)
            time.sleep(0.4)
"""
SPAWNS = """
import os, subprocess, time

def test_spawns():
    daemon = subprocess.Popen(["sleep", "3600"], start_new_session=True)
    with open(os.environ["PIPE"], "w") as pipe:
        pipe.write(f"{os.getpid()} {daemon.pid}")
    time.sleep(3600)
"""
COMMAND = """
import sys
from pathlib import Path
from tenantkit.upgrade.pytest_process import Tests
from tenantkit.upgrade.scratch import scratch_folder

with scratch_folder():
    command = ["sh", "-c", f'{sys.executable} -m pytest "$@"; true', "sh"]
    Tests(Path.cwd(), ["-p", "xdist", "-n1"], command).run("session")
"""


def run(folder, files, *arguments, **options):
    write(folder, {"impatient.py": IMPATIENT, **files})
    return pytest_process.Tests(folder, arguments).run(PLUGIN, **options)


@pytest.mark.slow
def test_only_what_hangs_fails(tmp_path):
    files = {"test_hangs.py": HANGS, "test_import.py": "import time; time.sleep(3600)"}

    status, output = run(tmp_path, files, "-pimpatient", "--continue-on-collection-errors")

    assert (status, "2 failed, 1 passed, 2 errors" in output) == (1, True), output
    assert "made no progress" in output


@pytest.mark.slow
def test_what_cannot_be_interrupted_is_killed(tmp_path):
    status, output = run(tmp_path, {"test_deaf.py": DEAF}, "-pimpatient")

    assert (status, "--tenantkit-timeout" in output) == (pytest_process.HUNG, True)


@pytest.mark.slow
def test_under_xdist_only_its_worker_is(tmp_path):
    # A new worker must start within the limit, also on a busy machine.
    files = {"test_deaf.py": DEAF, "impatient.py": IMPATIENT.replace("2.0", "8.0")}

    status, output = run(tmp_path, files, "-pimpatient", "-pxdist.plugin", "-n1")

    assert (status, "1 failed, 1 passed" in output) == (1, True), output


@pytest.mark.slow
def test_a_long_test_whose_workflows_get_on_is_left_alone(tmp_path):
    options = "-ppytest_asyncio.plugin", "--asyncio-mode=auto", "--tenantkit-timeout=1"

    status, output = run(tmp_path, {"test_busy.py": BUSY}, *options)

    assert status == 0, output


@pytest.mark.parametrize(
    "options", ["--ff -x", "--lf --lfnf=none", "--sw", "-p no:cacheprovider --strict-config --pdb"]
)
def test_addopts_lose_no_test(tmp_path, options):
    tests = "def test_a(): assert 0\ndef test_b(): ...\n"
    files = {"pytest.ini": f"[pytest]\naddopts = {options}\n", "test_two.py": tests}
    polls = []

    status, output = run(tmp_path, files, on_poll=lambda: polls.append(None))

    assert (status, "1 failed, 1 passed" in output) == (1, True), output
    assert polls
    assert not (tmp_path / ".pytest_cache").exists()


def test_a_coverage_threshold_does_not_fail_the_run(tmp_path):
    files = {"test_one.py": "def test_a(): ...\ndef unused():\n    pass\n"}

    status, output = run(tmp_path, files, "-ppytest_cov.plugin", "--cov=.", "--cov-fail-under=100")

    assert status == 0, output


def test_only_the_end_of_the_output_is_quoted_without_annotations(tmp_path):
    program = "print('x' * 10**7); print('::error file=a::b'); print('last')"
    tests = pytest_process.Tests(tmp_path, command=[sys.executable, "-c", program])

    _, output = tests.run(PLUGIN)

    assert len(output) < 200_000
    assert output.endswith("\nlast")
    assert "::error" not in output


def test_a_command_that_does_not_exist(tmp_path):
    with pytest.raises(UsageError, match="cannot run no-such-program"):
        pytest_process.Tests(tmp_path, command=["no-such-program"]).run(PLUGIN)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a new session escapes")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process_behind(tmp_path, stop):
    write(tmp_path, {"test_spawns.py": SPAWNS})
    pipe, temporary = tmp_path / "pipe", tmp_path / "tmp"
    os.mkfifo(pipe)
    temporary.mkdir()
    variables = os.environ | {"PIPE": str(pipe), "TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", COMMAND], cwd=tmp_path, env=variables) as command:
        known = set(map(int, pipe.read_text().split()))
        started = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(stop)

    _, alive = psutil.wait_procs(started[1:], timeout=30)

    assert known <= {process.pid for process in started}
    assert alive == []
    if stop != signal.SIGKILL:
        assert (command.returncode, list(temporary.glob("tenantkit-*"))) == (128 + stop, [])
