"""Finding the test server, saying what is wrong with it, and never leaving it behind."""

import asyncio
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from tenantkit import ServerError, Settings
from tenantkit.cli import main
from tenantkit.runtime.servers import executable
from tenantkit.runtime.servers.executable import cache_folder, find_test_server
from tenantkit.runtime.state.limits import Limits
from tests.runtime.flows import Approval
from tests.runtime.support import EVERYTHING

PROGRAM = "temporal-test-server"


def script(path, body="exit 0"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    """No server is installed, and the download is cut off."""

    async def no_network(folder):
        raise RuntimeError("no route to the download")

    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv" / "python"))
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path / "venv"))
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("TENANTKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TENANTKIT_TEST_SERVER", raising=False)
    monkeypatch.delenv("TENANTKIT_DEV_SERVER", raising=False)
    monkeypatch.setattr(executable, "download_test_server", no_network)


@pytest.mark.usefixtures("bare_machine")
async def test_each_place_to_look_outranks_the_next(tmp_path, monkeypatch):
    async def found():
        return (await find_test_server(Settings().test_server)).path

    for place in (cache_folder(), tmp_path / "path", tmp_path / "venv"):
        installed = script(place / PROGRAM)
        assert await found() == installed
    monkeypatch.setenv("TENANTKIT_TEST_SERVER", script(tmp_path / "given"))
    assert await found() == str(tmp_path / "given")


@pytest.mark.usefixtures("bare_machine")
async def test_a_download_happens_once_and_a_partial_one_does_not_count(monkeypatch):
    downloads = []

    async def download(folder):
        downloads.append(script(folder / f"{PROGRAM}-sdk-python"))

    monkeypatch.setattr(executable, "download_test_server", download)
    script(cache_folder() / f"{PROGRAM}-sdk-python.downloading")

    first, second = await find_test_server(None), await find_test_server(None)

    assert [first.path] == [second.path] == downloads


def sdk_start(monkeypatch, start):
    """Put a function in the place of the SDK's download and start. Gives its calls."""
    calls = []

    async def counted(folder):
        calls.append(folder)
        folder.mkdir(parents=True, exist_ok=True)
        await start(folder)

    monkeypatch.setattr(executable, "download_test_server", counted)
    return calls


@pytest.mark.usefixtures("bare_machine")
async def test_a_slow_first_start_is_no_failed_download(monkeypatch):
    async def start(folder):
        script(folder / PROGRAM)
        raise RuntimeError("Failed connecting to test server after 5 seconds")

    sdk_start(monkeypatch, start)

    assert (await find_test_server(None)).path == str(cache_folder() / PROGRAM)


@pytest.mark.usefixtures("bare_machine")
async def test_the_download_of_another_process_is_waited_for(monkeypatch):
    async def start(folder):
        partial = Path(script(folder / f"{PROGRAM}.downloading"))
        asyncio.get_running_loop().call_soon(partial.rename, folder / PROGRAM)
        raise RuntimeError("Temp download file not complete after 20 seconds")

    sdk_start(monkeypatch, start)

    assert (await find_test_server(None)).path == str(cache_folder() / PROGRAM)


@pytest.mark.usefixtures("bare_machine")
async def test_a_download_that_hangs_is_tried_once_in_a_test_run(monkeypatch):
    calls = sdk_start(monkeypatch, lambda folder: asyncio.Event().wait())
    monkeypatch.setattr(Limits, "download", 0.01)

    for test_run in ("first", "first", "first", "second"):
        monkeypatch.setenv("PYTEST_XDIST_TESTRUNUID", test_run)
        with pytest.raises(ServerError, match="the download took over"):
            await find_test_server(None)

    assert len(calls) == 2


@pytest.mark.usefixtures("bare_machine")
@pytest.mark.parametrize(("system", "machine"), [("Windows", "AMD64"), ("Linux", "s390x")])
async def test_the_offline_extra_is_not_recommended_without_a_wheel(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)

    with pytest.raises(ServerError, match="TENANTKIT_TEST_SERVER") as caught:
        await find_test_server(None)

    assert "[offline]" not in str(caught.value)


def assert_explains(message, *expected):
    for part in (platform.machine(), "tenantkit[offline]", *expected):
        assert part in message


