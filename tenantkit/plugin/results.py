"""What the report and coverage keep of a test, as text that xdist can carry."""

from __future__ import annotations

import json
from dataclasses import dataclass

import pytest

from tenantkit.coverage.measure import reached_in
from tenantkit.coverage.transitions import Route, route_of
from tenantkit.model.errors import CheckFailed
from tenantkit.model.fault import REORDERINGS
from tenantkit.model.store import from_plain, to_plain
from tenantkit.model.verdict import Verdict
from tenantkit.plugin.failures import records_of
from tenantkit.report.html.section import Section, section_of
from tenantkit.runtime.record import without_sent_values
from tenantkit.stash import DISTURBED, IS_PARTIAL, SCENARIOS, VERDICTS

_ERROR_LENGTH = 4000


@dataclass(frozen=True, kw_only=True)
class Digest:
    """One test's share of the run's report and coverage."""

    routes: tuple[Route, ...] = ()
    registered: frozenset[str] = frozenset()
    reached: frozenset[str] = frozenset()
    stubbed: frozenset[str] = frozenset()
    section: Section | None = None
    is_partial: bool = False

    def dumps(self) -> str:
        """As ASCII, since xdist cannot send every Python string."""
        return json.dumps(to_plain(self))

    @staticmethod
    def loads(text: str) -> Digest:
        """The inverse of `dumps`."""
        digest: Digest = from_plain(Digest, json.loads(text))
        return digest


def digest_of(item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> Digest:
    """Reduce a test's scenarios."""
    records = records_of(item)
    traces = [record.trace for record in records if record.is_in_coverage]
    # A message that comes early or twice may lead where a correct platform's graph does not.
    usual = (trace for trace in traces if not any(f.kind in REORDERINGS for f in trace.faults))
    runs = [run for trace in usual for run in trace.runs if not run.stubbed]
    is_drawn = item.config.getoption("--tenantkit-report")
    return Digest(
        routes=tuple(dict.fromkeys(map(route_of, runs))),
        registered=frozenset(name for record in records for name in record.registered),
        reached=frozenset(name for trace in traces for name in reached_in(trace)),
        stubbed=frozenset(f"activity {name}" for trace in traces for name in trace.stubbed),
        is_partial=item.stash.get(IS_PARTIAL, False),
        section=_section(item, report, error) if is_drawn else None,
    )


def _section(item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> Section:
    records = records_of(item)
    raised = error.verdicts if isinstance(error, CheckFailed) else ()
    # A test that passes may have expected its scenario's findings, so they are not shown.
    own = [v for one in records for v in one.verdicts if v.status == "held" or not report.passed]
    verdicts = [*(item.stash.get(VERDICTS, []) or own)]
    verdicts += [verdict for verdict in raised if verdict not in verdicts]
    disturbed = item.stash.get(DISTURBED, [])
    if disturbed and not raised:
        verdicts.append(Verdict("disturb", tuple(finding for finding, _ in disturbed)))
    records = [*records, *(record for _, record in disturbed if record)]
    text = f"{type(error).__name__}: {error}" if error and not raised else ""
    for owner in item.stash.get(SCENARIOS, ()) if text else ():
        text = without_sent_values(owner, text)
    return section_of(
        report.nodeid,
        [(one.trace, one.policy.with_regions(one.trace.queues)) for one in records],
        verdicts,
        outcome="not checked" if report.skipped else report.outcome,
        error=text[:_ERROR_LENGTH],
        rerun=records[-1].rerun if records else "",
    )
