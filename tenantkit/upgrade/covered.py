"""What a recording's histories cover, and what they do not."""

from __future__ import annotations

import asyncio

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
from tenantkit.upgrade.recording import Recording


def format_types(recording: Recording, defined: set[str]) -> str:
    """The workflow types that have a history, and those that have none. A mock's is none."""
    mocked = ((test, defined.intersection(test.own_types)) for test in recording.tests)
    types = {name for test, mocks in mocked for name in test.types.values() if name not in mocks}
    lacking = ", ".join(sorted(defined - types)) or "none"
    covered = printable(f"workflow types covered: {', '.join(sorted(types)) or 'none'}")
    return f"{covered}\n{printable(f'workflow types not covered: {lacking}')}\n"


def format_transitions(recording: Recording, graph: CoverageTarget | None) -> str:
    """The transitions that the histories take, and the steps and handlers that none reaches."""
    tally = Tally(registered={name for test in recording.tests for name in test.registered})
    for run in asyncio.run(_runs(recording)):
        tally.add_routes([route_of(run)], recording.files[run.source].test)
        steps = (e for e in run.events if e.kind == "ActivityTaskScheduled" or e.local)
        tally.reached |= {*reached_in(Trace(runs=(run,))), *(f"activity {e.name}" for e in steps)}
    return format_coverage(tally.coverage(graph))


async def _runs(recording: Recording) -> list[Run]:
    histories = (one for one in read_histories(recording.files) if isinstance(one, History))
    return [await decode_run(history, Decoder(None)) for history in histories]