@pytest.mark.usefixtures("bare_machine")
async def test_a_failed_download_says_what_to_install():
    with pytest.raises(ServerError) as caught:
        await find_test_server(None)

    assert_explains(str(caught.value), str(cache_folder()), "no route to the download")


LISTENS_IN_SILENCE = (
    f'exec {sys.executable} -c "import socket, sys, signal; '
    "s = socket.create_server(('127.0.0.1', int(sys.argv[1]))); signal.pause()\" $1"
)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        pytest.param(None, ["No such file"], id="missing"),
        pytest.param(b"\x7fELF for another processor", ["Exec format error"], id="wrong-platform"),
        pytest.param("echo no libc >&2; exit 3", ["exited with 3", "no libc"], id="exits"),
        pytest.param("exec sleep 60", ["right program"], id="never-listens"),
        pytest.param(LISTENS_IN_SILENCE, ["the Temporal server"], id="not-temporal"),
    ],
)
async def test_a_bad_program_is_explained(tenant_harness, tmp_path, body, expected):
    path = tmp_path / "server"
    if body is not None:
        script(path, body)
    if isinstance(body, bytes):
        path.write_bytes(body)
    timeout = 1 if body and body[:4] == "exec" else 60
    settings = Settings(test_server=str(path), timeout=timeout)

    with pytest.raises(ServerError) as caught:
        async with tenant_harness(**EVERYTHING, settings=settings):
            pass

    assert_explains(str(caught.value), str(path), *expected)


def server_of(kit):
    port = kit.client().service_client.config.target_host.rpartition(":")[2]
    children = (p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE)
    [server] = [child for child in children if child.cmdline()[-1:] == [port]]
    return server


async def test_a_server_that_dies_mid_test_is_explained(tenant_harness):
    async def scenario():
        async with tenant_harness(**EVERYTHING) as kit:
            run = await kit.start_workflow(Approval, None)
            await kit.settle()
            server_of(kit).kill()
            await run.result()

    with pytest.raises(ServerError) as caught:
        await scenario()

    assert_explains(str(caught.value), "killed by signal 9", PROGRAM)


async def test_each_scenario_has_a_fresh_server_that_ends_with_it(tenant_harness):
    for _ in range(2):
        async with tenant_harness(**EVERYTHING) as kit:
            await kit.start_workflow(Approval, None, id="the same id")
            server = server_of(kit)
        assert not server.is_running()


WAITS_IN_A_SCENARIO = """
import asyncio
from tenantkit import Harness
from tests.runtime.support import EVERYTHING

async def main():
    async with Harness(**EVERYTHING):
        pass
    async with Harness(**EVERYTHING, workflow_cache=0):
        print("ready", flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


def test_nothing_outlives_sigkill():
    command = [sys.executable, "-c", WAITS_IN_A_SCENARIO]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as run:
        try:
            assert run.stdout.readline() == b"ready\n"
            family = psutil.Process(run.pid).children(recursive=True)
            assert any(PROGRAM in " ".join(process.cmdline()) for process in family)
        finally:
            run.kill()

    assert [process for process in family if not ends(process)] == []


def ends(process):
    """In a container nothing may reap an orphan, so a zombie has ended too."""
    for _ in range(300):
        try:
            if process.status() != psutil.STATUS_ZOMBIE:
                process.wait(0.1)
        except psutil.TimeoutExpired:
            continue
        except psutil.NoSuchProcess:
            pass
        return True
    return False


def test_doctor_runs_a_workflow(tmp_path, monkeypatch):
    monkeypatch.setenv("TENANTKIT_DEV_SERVER", script(tmp_path / "temporal"))

    result = CliRunner().invoke(main, ["doctor"])

    assert result.exit_code == 0, result.output
    for part in ("temporalio", f"{PROGRAM} (", "48 hours passed", str(tmp_path / "temporal")):
        assert part in result.stdout


@pytest.mark.usefixtures("bare_machine")
def test_doctor_gives_the_remedy_when_there_is_no_server():
    result = CliRunner().invoke(main, ["doctor"])

    assert result.exit_code == 2
    assert "dev server   none" in result.stdout
    assert_explains(result.stderr, "is not installed")


def test_doctor_quotes_a_server_that_dies(tmp_path):
    dying = script(tmp_path / "server", "echo no libc >&2; exit 3")

    result = CliRunner().invoke(main, ["doctor", "--test-server", dying])

    assert result.exit_code == 2
    assert_explains(result.stderr, dying, "no libc")
