"""What `show`, `replay` and `audit` conclude about one history."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tenantkit.histories.history import History
from tenantkit.model.verdict import Finding

ResultStatus = Literal["ok", "drift", "nondeterministic", "violated", "inconclusive", "unreadable"]

_LOSSY = (
    'this is a "readable" export, which alters numbers such as 1.0; '
    "download it encoded for an exact check"
)


@dataclass(frozen=True, kw_only=True)
class HistoryResult:
    """One history's outcome. It holds no payloads."""

    source: str
    status: ResultStatus
    workflow_id: str = ""
    run_id: str = ""
    workflow_type: str = ""
    events: int = 0
    verified: int | None = None
    """How many of the events a replay confirmed."""
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    is_history: bool = True
    """False for what a command found apart from any history, as in the code or in a test."""

    @staticmethod
    def of(
        history: History,
        status: ResultStatus,
        findings: Iterable[Finding] = (),
        notes: Iterable[str] = (),
        *,
        verified: int | None = None,
    ) -> HistoryResult:
        """The result for a history that could be read."""
        return HistoryResult(
            source=history.source,
            status=status,
            workflow_id=history.workflow_id,
            run_id=history.run_id,
            workflow_type=history.workflow_type,
            events=len(history.events),
            verified=verified,
            findings=tuple(findings),
            notes=(*notes, *([_LOSSY] if history.lossy else [])),
        )

    @property
    def is_set_aside(self) -> bool:
        """Whether replay skipped it with only a warning, as it does for a pinned run."""
        return self.status == "inconclusive" and not self.exit_status

    @property
    def exit_status(self) -> int:
        """1 for a failing finding, 2 if something could not be checked, and otherwise 0."""
        severities = {finding.severity for finding in self.findings}
        return 1 if "violation" in severities else 2 if "inconclusive" in severities else 0
