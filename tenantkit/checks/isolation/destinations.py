"""What activities send outside Temporal reaches no other tenant's endpoint or database."""

from __future__ import annotations

from collections.abc import Sequence

from tenantkit.checks.destinations import (
    Flow,
    finding_for,
    gaps_in,
    is_foreign,
    outside_notes,
    senders_of,
)
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict


def destination_isolation(trace: Trace, policy: Policy, flows: Sequence[Flow]) -> Verdict:
    """The part of the isolation check that is about whose endpoints and databases were called."""
    findings: dict[object, Finding] = {}
    for flow in flows:
        for tenant, did in senders_of(flow):
            if is_foreign(flow, tenant, policy):
                owner = " and ".join(sorted(flow.owners))
                message = f"{tenant}'s {did} {flow.call.destination}, which belongs to {owner}"
                likely = "a URL, client or connection that is cached, or chosen, without the tenant"
                finding = finding_for(
                    "isolation/foreign-destination", flow, tenant, message, likely
                )
                findings.setdefault((tenant, owner, flow.call.step), finding)
    return Verdict(
        "isolation", (*findings.values(), *gaps_in(trace, policy, flows)), {}, outside_notes(trace)
    )
