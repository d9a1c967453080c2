"""What an adapter says of its concurrency caps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from tenantkit.model.policy import StepRef


@dataclass(frozen=True, kw_only=True)
class Concurrency:
    """Which step needs a concurrency permit, and how permits are released."""

    step: StepRef
    """An activity that a case runs only while it holds a permit."""
    reclaim_after: timedelta = timedelta(0)
    """How long the permit of a terminated run may stay taken."""
    admit_within: timedelta = timedelta(0)
    """How long a case may take to get a free permit, where the platform polls for one."""
    rejected: Callable[[Any], bool] | None = None
    """For a cap that rejects: whether a case's result, or its error, is such a rejection."""
