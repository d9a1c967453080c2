"""Fixtures for a real Valkey and a real S3 server, both on loopback."""

import os
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.tools import require_tool

USER, PASSWORD = "made-up-user", "made-up-password"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, ready, **options):
    """A server, once it has printed that it is ready."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **output, **options) as server:
        try:
            assert any(ready in line for line in server.stdout), f"{command[0]} did not start"
            yield
        finally:
            server.kill()


@pytest.fixture(scope="session")
def valkey_server(tmp_path_factory):
    port = free_port()
    command = [require_tool("valkey-server", "valkey-server"), "--bind", "127.0.0.1"]
    command += ["--port", str(port), "--save", "", "--requirepass", PASSWORD]
    with running(command, "Ready to accept", cwd=tmp_path_factory.mktemp("valkey")):
        yield f"redis://:{PASSWORD}@127.0.0.1:{port}/0"


@pytest.fixture
def redis_url(valkey_server):
    """That of an empty database."""
    import redis

    with redis.from_url(valkey_server) as client:
        client.flushall()
    return valkey_server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A boto3 client of an S3 server."""
    import boto3

    address, folder = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("s3")
    command = [require_tool("minio", "minio-server"), "server", "data", "--address", address]
    settings = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "BROWSER": "off", "UPDATE": "off"}
    environment = {f"MINIO_{name}": value for name, value in settings.items()}
    environment |= {"HOME": str(folder), "PATH": os.environ["PATH"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "*")
        session = boto3.Session(USER, PASSWORD, region_name="us-east-1")
        client = session.client("s3", endpoint_url=f"http://{address}")
    with running(command, "API:", cwd=folder, env=environment), closing(client):
        yield client
