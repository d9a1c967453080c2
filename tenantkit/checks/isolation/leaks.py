"""Finding where a tenant's canary first enters another's work. Passing it on is not a new leak."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.checks.isolation.holdings import Holding
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import SAME_GIST, Finding, Place

_GIVEN = ("input", "header")


class _Sighting(NamedTuple):
    holding: Holding
    where: str
    was_given: bool
    """Whether the canary was in the arguments or headers, and not only in the output."""


def find_leaks(trace: Trace, holdings: Sequence[Holding]) -> tuple[list[Finding], set[str]]:
    """The findings, and the tenants whose canary is anywhere at all."""
    canaries = Canaries(trace.canaries)
    sources: dict[str, Place] = {}
    foreign: dict[tuple[str, str], list[_Sighting]] = {}
    for holding in holdings:
        found = list(canaries.within(holding.values))
        for tenant, where in dict(reversed(found)).items():
            if holding.tenant is None or holding.tenant == tenant:
                sources.setdefault(tenant, holding.at("source", where))
            else:
                given = (value for value in holding.values if value.role in _GIVEN)
                was_given = tenant in dict(canaries.within(given))
                sighting = _Sighting(holding, where, was_given)
                foreign.setdefault((tenant, holding.tenant), []).append(sighting)
    findings = [
        Finding(
            "isolation/foreign-data",
            f"{tenant}'s data reached {receiver}",
            places=(*filter(None, [sources.get(tenant)]), holding.at("found", where)),
            step=holding.step or None,
            tenant=receiver,
            likely="check the caller against the run's owner" if holding.entry_point else "",
            gist="one tenant's data reached another",
            cause=SAME_GIST if holding.kind == "effect" else holding.entry_point,
        )
        for (tenant, receiver), sightings in foreign.items()
        for holding, where, _ in _entries(trace, sightings)
    ]
    return findings, sources.keys() | {tenant for tenant, _ in foreign}


def _entries(trace: Trace, sightings: Sequence[_Sighting]) -> Iterator[_Sighting]:
    """The first sighting in each workflow, and each step that brings the canary in by itself."""
    workflows = {run.run_id: run.workflow for run in trace.runs}
    parents = {
        run.workflow: workflows.get(
            run.parent_run_id, WorkflowRef(run.namespace, run.parent_workflow_id)
        )
        for run in trace.runs
    }
    is_passed_on = any(one.holding.kind == "call" and one.was_given for one in sightings)
    reached: set[WorkflowRef] = set()
    reported: set[tuple[WorkflowRef, str]] = set()
    for sighting in sightings:
        holding = sighting.holding
        if holding.kind in ("effect", "outside"):
            is_new = not is_passed_on
        elif holding.kind == "call" and not sighting.was_given:
            is_new = True
        else:
            is_inherited = sighting.was_given and parents.get(holding.workflow) in reached
            is_new = holding.workflow not in reached and not is_inherited
        reached.add(holding.workflow)
        if is_new and (holding.workflow, holding.step) not in reported:
            reported.add((holding.workflow, holding.step))
            yield sighting
