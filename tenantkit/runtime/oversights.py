"""Mistakes that a passing test does not show, each with the user's line."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tenantkit.checks.credentials import exposed_credentials
from tenantkit.checks.options import ineffective_options
from tenantkit.checks.refusals import unserved_activities
from tenantkit.model.errors import CheckFailed
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding
from tenantkit.runtime.state.runs import line_of_step
from tenantkit.runtime.state.scenario_state import ScenarioState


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
