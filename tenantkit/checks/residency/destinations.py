"""What activities send outside Temporal stays in its tenant's region."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.checks.destinations import (
    Flow,
    declared_destinations,
    finding_for,
    flows_of,
    gaps_in,
    outside_notes,
    senders_of,
)
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict


def destination_residency(trace: Trace, policy: Policy) -> Verdict:
    """The part of the residency check that is about endpoints and databases."""
    flows = list(flows_of(trace, policy))
    if not declared_destinations(trace, policy):
        notes = ("only task queues were judged: no outside destinations are declared",)
        gaps = tuple(gaps_in(trace, policy, flows))
        return Verdict("residency", gaps, notes=() if trace.is_exported else notes)
    if trace.is_exported:
        return Verdict(
            "residency",
            notes=("only task queues were judged: a history does not record outside calls",),
        )
    if not trace.is_outside_observed:
        message = "outside destinations are declared, but outside calls were not observed"
        likely = "leave `observe` on"
        unseen = Finding("outside/not-observed", message, severity="inconclusive", likely=likely)
        return Verdict("residency", (unseen,))
    findings: dict[object, Finding] = {}
    for flow in flows:
        for finding in _out_of_region(flow, policy):
            findings.setdefault((finding.code, finding.tenant, finding.step, flow.region), finding)
    examined = {
        "outside calls": len(flows),
        "calls to a region": sum(flow.region is not None for flow in flows),
    }
    found = (*findings.values(), *gaps_in(trace, policy, flows))
    return Verdict("residency", found, examined, outside_notes(trace))


def _out_of_region(flow: Flow, policy: Policy) -> Iterator[Finding]:
    call = flow.call
    for name, did in senders_of(flow):
        tenant = policy.tenant(name)
        if tenant is None or tenant.region is None:
            continue
        if flow.is_unplaced and name in flow.data:
            message = f"{name}'s {did} {call.destination}, which is in no known region"
            likely = (
                "declare it as a Destination with its region, or with no region if any is allowed"
            )
            yield finding_for(
                "residency/unknown-destination", flow, name, message, likely, "inconclusive"
            )
        elif flow.leaves(tenant.region):
            message = f"{name} belongs in {tenant.region}, but its {did} {call.destination}"
            message += f" in {flow.region}"
            if call.attempt > 1:
                message += f", on attempt {call.attempt}"
            likely = (
                "a fixed, default or fallback endpoint: choose it by the tenant's region. "
                "If any tenant may call it, declare it with no region"
            )
            yield finding_for("residency/destination", flow, name, message, likely)
