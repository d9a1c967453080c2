"""The adapter behind `tenant_harness(workflows=..., activities=...)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from tenantkit.adapter import Adapter
from tenantkit.runtime.workers.catch_all import any_activity

DEFAULT_QUEUE = "tenantkit"
_THREADS = 100


class DefaultAdapter(Adapter):
    """No tenants, and one worker on one queue unless the test brings its own."""

    def __init__(
        self,
        workflows: Sequence[type],
        activities: Sequence[Callable[..., Any]],
        client_options: Mapping[str, Any],
        worker_options: Mapping[str, Any],
        nexus_endpoints: Mapping[str, str],
    ) -> None:
        self._has_work = bool(workflows or activities or worker_options)
        self.nexus_endpoints = nexus_endpoints
        self.client_options = client_options
        self.options: dict[str, Any] = {
            "task_queue": DEFAULT_QUEUE,
            "workflows": workflows,
            # With no activities of its own it must still poll, to answer from stubs.
            "activities": activities or [any_activity],
            **worker_options,
        }

    def world(self, folder: Path) -> Iterator[None]:
        self._threads = ThreadPoolExecutor(_THREADS)
        try:
            yield
        finally:
            self._threads.shutdown(wait=False)

    def workers(self, client: Client) -> list[Worker]:
        options = {"activity_executor": self._threads, **self.options}
        return [Worker(client, **options)] if self._has_work else []
