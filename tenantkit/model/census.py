"""All that a platform has at one moment of a scenario."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from tenantkit.model.trace import Effect


@dataclass(frozen=True, kw_only=True)
class ScheduleState:
    """A schedule that the server has."""

    id: str
    workflow_type: str
    tenant: str | None = None
    is_active: bool = True
    """False if it is paused, or has no time left to fire at."""


@dataclass(frozen=True, kw_only=True)
class Census:
    """What the stores held is in the trace's inventories of the same `moment`."""

    moment: str
    time: datetime
    order: int = 0
    """Its position in the scenario's record, as in `Call.start_order`."""
    open_runs: frozenset[str] = frozenset()
    """By run id."""
    schedules: tuple[ScheduleState, ...] = ()
    lacks_schedules: bool = False
    """Whether the platform has asked for a schedule from a server that has none."""
    effects: tuple[Effect, ...] = ()
