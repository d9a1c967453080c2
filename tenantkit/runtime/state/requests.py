"""Client calls that are waiting for their answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tenantkit.model.refs import OfWorkflow
from tenantkit.runtime.state.attempts import Attempt, current_attempt
from tenantkit.unpatched import asyncio


@dataclass(eq=False, kw_only=True)
class Request(OfWorkflow):
    """One call in flight, such as a signal or an update."""

    kind: str
    name: str
    namespace: str
    workflow_id: str
    began: float
    """The stopwatch's reading."""
    update_id: str = ""
    """Set for a call that waits until this update has completed."""
    attempt: Attempt | None = field(default_factory=current_attempt)
    """The attempt that made the call, if one did."""
    task: asyncio.Task[Any] | None = field(default_factory=asyncio.current_task)
