"""What the report and coverage keep of a test, as text that xdist can carry."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from tenantkit.coverage.measure import reached_in
from tenantkit.coverage.transitions import Route, route_of
from tenantkit.model.errors import CheckFailed
from tenantkit.model.store import from_plain, to_plain
from tenantkit.model.verdict import Verdict
from tenantkit.plugin.failures import Ran, local, policy_in, trace_of
from tenantkit.report.html.section import Section, section_of

_ERROR_LENGTH = 4000


@dataclass(frozen=True, kw_only=True)
class Digest:
    """One test's share of the run's report and coverage."""

    routes: tuple[Route, ...] = ()
    registered: frozenset[str] = frozenset()
    reached: frozenset[str] = frozenset()
    stubbed: frozenset[str] = frozenset()
    section: Section | None = None

    def dumps(self) -> str:
        """As ASCII, since xdist cannot send every Python string."""
        return json.dumps(to_plain(self))

    @staticmethod
    def loads(text: str) -> Digest:
        """The inverse of `dumps`."""
        digest: Digest = from_plain(Digest, json.loads(text))
        return digest


def digest_of(
    report: pytest.TestReport,
    error: BaseException | None,
    harnesses: Sequence[Ran],
    overall: Sequence[Verdict],
    *,
    draw: bool,
) -> Digest:
    """Reduce a test's scenarios. `overall` are a suite rule's own verdicts on all of them."""
    ran = [(harness, trace) for harness in harnesses if (trace := trace_of(harness))]
    runs = [run for _, trace in ran for run in trace.runs if not run.stubbed]
    section = None
    if draw:
        raised = error.verdicts if isinstance(error, CheckFailed) else ()
        # A test that passes may have expected its scenario's findings, so they are not shown.
        own = [v for h in harnesses for v in h.verdicts if v.status == "held" or not report.passed]
        verdicts = list(overall or own)
        verdicts += [verdict for verdict in raised if verdict not in verdicts]
        said = f"{type(error).__name__}: {error}" if error and not raised else ""
        for one in local([harness for harness, _ in ran]) if said else ():
            said = one._scenario.state.quotes()(said)
        section = section_of(
            report.nodeid,
            [(trace, policy_in(harness).with_regions(trace.queues)) for harness, trace in ran],
            verdicts,
            outcome="not checked" if report.skipped else report.outcome,
            error=said[:_ERROR_LENGTH],
            rerun=harnesses[-1].settings.rerun if harnesses else "",
        )
    return Digest(
        routes=tuple(dict.fromkeys(map(route_of, runs))),
        registered=frozenset(name for harness, _ in ran for name in harness.registered),
        reached=frozenset(name for _, trace in ran for name in reached_in(trace)),
        stubbed=frozenset(f"activity {name}" for _, trace in ran for name in trace.stubbed),
        section=section,
    )
