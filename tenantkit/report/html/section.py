"""One test's, or one command's, part of the HTML report."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Verdict
from tenantkit.report.html.data_flows import DataFlow, data_flows_of
from tenantkit.report.html.step_figures import StepFigures, step_figures_of
from tenantkit.report.html.timeline import Timeline, run_at, timeline_of
from tenantkit.report.text import format_verdict

_FAILING_SCENARIOS = 20
_SEVERITIES = ("violation", "inconclusive", "warning")


@dataclass(frozen=True, kw_only=True)
class LinkedFinding:
    """A finding, with the anchor of each of its places; empty where no timeline has it."""

    finding: Finding
    anchors: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Section:
    """Plain data: `model.store.to_plain` carries it between processes."""

    name: str
    outcome: str
    """`passed`, `failed`, or `not checked`."""
    findings: tuple[LinkedFinding, ...] = ()
    verdicts: tuple[str, ...] = ()
    timelines: tuple[Timeline, ...] = ()
    flows: tuple[DataFlow, ...] = ()
    steps: tuple[StepFigures, ...] = ()
    error: str = ""
    """A failure that is no finding, such as the test's own assertion."""
    rerun: str = ""
    scenarios: int = 0
    """How many there were, drawn or not."""


def section_of(
    name: str,
    scenarios: Sequence[tuple[Trace, Policy]],
    verdicts: Iterable[Verdict] = (),
    *,
    outcome: str | None = None,
    error: str = "",
    rerun: str = "",
    show_values: bool = False,
) -> Section:
    """Draw each scenario that a finding points at, or else the last one.

    Payloads of exported histories are left out unless `show_values` asks for them.
    """
    verdicts = list(verdicts)
    distinct = dict.fromkeys(finding for verdict in verdicts for finding in verdict.findings)
    findings = sorted(distinct, key=lambda finding: _SEVERITIES.index(finding.severity))
    unplaced = {
        f"{number}-{index}": place
        for number, finding in enumerate(findings)
        for index, place in enumerate(finding.places)
    }
    chosen: list[tuple[Trace, Policy, dict[str, Place]]] = []
    # Scenarios share their workflow ids, and the one that failed is most often the last.
    for trace, policy in reversed(scenarios):
        if places := {anchor: p for anchor, p in unplaced.items() if run_at(p, trace)}:
            chosen.insert(0, (trace, policy, places))
            unplaced = {anchor: p for anchor, p in unplaced.items() if anchor not in places}
    chosen = chosen[:_FAILING_SCENARIOS] or [(*scenario, {}) for scenario in scenarios[-1:]]
    drawings = (
        timeline_of(trace, policy, places, show_values=show_values or not trace.is_exported)
        for trace, policy, places in chosen
    )
    timelines = list(filter(None, drawings))
    drawn = {a for t in timelines for row in t.rows for mark in row.marks for a in mark.anchors}
    fails = bool(error) or any(finding.fails for finding in findings)
    return Section(
        name=name,
        outcome=outcome or ("failed" if fails else "passed"),
        findings=tuple(
            LinkedFinding(
                finding=finding,
                anchors=tuple(
                    f"{number}-{index}" if f"{number}-{index}" in drawn else ""
                    for index in range(len(finding.places))
                ),
            )
            for number, finding in enumerate(findings)
        ),
        verdicts=tuple(
            format_verdict(Verdict.merged(check, (v for v in verdicts if v.check == check)))
            for check in dict.fromkeys(verdict.check for verdict in verdicts)
        ),
        timelines=tuple(timelines),
        flows=tuple(data_flows_of(scenarios)),
        steps=tuple(step_figures_of(scenarios)),
        error=error,
        rerun=rerun,
        scenarios=len(scenarios),
    )
