"""A trace laid out as lanes of runs: plain data, small enough to pass between processes."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from tenantkit.checks.destinations import flows_of
from tenantkit.checks.owners import Owners
from tenantkit.model.durations import format_roughly
from tenantkit.model.errors import UsageError
from tenantkit.model.history import Run
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Place
from tenantkit.report.axis import Axis, Span
from tenantkit.report.happenings import (
    Happening,
    fault_happening,
    happenings_of,
    outside_happening,
    value_lines,
)
from tenantkit.report.text import natural_order

MAX_RUNS = 2000
_MARKS_PER_TIMELINE = 5000
_LEAST_MARKS_PER_RUN = 200
# Beyond either, labels stay inside their bars and only runs with findings keep payloads.
_ROOMY_RUNS = 40
_ROOMY_MARKS = 100
_MAX_LEVELS = 16
_PERCENT_PER_LETTER = 0.62


@dataclass(frozen=True, kw_only=True)
class Mark:
    """A bar or a pin. Positions are in percent of the timeline's width."""

    kind: str
    label: str
    left: float
    width: float = 0
    level: int = 0
    region: str = ""
    styles: tuple[str, ...] = ()
    facts: tuple[str, ...] = ()
    anchors: tuple[str, ...] = ()
    """The places of findings that lie here."""


@dataclass(frozen=True, kw_only=True)
class Row:
    """One run."""

    workflow_id: str
    workflow_type: str
    status: str
    life: Span
    marks: tuple[Mark, ...] = ()
    left_out: int = 0


