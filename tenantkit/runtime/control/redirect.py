"""Sending the clients that a platform connects by itself to the test's server."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

from temporalio.client import Client

from tenantkit.runtime.state.shared import shared

Connect = Callable[[str, Mapping[str, Any]], Awaitable[Client]]

# These say how to reach production.
_DROPPED = ("tls", "api_key", "runtime", "lazy", "http_connect_proxy_config")
_scenarios: list[Connect] = []


@contextmanager
def redirecting_clients(connect: Connect) -> Iterator[None]:
    """Within, `Client.connect` calls `connect(namespace, options)`. The newest scenario wins."""
    _scenarios.append(connect)
    try:
        with _patched():
            yield
    finally:
        _scenarios.remove(connect)


@shared
def _patched() -> Iterator[None]:
    async def connect(
        target_host: str = "", *, namespace: str = "default", **options: Any
    ) -> Client:
        kept = {name: value for name, value in options.items() if name not in _DROPPED}
        return await _scenarios[-1](namespace, kept)

    with mock.patch.object(Client, "connect", staticmethod(connect)):
        yield
