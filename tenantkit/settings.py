"""What is the same for every scenario of a test run."""

from __future__ import annotations

import os
import random
from dataclasses import dataclass, field
from typing import Literal

ServerKind = Literal["time-skipping", "dev", "cluster"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The pytest plugin fills this in from its options. Elsewhere, pass one to `Harness`."""

    seed: int = field(default_factory=lambda: random.SystemRandom().randrange(100_000))
    """Decides canaries, Faker's data, generated results and seeded delays."""
    server: ServerKind = "time-skipping"
    test_server: str | None = field(default_factory=lambda: os.getenv("TENANTKIT_TEST_SERVER"))
    """The path of the time-skipping server's program."""
    namespaces: tuple[str, ...] = ()
    """On a cluster, the namespaces that are set aside for tests."""
    timeout: float = 60.0
    """The real seconds that a wait may go without progress. Every other limit scales with it."""
    rerun: str = ""
    """The command that reproduces a failure, printed with each finding."""
    dev_server_args: tuple[str, ...] = ()
    """More arguments for `temporal server start-dev`."""
