"""Why something could not be read as a history."""

from __future__ import annotations

from dataclasses import dataclass

from tenantkit.histories.result import HistoryResult
from tenantkit.model.verdict import Finding, Place


class ReadError(Exception):
    """Raised inside the reader, which hands it on as an `Unreadable`."""

    def __init__(self, code: str, message: str, event_id: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.event_id = event_id


@dataclass(frozen=True, kw_only=True)
class Unreadable:
    """A file, or one history in a file, that cannot be used. The message names the place."""

    source: str
    code: str
    message: str
    event_id: int | None = None
    events: int = 0
    """The number of events, if known."""
    workflow_id: str = ""
    workflow_type: str = ""

    @staticmethod
    def because(error: ReadError, source: str) -> Unreadable:
        """Build an `Unreadable` from a read error."""
        code = f"history/{error.code}"
        return Unreadable(source=source, code=code, message=str(error), event_id=error.event_id)

    def as_result(self) -> HistoryResult:
        """Convert to a `HistoryResult` with the status `unreadable`."""
        finding = Finding(
            self.code,
            self.message,
            severity="inconclusive",
            places=(Place("found", self.workflow_id, event_id=self.event_id),),
        )
        return HistoryResult(
            source=self.source,
            status="unreadable",
            workflow_id=self.workflow_id,
            workflow_type=self.workflow_type,
            events=self.events,
            findings=(finding,),
        )
