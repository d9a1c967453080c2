"""Servers of the tests' own, and keeping tests away from the developer's."""

import os

from temporalio.client import Client

from tenantkit import Settings
from tenantkit.runtime.servers.dev import DevServer
from tenantkit.sdk.runtime import quiet_runtime

NAMESPACES = ("default", "tests-a", "tests-b")


def forget_real_clusters(monkeypatch):
    """Drop the TEMPORAL_* variables, and replace the profile file with an empty one."""
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)


class SharedServer:
    """Starts on first use, on whichever event loop that is."""

    def __init__(self):
        self._server = DevServer(Settings())

    async def address(self):
        if self._server.process is None:
            await self._server.start(NAMESPACES, ())
        return self._server.process.address

    async def connect(self, namespace="default"):
        """A client that no harness knows of."""
        return await Client.connect(
            await self.address(), namespace=namespace, runtime=quiet_runtime()
        )

    def stop(self):
        self._server.stop()
