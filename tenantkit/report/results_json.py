"""Results as one JSON document, written as they arrive."""

from __future__ import annotations

import json
from typing import Any, TextIO

from tenantkit.histories.result import HistoryResult

SCHEMA = 1


class JsonResults:
    """Writes `{"schema": 1, "results": [...]}`, one result a line."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._opening = f'{{"schema": {SCHEMA}, "results": ['

    def add(self, result: HistoryResult) -> None:
        """Write one result."""
        self._stream.write(f"{self._opening or ','}\n{json.dumps(result_as_json(result))}")
        self._opening = ""

    def finish(self) -> None:
        """Close the document."""
        self._stream.write(f"{self._opening}\n]}}\n")


def result_as_json(result: HistoryResult) -> dict[str, Any]:
    """One result as plain data. What the history does not say is null."""
    return {
        "source": result.source,
        "workflow_id": result.workflow_id or None,
        "run_id": result.run_id or None,
        "workflow_type": result.workflow_type or None,
        "events": result.events,
        **({} if result.verified is None else {"verified": result.verified}),
        "status": result.status,
        "findings": [
            {
                "code": finding.code,
                "severity": finding.severity,
                "message": finding.message,
                "event_id": finding.event_id,
                "location": finding.location,
                "likely": finding.likely,
                "detail": finding.detail,
            }
            for finding in result.findings
        ],
        "notes": list(result.notes),
    }
