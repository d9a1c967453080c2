"""`--report FILE.html` for the commands that judge exported histories."""

from __future__ import annotations

import asyncio
import contextlib
import io
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenantkit.config.policy_file import read_policy
from tenantkit.coverage.measure import Tally
from tenantkit.coverage.transitions import route_of
from tenantkit.histories.decoding import CodecTimeoutError, decode_in_time, decoder_named
from tenantkit.histories.history import History
from tenantkit.histories.reader import read_source
from tenantkit.histories.result import HistoryResult
from tenantkit.histories.sources import MAX_BYTES, Source
from tenantkit.model.history import Run
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Verdict
from tenantkit.report.html.section import section_of
from tenantkit.report.html.timeline import MAX_RUNS


class HistoriesReport:
    """Results hold no events, so the histories worth drawing are read a second time."""

    def __init__(self, command: str, settings: Mapping[str, Any]) -> None:
        self._command = command
        self._settings = settings
        self._results: list[HistoryResult] = []
        self._statuses: Counter[str] = Counter()
        self._piped: bytes | None = None
        if "report" not in settings:
            return
        from tenantkit.report.html.page import clear_report  # Jinja2 is slow to import.

        clear_report(settings["report"])
        self._policy = read_policy(settings["policy"]) if "policy" in settings else Policy()
        if "-" in settings["histories"] and not sys.stdin.isatty():
            self._piped = sys.stdin.buffer.read(MAX_BYTES + 1)
            sys.stdin = io.TextIOWrapper(io.BytesIO(self._piped))

    def add(self, result: HistoryResult) -> None:
        """Take one result."""
        self._statuses[result.status] += result.is_history
        if "report" in self._settings and (result.findings or len(self._results) < MAX_RUNS):
            self._results.append(result)

    def write(self) -> None:
        """Write the report, if one was asked for."""
        if "report" not in self._settings:
            return
        from tenantkit.report.html.page import write_report

        results = sorted(self._results, key=lambda result: -len(result.findings))
        with contextlib.redirect_stdout(sys.stderr):  # The user's codec may print.
            runs = asyncio.run(self._runs(results[:MAX_RUNS]))
        tally = Tally()
        for run in runs.values():
            tally.add_routes([route_of(run)], run.source)
        verdict = Verdict(
            self._command,
            tuple(_placed(f, r, runs.get(id(r))) for r in self._results for f in r.findings),
            {"histories": self._statuses.total(), **self._statuses},
            tuple(dict.fromkeys(note for result in results for note in result.notes))[:20],
        )
        section = section_of(
            " ".join([self._command, *self._settings["histories"][:5]]),
            [(Trace(runs=tuple(runs.values())), self._policy)],
            [verdict],
            outcome="not checked" if verdict.status == "inconclusive" else None,
            show_values=bool(self._settings.get("show-values")),
        )
        title = f"tenantkit {self._command}"
        coverage = tally.coverage() if runs else None
        write_report(self._settings["report"], [section], title=title, coverage=coverage)

    async def _runs(self, results: Sequence[HistoryResult]) -> dict[int, Run]:
        decoder = decoder_named(self._settings.get("data-converter"))
        runs: dict[int, Run] = {}
        for result, history in self._histories(results):
            history = replace(
                history,
                workflow_id=result.workflow_id,
                namespace=history.namespace or self._settings.get("namespace", ""),
            )
            try:
                run = await decode_in_time(history, decoder)
            except CodecTimeoutError:
                decoder = decoder_named(None)  # The steps can be drawn without their payloads.
                run = await decode_in_time(history, decoder)
            # Exports may lack a run id or repeat one, and findings must find their own run.
            runs[id(result)] = replace(run, run_id=f"{len(runs)}/{run.run_id}")
        return runs

    def _histories(
        self, results: Sequence[HistoryResult]
    ) -> Iterator[tuple[HistoryResult, History]]:
        wanted: dict[str, dict[tuple[str, int], list[HistoryResult]]] = {}
        for result in results:
            of_source = wanted.setdefault(result.source, {})
            of_source.setdefault((result.run_id, result.events), []).append(result)
        for name, waiting in wanted.items():
            content = self._piped if name == "-" else None
            # Opening a named pipe again would block forever.
            if content is None and not os.path.isfile(name):
                continue
            for _, history in read_source(Source(name, content)):
                if isinstance(history, History) and (
                    matching := waiting.get((history.run_id, len(history.events)))
                ):
                    yield matching.pop(0), history


def _placed(finding: Finding, result: HistoryResult, run: Run | None) -> Finding:
    """The finding, pointing at the run as it is drawn, and naming its file."""
    places = finding.places or (Place("found", result.workflow_id),)
    return replace(
        finding,
        places=tuple(replace(place, run_id=run.run_id if run else "?") for place in places),
        detail=f"in {result.source}\n{finding.detail}".rstrip(),
    )
