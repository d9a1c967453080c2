"""Settings shared by every scenario in a pytest session."""

from __future__ import annotations

import os
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tenantkit.config.reading import Shape, checked
from tenantkit.model.errors import UsageError

ServerKind = Literal["time-skipping", "dev", "cluster"]


_MEGABYTE = 1024 * 1024


@dataclass(frozen=True, kw_only=True)
class ServerLimits:
    """What your production server accepts. The defaults are Temporal's."""

    payload_bytes: int = 2 * _MEGABYTE
    """One step's arguments, one result or a workflow's failure, after the codec."""
    memo_bytes: int = 2 * _MEGABYTE
    """A run's whole memo, with what it has upserted."""
    search_attribute_bytes: int = 2 * 1024
    search_attributes_bytes: int = 40 * 1024
    """All of a run's search attributes together."""
    message_bytes: int = 4 * _MEGABYTE
    """One request, or all that one workflow task sends."""
    id_bytes: int = 1000
    """A workflow's or a step's id or type, a task queue, or a signal's name."""
    fairness_key_bytes: int = 64
    history_events: int = 51_200
    history_bytes: int = 50 * _MEGABYTE
    pending_steps: int = 2000
    """A run's pending activities; and likewise its children, signals and cancellations."""
    pending_nexus_operations: int = 30
    signals: int = 10_000
    """Those that one run receives."""
    updates_in_flight: int = 10
    updates: int = 2000
    payload_bytes_warning: int = 512 * 1024
    history_events_warning: int = 10_240
    history_bytes_warning: int = 10 * _MEGABYTE


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Settings shared by every scenario.

    The pytest plugin builds them from its options. Outside pytest, pass them to `Harness`.
    """

    seed: int = field(default_factory=lambda: random.SystemRandom().randrange(100_000))
    """Decides canaries, Faker's data, generated results and seeded delays."""
    server: ServerKind = "time-skipping"
    test_server: str | None = field(default_factory=lambda: os.getenv("TENANTKIT_TEST_SERVER"))
    """The path of the time-skipping server's executable."""
    namespaces: tuple[str, ...] = ()
    """On a cluster, the namespaces that are set aside for tests."""
    timeout: float = 60.0
    """Wall-clock seconds that a wait may go without progress. Other limits scale with it."""
    rerun: str = ""
    """The command that reproduces a failure, printed with each finding."""
    dev_server_args: tuple[str, ...] = ()
    """More arguments for `temporal server start-dev`."""
    server_limits: ServerLimits = ServerLimits()
    """Production's limits. A scenario that exceeds one fails, on any server."""
    observe: bool = True
    """Whether to record activities' HTTP, SQL and file calls."""
    show_values: bool = False
    """Whether traces and reports keep bodies, parameters, headers and log text, credentials too."""


def server_limits_in(config: Mapping[str, Any]) -> ServerLimits:
    """The limits in `[tool.tenantkit.server-limits]`, with defaults for the rest."""
    where = "[tool.tenantkit.server-limits]"
    keys: dict[str, Shape] = {name.replace("_", "-"): "count" for name in vars(ServerLimits())}
    given = checked(config.get("server-limits", {}), keys, where)
    if small := [key for key, limit in given.items() if limit < 1]:
        raise UsageError(f"{where}: {small[0]} must be 1 or more")
    return ServerLimits(**{key.replace("-", "_"): limit for key, limit in given.items()})
