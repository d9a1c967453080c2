"""No server that we start, or see started, can be reached from another machine."""

import errno
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner
from temporalio.testing import WorkflowEnvironment

from tenantkit import Settings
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
    return bool(hosts) and all(host == "127.0.0.1" or host.endswith("%lo") for host in hosts)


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
        assert process._confinement._is_confined
        await process.listening(60)
        assert [address.rpartition("%")[2] for address in listeners(process.port)] == [
            f"lo:{process.port}"
        ]
    finally:
        process.stop()


async def test_a_watched_tests_server():
    with WatchedSession(Settings(), Policy(), ()).installed():
        async with await WorkflowEnvironment.start_time_skipping() as environment:
            assert is_loopback(hosts_of(environment.client))


async def test_the_server_that_a_download_starts(tmp_path, monkeypatch):
    real, seen = await executable.find_test_server(None), []

    async def start_without_a_download(**options):
        environment = await WorkflowEnvironment.start_time_skipping(
            test_server_existing_path=real.path, **options
        )
        shut_down = environment.shutdown

        async def look_and_shut_down():
            seen.extend(hosts_of(environment.client))
            await shut_down()

        environment.shutdown = look_and_shut_down
        return environment

    monkeypatch.setattr(executable, "_start_time_skipping", start_without_a_download)
    await executable.download_test_server(tmp_path)
    assert is_loopback(seen)


def test_a_command_says_once_that_the_system_refuses(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(loopback, "_syscall", refuse)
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

loopback._syscall = refuse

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