@dataclass(frozen=True, kw_only=True)
class Lane:
    """One tenant's runs."""

    name: str
    region: str = ""
    rows: tuple[Row, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """One scenario, or one set of exported histories."""

    caption: str
    lanes: tuple[Lane, ...] = ()
    ticks: tuple[Span, ...] = ()
    folds: tuple[Span, ...] = ()
    crashes: tuple[Mark, ...] = ()
    """Those that hit every worker, and so cross every lane."""
    dense: bool = False

    @property
    def rows(self) -> list[Row]:
        """Every lane's runs."""
        return [row for lane in self.lanes for row in lane.rows]


def run_at(place: Place, trace: Trace) -> Run | None:
    """The run in which a place lies, if the trace has it."""
    if place.run_id:
        return next((run for run in trace.runs if run.run_id == place.run_id), None)
    return next((r for r in reversed(trace.runs) if r.workflow_id == place.workflow_id), None)


def timeline_of(
    trace: Trace, policy: Policy, places: Mapping[str, Place], *, show_values: bool
) -> Timeline | None:
    """Lay a trace out, with each of the places under its anchor. None if nothing ran."""
    trace = trace.for_showing()
    pinned: dict[int, dict[str, Place]] = {}
    for anchor, place in places.items():
        pinned.setdefault(id(run_at(place, trace)), {})[anchor] = place
    everything = [run for run in trace.runs if run.events]
    runs = sorted(everything, key=lambda run: id(run) not in pinned)[:MAX_RUNS]
    if not runs:
        return None
    layout = _Layout(trace, policy, runs)
    owners = Owners(trace, policy)
    lanes: dict[tuple[bool, str, str], list[Row]] = {}
    for run in sorted(runs, key=lambda run: run.events[0].time):
        tenant = owners.of(run)
        key = (not (tenant or run.tenant), owners.name_of(run))
        values = show_values and (not layout.dense or id(run) in pinned)
        row = layout.row(run, pinned.get(id(run), {}), values)
        lanes.setdefault((*key, (tenant and tenant.region) or ""), []).append(row)
    count = f"{len(runs):,}"
    if len(runs) < len(everything):
        count += f" of {len(everything):,}"
    noun = "runs" if len(everything) > 1 else "run"
    origin = f" from {layout.origin}" if trace.is_exported else f", seed {trace.seed}"
    return Timeline(
        caption=f"{count} {noun} over {layout.length}{origin}",
        lanes=tuple(
            Lane(name=name, region=region, rows=tuple(rows))
            for (_, name, region), rows in sorted(
                lanes.items(), key=lambda lane: (lane[0][0], natural_order(lane[0][1]))
            )
        ),
        ticks=layout.axis.ticks(),
        folds=layout.axis.folds(),
        crashes=tuple(layout.mark(crash, crash.began, False) for crash in layout.crashes),
        dense=layout.dense,
    )


class _Layout:
    def __init__(self, trace: Trace, policy: Policy, runs: Sequence[Run]) -> None:
        self._policy = policy
        self._most_marks = max(_MARKS_PER_TIMELINE // len(runs), _LEAST_MARKS_PER_RUN)
        calls = trace.calls_by_run
        self._happenings = {id(r): happenings_of(r, calls.get(r.run_id, ())) for r in runs}
        by_run_id = {run.run_id: self._happenings[id(run)] for run in runs if run.run_id}
        self.crashes: list[Happening] = []
        for fault in trace.faults:
            home = by_run_id.get(fault.run_id, []) if fault.run_id else self.crashes
            home.append(fault_happening(fault))
        for flow in flows_of(trace, policy):
            by_run_id.get(flow.call.run_id, []).append(outside_happening(flow))
        longest = max(map(len, self._happenings.values()))
        self.dense = len(runs) > _ROOMY_RUNS or longest > _ROOMY_MARKS
        moments = [event.time for run in runs for event in run.events]
        moments += [h.began for found in (*self._happenings.values(), self.crashes) for h in found]
        moments += [trace.ended] if trace.ended else []
        self.axis = Axis(moments)
        self._end = max(moments)
        self.length = format_roughly((self._end - min(moments)).total_seconds())
        self.origin = f"{min(moments):%Y-%m-%d %H:%M} UTC"

    def row(self, run: Run, places: Mapping[str, Place], show_values: bool) -> Row:
        happenings = self._happenings[id(run)]
        anchors: dict[int, tuple[str, ...]] = {}
        for anchor, place in places.items():
            spot = id(_spot_of(place, run, happenings))
            anchors[spot] = (*anchors.get(spot, ()), anchor)
        end = self._end if run.status == "running" else run.events[-1].time
        kept = sorted(happenings, key=lambda h: (id(h) not in anchors, not _stands_out(h)))
        marks = [
            replace(self.mark(happening, end, show_values), anchors=anchors.get(id(happening), ()))
            for happening in sorted(
                kept[: max(self._most_marks, len(anchors))], key=lambda h: h.began
            )
        ]
        left = self.axis.at(run.events[0].time)
        return Row(
            workflow_id=run.workflow_id or run.source,
            workflow_type=run.workflow_type,
            status=run.status,
            life=Span(left, round(max(self.axis.at(end) - left, 0), 4), run.source or run.run_id),
            marks=self._stacked(marks),
            left_out=len(happenings) - len(marks),
        )

    def mark(self, happening: Happening, run_end: datetime, show_values: bool) -> Mark:
        ended, region = happening.ended or run_end, happening.region
        seconds = (ended - happening.began).total_seconds()
        when = f"at {self.axis.elapsed(happening.began)}"
        if seconds > 0:
            when += f", for {format_roughly(seconds)}"
        if happening.ended is None:
            when += ", never ended"
        if happening.events:
            when += f", event {', '.join(map(str, happening.events))}"
        facts = [when]
        if happening.task_queue:
            with contextlib.suppress(UsageError):  # The residency check reports such a policy.
                region = self._policy.region(happening.namespace, happening.task_queue) or ""
            facts.append(f"on {happening.task_queue}" + (f" in {region}" if region else ""))
        if happening.stubbed:
            facts.append("answered by a stub")
        facts += happening.facts
        facts += value_lines(happening.values if show_values else ())
        left = self.axis.at(happening.began)
        styles = {
            "retried": happening.attempts > 1,
            "failed": happening.failed,
            "stubbed": happening.stubbed,
        }
        return Mark(
            kind=happening.kind,
            label=happening.label
            + (f" \u00d7{happening.attempts}" if happening.attempts > 1 else ""),
            left=left,
            width=round(max(self.axis.at(ended) - left, 0), 4),
            region=region,
            styles=tuple(style for style, applies in styles.items() if applies),
            facts=tuple(facts),
        )

    def _stacked(self, marks: Sequence[Mark]) -> tuple[Mark, ...]:
        """Put each mark on the first level where it, and its label, cover no other."""
        edges: list[float] = []
        stacked: list[Mark] = []
        for mark in marks:
            level = next((n for n, edge in enumerate(edges) if edge <= mark.left), len(edges))
            if level == _MAX_LEVELS:
                level = edges.index(min(edges))
                covered = next(
                    n for n in reversed(range(len(stacked))) if stacked[n].level == level
                )
                stacked[covered] = replace(stacked[covered], label="")  # Its title still has it.
            label = 0 if self.dense else 1.4 + min(len(mark.label), 32) * _PERCENT_PER_LETTER
            edges[level : level + 1] = [mark.left + max(mark.width, label) - 0.001]
            stacked.append(replace(mark, level=level))
        return tuple(stacked)


def _stands_out(happening: Happening) -> bool:
    is_routine = happening.kind in ("step", "timer", "message", "outside")
    return not is_routine or happening.failed or happening.attempts > 1


def _spot_of(place: Place, run: Run, happenings: list[Happening]) -> Happening:
    """The happening at a place. One is added where the place is an event that is not drawn."""
    for happening in reversed(happenings):
        is_named = place.event_id is None and (
            happening.label == place.what or happening.subject == (place.subject or place.what)
        )
        if is_named or place.event_id in happening.events:
            return happening
    event = next((e for e in run.events if e.id == place.event_id), run.events[-1])
    added = Happening(
        kind="trouble",
        label=place.what or event.kind,
        began=event.time,
        ended=event.time,
        events=[event.id],
    )
    happenings.append(added)
    return added
