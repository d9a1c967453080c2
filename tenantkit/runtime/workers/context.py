"""The parts of one scenario that its hooks share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from temporalio.client import WorkflowHandle

from tenantkit.histories.payloads import Decoder
from tenantkit.runtime.servers.local import Server
from tenantkit.runtime.state.recorder import Journal, LiveRun
from tenantkit.runtime.workers.faults import Faults
from tenantkit.runtime.workers.pool import WorkerPool
from tenantkit.runtime.workers.stubs import Stubs


@dataclass(kw_only=True)
class ScenarioContext:
    """Hooks in the client, in activities and around workflows all act through this."""

    server: Server
    journal: Journal
    pool: WorkerPool
    stubs: Stubs
    faults: Faults
    strict: bool
    max_attempts: int
    workflow_cache: int | None

    def decoder(self, namespace: str) -> Decoder:
        """Decodes as the platform's clients of that namespace do."""
        return Decoder(self.pool.clients[namespace].data_converter)

    def handle(self, run: LiveRun) -> WorkflowHandle[Any, Any]:
        """The SDK's handle on exactly this run."""
        client = self.pool.clients[run.namespace]
        return client.get_workflow_handle(run.workflow_id, run_id=run.run_id)

    def actual_queue(self, queue: str) -> str:
        """The name that a queue has on the server, which on a shared cluster is this run's own."""
        return queue + self.server.suffix if queue and not self.pool.is_external(queue) else queue

    def plain_queue(self, queue: str) -> str:
        """The name by which the platform knows a queue."""
        return queue.removesuffix(self.server.suffix)
