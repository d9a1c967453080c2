"""No server that we start, or see started, can be reached from another machine."""

import asyncio
import errno
import json
import shlex
import socket
import subprocess
import sys

import pytest
import temporalio
from click.testing import CliRunner
from temporalio.testing import WorkflowEnvironment

from tenantkit import ServerError, Settings
from tenantkit.cli import main
from tenantkit.model.policy import Policy
from tenantkit.model.warnings import Warnings
from tenantkit.runtime.servers import executable, loopback
from tenantkit.runtime.servers.process import ServerProcess
from tenantkit.runtime.watching.session import WatchedSession
from tenantkit.upgrade import pytest_process as _pytest
from tests.tools import require_tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def listeners(port):
    """The address of every listening socket of the process that has this port."""
    lines = subprocess.check_output([require_tool("ss", "iproute2"), "-Hltnp"], text=True)
    rows = [(line.split()[3], line.partition("pid=")[2]) for line in lines.splitlines()]
    [pid] = {owner.partition(",")[0] for address, owner in rows if address.endswith(f":{port}")}
    return [address for address, owner in rows if owner.startswith(f"{pid},")]


def hosts_of(client):
    port = client.service_client.config.target_host.rpartition(":")[2]
    return {address.rpartition(":")[0] for address in listeners(port)}


def is_loopback(hosts):
    return bool(hosts) and all(host in ("127.0.0.1", "[::ffff:127.0.0.1]") for host in hosts)


async def test_every_port_of_a_scenarios_server(on_each_server):
    with Warnings() as warnings:
        async with on_each_server(checks=[]) as kit:
            assert is_loopback(hosts_of(kit.client()))
    assert warnings.take() == []


@pytest.mark.parametrize("launch", ["exec", ""])
async def test_a_spare_server_that_nobody_waits_for_even_behind_a_wrapper(tmp_path, launch):
    real = await executable.find_test_server(None)
    wrapper = tmp_path / "server"
    wrapper.write_text(f'#!/bin/sh\n{launch} {shlex.quote(real.path)} "$@"\nexit 1\n')
    wrapper.chmod(0o755)
    process = ServerProcess(executable.Binary(str(wrapper), "", ""), lambda port: [str(port)])
    try:
        process._confinement._thread.join(60)
        assert not process._confinement._thread.is_alive()
        await process.listening(60)
        assert is_loopback({address.rpartition(":")[0] for address in listeners(process.port)})
    finally:
        process.stop()


async def test_a_watched_tests_server():
    with WatchedSession(Settings(), Policy(), ()).installed():
        async with await WorkflowEnvironment.start_time_skipping() as environment:
            assert is_loopback(hosts_of(environment.client))


async def test_a_watched_test_keeps_its_port_and_the_sdks_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with WatchedSession(Settings(), Policy(), ()).installed():
        async with await WorkflowEnvironment.start_time_skipping(port=port) as environment:
            assert environment.client.service_client.config.target_host == f"127.0.0.1:{port}"
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", port)) == errno.ECONNREFUSED
        with pytest.raises(RuntimeError, match=r"Failed starting test server.*No such file"):
            await WorkflowEnvironment.start_time_skipping(test_server_existing_path=f"{tmp_path}/x")


BINDS = """
import json, socket, sys
port, seen = int(sys.argv[1]), sys.argv[2]
other, own = socket.socket(), socket.socket()
own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
other.bind(("", 0))
own.bind(("", port))
with open(seen, "w") as file:
    json.dump([other.getsockname()[0], own.getsockname()[0]], file)
"""


def test_the_address_is_changed_before_it_is_bound_and_no_other_is(tmp_path):
    seen = tmp_path / "seen.json"
    program = executable.Binary(sys.executable, "", "")
    process = ServerProcess(program, lambda port: ["-c", BINDS, str(port), str(seen)])
    try:
        assert process._server.wait(60) == 0
    finally:
        process.stop()
    assert json.loads(seen.read_text()) == ["0.0.0.0", "127.0.0.1"]
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))


async def test_the_server_that_a_download_starts_ends_before_it_listens(tmp_path, monkeypatch):
    real, flags = await executable.find_test_server(None), []

    async def download(**options):
        flags.extend(options["test_server_extra_args"])
        (tmp_path / f"temporal-test-server-sdk-python-{temporalio.__version__}").touch()
        await asyncio.Event().wait()

    monkeypatch.setattr(executable, "_start_time_skipping", download)
    await executable.download_test_server(tmp_path)
    process = ServerProcess(real, lambda port: [str(port), *flags])
    try:
        with pytest.raises(ServerError, match="exited with"):
            await process.listening(60)
    finally:
        process.stop()


def test_a_command_says_once_that_the_system_refuses(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(loopback, "_call", refuse)
    monkeypatch.setattr("tenantkit.runtime.servers.local._spares", {})
    monkeypatch.setattr(sys, "path", [*sys.path])
    result = CliRunner().invoke(main, ["doctor"])
    assert result.exit_code == 0
    assert result.output.count("server/exposed") == 1
    assert "Operation not permitted" in result.output


REFUSED = """
from tenantkit.runtime.servers import loopback

def refuse(*_):
    raise OSError(1, "Operation not permitted")

loopback._call = refuse

async def test_anything(tenant_harness):
    async with tenant_harness(checks=[]):
        pass
"""


def test_a_command_passes_on_what_the_projects_tests_said(tmp_path):
    (tmp_path / "test_refused.py").write_text(REFUSED)
    with Warnings() as warnings:
        _pytest.Tests(tmp_path).capture(tmp_path / "histories")
    [warning] = warnings.take()
    assert warning.code == "server/exposed"
    assert "Operation not permitted" in warning.message
