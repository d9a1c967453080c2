"""What an adapter says of suspending a tenant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from tenantkit.model.policy import StepRef


@dataclass(frozen=True, kw_only=True)
class Suspension:
    """What a suspended tenant may no longer do."""

    stops: Sequence[StepRef]
    """The activities that do paid or outside work."""
    within: timedelta = timedelta(0)
    """How long a suspension may take to reach open cases."""
