"""What an adapter says of its rate limits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from tenantkit.model.policy import StepRef


@dataclass(frozen=True, kw_only=True)
class RateLimit:
    """Which calls count against `Tenant.rate_limit`, and over how long."""

    steps: Sequence[StepRef]
    """The activities that count. Each attempt that does its work is one call."""
    per: timedelta = timedelta(minutes=1)
    burst: float = 1
    """The multiple of the limit allowed in one window: 2 for fixed windows or a token bucket."""
    rejected: Callable[[Any], bool] | None = None
    """For a limit that rejects: whether a case's result, or its error, is such a rejection."""
    counts_retries: bool = True
    """False if the provider counts attempts that share an idempotency key as one call."""
