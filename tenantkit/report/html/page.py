"""The HTML report: one file that loads nothing."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from tenantkit.coverage.measure import Coverage
from tenantkit.histories.outputs import check_replaceable
from tenantkit.model.errors import UsageError
from tenantkit.model.files import is_stream, write_file
from tenantkit.report.coverage_text import gaps, headline
from tenantkit.report.html.data_flows import added_up
from tenantkit.report.html.graph_drawing import drawings_of
from tenantkit.report.html.section import LinkedFinding, Section
from tenantkit.report.html.step_figures import totals
from tenantkit.report.html.timeline import MAX_RUNS
from tenantkit.report.text import printable

VERSION = 1
_OUTCOMES = ("failed", "not checked", "passed")
_REGION_COLOURS = 6


def write_report(
    path: str | Path, sections: Iterable[Section], *, title: str, coverage: Coverage | None = None
) -> None:
    """Write the report: findings, data flows, timelines, step figures and transitions."""
    ordered = _within_bounds(sorted(sections, key=lambda s: (_OUTCOMES.index(s.outcome), s.name)))
    by_code: dict[str, list[tuple[int, Section, LinkedFinding]]] = {}
    for number, section in enumerate(ordered):
        for linked in section.findings:
            by_code.setdefault(linked.finding.code, []).append((number, section, linked))
    lanes = [lane for section in ordered for t in section.timelines for lane in t.lanes]
    regions = {mark.region for lane in lanes for row in lane.rows for mark in row.marks}
    regions |= {lane.region for lane in lanes}
    steps = totals(row for section in ordered for row in section.steps)
    script = _asset("report.js")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_shown, trim_blocks=True
    )
    environment.lstrip_blocks = True
    environment.filters["lines"] = _lines
    page = environment.from_string(_asset("report.html.j2")).render(
        version=VERSION,
        title=title,
        sections=ordered,
        outcomes=Counter(section.outcome for section in ordered),
        by_code=by_code,
        flows=added_up(flow for section in ordered for flow in section.flows),
        steps=steps,
        by_step=totals(steps, over="tenant"),
        by_tenant=totals(steps, over="step"),
        colours={name: n % _REGION_COLOURS for n, name in enumerate(sorted(regions - {""}))},
        headline=headline(coverage) if coverage else "",
        gaps=list(gaps(coverage)) if coverage else [],
        drawings=drawings_of(coverage) if coverage else [],
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    _write(Path(path), page)


def clear_report(path: str | Path) -> None:
    """Fail early on a wrong path, and leave no stale report if the run is interrupted."""
    if is_stream(path):
        return
    check_replaceable(path)
    _write(Path(path), "<!doctype html><title>tenantkit</title><p>The run did not finish.</p>\n")


def _write(path: Path, page: str) -> None:
    try:
        write_file(path, page)
    except OSError as error:
        raise UsageError(f"cannot write the report to {path}: {error.strerror}") from None


def _within_bounds(sections: Sequence[Section]) -> list[Section]:
    """Once the page holds enough runs, sections with nothing wrong lose their timelines."""
    kept, runs = [], 0
    for section in sections:
        is_spare = section.outcome == "passed" and not section.findings and runs >= MAX_RUNS
        kept.append(replace(section, timelines=()) if is_spare else section)
        runs += sum(len(timeline.rows) for timeline in kept[-1].timelines)
    return kept


def _asset(name: str) -> str:
    return (files("tenantkit.report.html") / "assets" / name).read_text(encoding="utf-8")


def _shown(value: Any) -> Any:
    """Escaping stops markup; this also stops control codes and reversed text."""
    return value if isinstance(value, Markup | int | float) else printable(str(value))


def _lines(text: str | Iterable[str]) -> Markup:
    return Markup("\n").join(map(printable, text.splitlines() if isinstance(text, str) else text))
