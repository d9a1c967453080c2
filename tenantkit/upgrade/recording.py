"""The histories that one revision's tests produce, and what they cover."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tenantkit.coverage.measure import CoverageTarget, Tally, reached_in
from tenantkit.coverage.transitions import route_of
from tenantkit.histories.history import History
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.reader import read_histories
from tenantkit.histories.runs import decode_run
from tenantkit.model.history import Run
from tenantkit.model.trace import Trace
from tenantkit.report.coverage_text import format_coverage
from tenantkit.report.text import printable
from tenantkit.upgrade.capture_plugin import INDEX


class Recording:
    """A folder that the capture plugin has filled."""

    def __init__(self, folder: Path) -> None:
        self.tests: dict[Path, dict[str, Any]] = {
            file.parent: json.loads(file.read_bytes()) for file in sorted(folder.glob(f"*/{INDEX}"))
        }
        self.runs: dict[str, Run] = {run.source: run for run in asyncio.run(self._runs())}
        """By file. Their payloads are not decoded."""

    def all(self, key: str) -> set[str]:
        """The union over the tests of one list in their index."""
        return {item for index in self.tests.values() for item in index[key]}

    def test_of(self, file: str) -> str:
        """The id of the test that produced a history."""
        return str(self.tests[Path(file).parent]["test"])

    def coverage(self, defined: set[str], graph: CoverageTarget | None) -> Iterator[str]:
        """Lines that say what these histories cover, and what they do not."""
        tally = Tally(registered=self.all("registered"))
        for run in self.runs.values():
            tally.add_routes([route_of(run)], self.test_of(run.source))
            tally.reached |= {*reached_in(Trace(runs=(run,))), *_activities(run)}
        types = {run.workflow_type for run in self.runs.values()}
        yield printable(f"workflow types covered: {', '.join(sorted(types))}")
        yield printable(
            f"workflow types not covered: {', '.join(sorted(defined - types)) or 'none'}"
        )
        yield format_coverage(tally.coverage(graph))

    async def _runs(self) -> list[Run]:
        histories = (one for one in read_histories(self.tests) if isinstance(one, History))
        return [await decode_run(history, Decoder(None)) for history in histories]


def _activities(run: Run) -> set[str]:
    events = (event for event in run.events if event.kind == "ActivityTaskScheduled" or event.local)
    return {f"activity {event.name}" for event in events}
