"""One run's raw history, with what is known about where it came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from temporalio.api.history.v1 import HistoryEvent

from tenantkit.model.refs import OfWorkflow


@dataclass(frozen=True, kw_only=True)
class History(OfWorkflow):
    """The events of one run, oldest first, beginning with its start event."""

    events: Sequence[HistoryEvent] = field(repr=False)
    source: str = ""
    workflow_id: str = ""
    """Empty where the export does not hold it."""
    run_id: str = ""
    namespace: str = ""
    lossy: bool = False
    """Whether the payloads were rebuilt from a "readable" export, and so may differ in form."""
    whole: bool = True
    """Whether it is known to be complete. Another tool's export of an open run may not be."""

    @property
    def workflow_type(self) -> str:
        """The type that the start event names."""
        return self.events[0].workflow_execution_started_event_attributes.workflow_type.name
