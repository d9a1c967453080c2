"""Giving each finding the user's line, going by its places and its step."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import ParamSpec

from tenantkit.model.source import SourceLine, SourceRole
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Verdict

P = ParamSpec("P")

_MOST_LINES = 3
_DOES_IT: Sequence[SourceRole] = ("entry point", "activity", "handler", "step")
_ASKS_FOR_IT: Sequence[SourceRole] = ("step", "activity", "handler", "entry point")
_STARTED = "WorkflowExecutionStarted"
# How a case ends after a fault is up to its workflow. What a step leaves behind is up to the step.
_THE_WORKFLOWS = re.compile(r"residency/activity|(recovery|explorer)/(?!.*(effect|write)).*")
_HOOKS = {
    "suite/no-clean-run": "start",
    "isolation/canary-unseen": "start",
    "isolation/entry-point-unproven": "act_as",
    "recovery/no-effects": "effects",
}


def located(verdicts: Iterable[Verdict], traces: Sequence[Trace]) -> list[Verdict]:
    """A finding that names its own line keeps it."""
    return [
        replace(verdict, findings=tuple(_located(one, traces) for one in verdict.findings))
        for verdict in verdicts
    ]


def locating(check: Callable[P, Verdict]) -> Callable[P, Verdict]:
    """Decorate a public check, so that it says of a saved trace what it said of the live one."""

    @functools.wraps(check)
    def judge(*args: P.args, **options: P.kwargs) -> Verdict:
        traces = [one for one in (*args, *options.values()) if isinstance(one, Trace)]
        return located([check(*args, **options)], traces)[0]

    return judge


def _located(finding: Finding, traces: Sequence[Trace]) -> Finding:
    if finding.location and not finding.lines:
        return finding
    lines = tuple(dict.fromkeys(_lines_for(finding, traces)))[:_MOST_LINES]
    return replace(finding, location=lines[0], lines=lines) if lines else finding


def _lines_for(finding: Finding, traces: Sequence[Trace]) -> list[str]:
    """The last place is where it shows. Failing that, the step counts wherever it ran."""
    anywhere = [line for trace in traces for line in trace.lines]
    if finding.code in _HOOKS:
        own = [line for place in finding.places for line in place.lines]
        return [*own, *_named(anywhere, ["hook"], _HOOKS[finding.code])]
    roles = _ASKS_FOR_IT if _THE_WORKFLOWS.fullmatch(finding.code) else _DOES_IT
    places = finding.places[::-1]
    for place in places[:1]:
        if found := [*place.lines, *_at(place, finding.step, roles, traces)]:
            return found
    found = list(_named(anywhere, roles, finding.step))
    for place in places:
        found = found or list(_named(_in_run(place, traces)[1], ["workflow"]))
    # With no place at all, a doubt is about the evidence and not about the code.
    is_about_code = places or finding.severity == "violation"
    return found or (list(_named(anywhere, ["workflow"])) if is_about_code else [])


def _at(
    place: Place, step: str | None, roles: Sequence[SourceRole], traces: Sequence[Trace]
) -> Iterator[str]:
    trace, lines = _in_run(place, traces)
    events = (e for run in trace.runs if run.run_id == place.run_id for e in run.events)
    event = next((event for event in events if event.id == place.event_id), None)
    if event and event.kind == _STARTED:
        yield from _named(lines, ["start", "workflow"])
        return
    if event and event.kind.endswith(("Scheduled", "Initiated")):
        roles = _ASKS_FOR_IT
    # One activity may be called at several lines, and in several runs.
    struck = {(f.run_id, f.step_id) for f in trace.faults if f.step == step and f.step_id}
    run_id, step_id = struck.pop() if len(struck) == 1 else (place.run_id, "")
    if event:
        run_id, step_id = place.run_id, event.step_id
    if run_id != place.run_id:
        lines = [*(line for line in trace.lines if line.run_id == run_id), *lines]
    names = {line.name for line in lines if line.role in roles}
    given = (step, event and event.name, place.step or place.what)
    name = next((name for name in given if name and name in names), None)
    yield from _named(lines, roles, name, step_id)


def _in_run(place: Place, traces: Sequence[Trace]) -> tuple[Trace, list[SourceLine]]:
    """The trace that has the place's run, with that run's lines and the adapter's."""
    for trace in reversed(traces):
        for run in reversed(trace.runs):
            if run.run_id == place.run_id if place.run_id else run.workflow_id == place.workflow_id:
                return trace, [line for line in trace.lines if line.run_id in ("", run.run_id)]
    return Trace(), []


def _named(
    lines: Sequence[SourceLine],
    roles: Sequence[SourceRole],
    name: str | None = "",
    step_id: str = "",
) -> Iterator[str]:
    """For each role, the lines of the first run that has this name. A run's own have none."""
    for role in roles:
        found = [line for line in lines if (line.role, line.name) == (role, name)]
        found = [line for line in found if line.run_id == found[0].run_id]
        use = step_id if any(line.step_id == step_id for line in found) else ""
        yield from (line.location for line in found if line.step_id == use)
