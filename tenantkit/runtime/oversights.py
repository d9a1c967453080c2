"""Mistakes that a passing test does not show, each with the user's line."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tenantkit.checks.credentials import exposed_credentials
from tenantkit.checks.options import ineffective_options
from tenantkit.checks.refusals import unserved_activities
from tenantkit.model.errors import CheckFailed
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.state.runs import LiveRun, line_of_step
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.source_lines import format_line


def oversights(state: ScenarioState, trace: Trace) -> Iterator[Finding]:
    """Without a step that the scenario has already been stopped for."""
    problem = state.alarm.problem
    told = {f.location for f in problem.findings} if isinstance(problem, CheckFailed) else set()
    for check in (unserved_activities, ineffective_options, exposed_credentials):
        for finding in check(trace):
            location = finding.location or _line(state, finding)
            if not finding.fails or location not in told:
                yield replace(finding, location=location)


def _line(state: ScenarioState, finding: Finding) -> str | None:
    run = state.runs.by_id.get(finding.places[0].run_id) if finding.places else None
    return line_of_step(run, finding.step or "") or line_of_step(run, "")


def lost_messages(run: LiveRun) -> Iterator[Finding]:
    """The signals that a run dropped, and the handlers that its end cut off."""
    handlers = run.handlers
    if handlers is None:
        return
    for name in handlers.dropped:
        line = handlers.line("signal", name)
        # An open run may yet set a handler, which then gets the signals that were kept for it.
        if line or handlers.ending:
            why = "its arguments do not fit the handler's" if line else "no handler has that name"
            yield Finding(
                "message/dropped-signal",
                f"{run.workflow_type} dropped the signal {name}: {why}",
                severity="warning",
                places=(Place("found", run.workflow_id, run.run_id, None, name),),
                location=format_line(line) or line_of_step(run, ""),
                likely="a sender and a handler that disagree; the sender is never told",
                step=name,
            )
    for kind, name in handlers.cut_off:
        yield Finding(
            "message/handler-cut-off",
            f"{run.workflow_type} {handlers.ending} while its {kind} handler {name} was running",
            severity="warning",
            places=(Place("found", run.workflow_id, run.run_id, None, name),),
            location=format_line(handlers.line(kind, name)),
            step=name,
        )
