"""An SDK runtime that keeps standard output clean."""

from __future__ import annotations

import os
from functools import cache

from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig

connect = Client.connect
"""The SDK's own, also while a scenario redirects `Client.connect`."""


def quiet_runtime() -> Runtime:
    """This process's runtime. The default one lets the SDK's core log to standard output."""
    return _runtime_of(os.getpid())


@cache
def _runtime_of(process_id: int) -> Runtime:
    """A runtime's threads do not survive a fork, so each process has its own."""
    return Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)
