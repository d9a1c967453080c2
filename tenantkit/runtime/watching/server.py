"""A server that the tests started or connected to by themselves."""

from __future__ import annotations

import itertools
from typing import Any

from temporalio.client import Client, ClientConfig

from tenantkit.config.settings import Settings
from tenantkit.model.errors import ServerError
from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.servers.base import Server
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.workers.worker import WorkerState


class _Reader(Client):
    """The watcher's own client, which is not itself watched."""


class WatchedServer(Server):
    """It may serve many tests in turn, and its workers and runs may outlive each."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.is_private = False
        """Whether this process started it, so that no unknown worker or client is likely."""
        self.workers: dict[str, WorkerState] = {}
        self.earlier: set[str] = set()
        """The run ids of the tests before this one."""
        self.left_open: dict[WorkflowRef, tuple[str, str]] = {}
        """The run id and type of those that were still open."""
        self.reported: set[object] = set()
        self._numbers = itertools.count(1)

    def add_worker(self, config: Any) -> WorkerState:
        """Make the record of a worker that is being built."""
        worker = WorkerState.of(config, f"worker-{next(self._numbers)}")
        self.workers[worker.identity] = worker
        return worker

    def read_through(self, connection: ClientConfig) -> None:
        """Fetch this namespace's histories over this client's connection, with its converter."""
        namespace, converter = connection["namespace"], connection["data_converter"]
        known = self.clients.get(namespace)
        if known is None or known.data_converter is not converter:
            service = connection["service_client"]
            self.clients[namespace] = _Reader(
                service, namespace=namespace, data_converter=converter
            )

    def hand_over(self, runs: list[LiveRun]) -> None:
        """Remember a test's runs, and forget the workers that have stopped."""
        for run in runs:
            self.earlier.add(run.run_id)
            self.left_open.pop(run.workflow, None)
            if not run.closed:
                self.left_open[run.workflow] = (run.run_id, run.workflow_type)
        for identity in [identity for identity, worker in self.workers.items() if worker.dead]:
            del self.workers[identity]

    async def failure(self) -> ServerError | None:
        """A test may stop its server, or cut a call short, on purpose."""
        return None


def is_reader(client: Client) -> bool:
    """Whether the client is the watcher's own."""
    return isinstance(client, _Reader)
