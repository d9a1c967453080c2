"""Where each part of the user's code is, and which of its variables may hold a leak."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from tenantkit.checks.locating import located
from tenantkit.model.source import SourceLine, SourceRole
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.state.variables import variables_holding
from tenantkit.sdk.source_lines import Line, definition_of, format_line

_HOOKS = ("start", "act_as", "effects")
_MOST_VARIABLES = 3


def source_lines(state: ScenarioState, adapter: object) -> Iterator[SourceLine]:
    """Those of the scenario's runs, steps, handlers and entry points, and of the adapter."""
    for role, name, line, run_id in dict.fromkeys(_lines(state, adapter)):
        if location := format_line(line):
            yield SourceLine(role, name, location, run_id)
    for run in list(state.runs.by_id.values()):
        if run.started_at:
            yield SourceLine("start", "", run.started_at, run.run_id)
        for (name, step_id), line in list(run.lines_of_uses.items()):
            if line != run.lines[name] and (location := format_line(line)):
                yield SourceLine("step", name, location, run.run_id, step_id)


def _lines(
    state: ScenarioState, adapter: object
) -> Iterator[tuple[SourceRole, str, Line | None, str]]:
    for hook in _HOOKS:
        yield "hook", hook, definition_of(getattr(adapter, hook, None)), ""
    for name, lines in list(state.recorder.entry_points.items()):
        yield from (("entry point", name, line, "") for line in lines)
    for attempt in state.attempts.all:
        yield "activity", attempt.call.name, definition_of(attempt.function), attempt.call.run_id
    for run in list(state.runs.by_id.values()):
        for name, line in list(run.lines.items()):
            yield "step" if name else "workflow", name, line, run.run_id
        for name, handler in run.handlers.functions if run.handlers else ():
            yield "handler", name, definition_of(handler), run.run_id
        if run.parent:
            yield "start", "", run.parent.lines.get(run.workflow_type), run.run_id


def in_users_terms(
    state: ScenarioState, trace: Trace, verdicts: Iterable[Verdict]
) -> list[Verdict]:
    """Each finding with its line, and a leak with the variables that it may have come through."""
    known: dict[str | None, tuple[str, ...]] = {}

    def with_variables(finding: Finding) -> Finding:
        if finding.code != "isolation/foreign-data":
            return finding
        if finding.step not in known:
            known[finding.step] = _variables(state, finding.step)
        return replace(finding, variables=known[finding.step])

    return [
        replace(verdict, findings=tuple(map(with_variables, verdict.findings)))
        for verdict in located(verdicts, [trace])
    ]


def _variables(state: ScenarioState, step: str | None) -> tuple[str, ...]:
    """Any tenant's canary counts, since the one that leaked may have been overwritten."""
    canaries = list(state.canaries.of.values())
    if (function := next(_functions_of(state, step), None)) is None:
        return ()
    names = variables_holding(function, lambda text: any(c in text for c in canaries))
    return tuple(names[:_MOST_VARIABLES])


def _functions_of(state: ScenarioState, step: str | None) -> Iterator[Callable[..., Any]]:
    """The activity, handler or workflow of this name, or the activity that wrote to this log."""
    attempts = [one for one in state.attempts.all if one.call.name == step]
    attempts += [by.attempt for line, by in state.recorder.logs if by and line.name == step]
    yield from (attempt.function for attempt in attempts if attempt.function)
    for run in list(state.runs.by_id.values()):
        if run.handlers:
            named = [*run.handlers.functions, (run.workflow_type, run.handlers.run_method)]
            yield from (function for name, function in named if name == step)
