"""What activities send outside Temporal stays in its region, and reaches no other tenant."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tenantkit.checks.canaries import Canaries
from tenantkit.model.outside import Destination, OutsideCall, matching
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Severity, Verdict

_INSTALL = "install tenantkit[observe], and leave `observe` on"
_NAMED = 5


@dataclass(frozen=True)
class Flow:
    """One outside call, with what is declared of its destination and whose data it held."""

    call: OutsideCall
    declared: Sequence[Destination]
    region: str | None
    owners: frozenset[str]
    data: dict[str, str]
    """For each tenant whose canary was sent, where in the call it was."""

    @property
    def is_shared(self) -> bool:
        """Whether any tenant's activity may send any tenant's data there."""
        return any(one.shared for one in self.declared[:1])


def declared_destinations(trace: Trace, policy: Policy) -> list[Destination]:
    """The policy's destinations, plus those that the adapter set when the scenario began."""
    return list(dict.fromkeys((*policy.destinations, *trace.destinations)))


def flows_of(trace: Trace, policy: Policy) -> Iterator[Flow]:
    """One for each outside call, in order."""
    if not trace.outside_calls:
        return
    destinations, canaries = declared_destinations(trace, policy), Canaries(trace.canaries)
    known: dict[tuple[str, str], list[Destination]] = {}
    for call in trace.outside_calls:
        if (key := (call.kind, call.destination)) not in known:
            known[key] = matching(destinations, call)
        declared = known[key]
        # A connection shows no path, so it is in a region only if all of that host is.
        regions = [one.region for one in declared if one.region or not one.tenant]
        is_unsure = call.kind == "connection" and len({*regions}) > 1
        closest = [one for one in declared if one.pattern == declared[0].pattern]
        owners = (policy.tenant(one.tenant) for one in closest if one.tenant is not None)
        yield Flow(
            call,
            declared,
            None if is_unsure else next(iter(regions), None),
            frozenset(owner.name for owner in owners if owner and call.kind != "connection"),
            dict(reversed(list(canaries.within(call.values)))),
        )


def foreign_destinations(flows: Sequence[Flow]) -> list[Finding]:
    """Calls to one tenant's own destination, with another's data or on another's behalf."""
    findings: dict[object, Finding] = {}
    for flow in (flow for flow in flows if flow.owners):
        owner = " and ".join(sorted(flow.owners))
        for tenant, did, severity in _senders(flow):
            if tenant not in flow.owners:
                message = f"{tenant}'s {did} {flow.call.destination}, which belongs to {owner}"
                likely = "a URL, client or connection that is cached, or chosen, without the tenant"
                finding = _finding(
                    "isolation/foreign-destination", flow, tenant, message, likely, severity
                )
                findings.setdefault((tenant, owner, flow.call.step, severity), finding)
    return list(findings.values())


def destination_residency(trace: Trace, policy: Policy) -> Verdict:
    """The part of the residency check that is about endpoints and databases."""
    if not declared_destinations(trace, policy):
        notes = ("only task queues were judged: no outside destinations are declared",)
        return Verdict("residency", notes=notes if trace.seed is not None else ())
    if trace.seed is None:
        return Verdict(
            "residency",
            notes=("only task queues were judged: a history does not record outside calls",),
        )
    if not trace.is_outside_observed:
        message = "outside destinations are declared, but outside calls were not observed"
        unseen = Finding("outside/not-observed", message, severity="inconclusive", likely=_INSTALL)
        return Verdict("residency", (unseen,))
    flows = list(flows_of(trace, policy))
    findings: dict[object, Finding] = {}
    for flow in flows:
        for finding in _out_of_region(flow, policy):
            key = (finding.code, finding.severity, finding.tenant, finding.step, flow.region)
            findings.setdefault(key, finding)
    examined = {
        "outside calls": len(flows),
        "calls to a region": sum(flow.region is not None for flow in flows),
    }
    return Verdict("residency", tuple(findings.values()), examined, blind_spots(trace))


def blind_spots(trace: Trace) -> tuple[str, ...]:
    """Notes on the outside calls that could not be searched for canaries."""
    if trace.seed is not None and not trace.is_outside_observed:
        return (f"requests, statements and files were not observed: {_INSTALL}",)
    unread = sorted({call.destination for call in trace.outside_calls if not call.is_read})
    more = f" and {len(unread) - _NAMED} more" * (len(unread) > _NAMED)
    return (f"seen and not read: {', '.join(unread[:_NAMED])}{more}",) if unread else ()


def subject_of(call: OutsideCall) -> str:
    """How a finding and the report name a call."""
    return f"{call.operation} {call.destination}"


def finding_at(
    call: OutsideCall,
    code: str,
    message: str,
    likely: str,
    severity: Severity,
    tenant: str | None = None,
    part: str = "",
) -> Finding:
    """A finding that points at a call, or at a part of what it sent."""
    what = subject_of(call) + f", {part}" * bool(part)
    return Finding(
        code,
        message,
        severity=severity,
        places=(Place("found", call.workflow_id, call.run_id, None, what),),
        likely=likely,
        step=call.step,
        tenant=tenant or call.tenant,
    )


def _senders(flow: Flow) -> Iterator[tuple[str, str, Severity]]:
    """A canary proves that data was sent. Without one, the call is only a warning."""
    for tenant in flow.data:
        yield tenant, "data was sent to", "violation"
    if flow.call.tenant and flow.call.tenant not in flow.data:
        yield flow.call.tenant, f"{flow.call.step} sent no canary, but called", "warning"


def _out_of_region(flow: Flow, policy: Policy) -> Iterator[Finding]:
    call = flow.call
    for name, did, severity in _senders(flow):
        tenant = policy.tenant(name)
        if tenant is None or tenant.region is None:
            continue
        # A file stays on the worker, whose task queue is already checked.
        if not flow.declared and severity == "violation" and call.kind != "file":
            message = f"{name}'s {did} {call.destination}, which is in no known region"
            likely = (
                "declare it as a Destination with its region, or with no region if any is allowed"
            )
            yield _finding(
                "residency/unknown-destination", flow, name, message, likely, "inconclusive"
            )
        elif flow.region not in (None, tenant.region):
            message = f"{name} belongs in {tenant.region}, but its {did} {call.destination}"
            message += f" in {flow.region}" + f", on attempt {call.attempt}" * (call.attempt > 1)
            likely = "a fixed, default or fallback endpoint: choose it by the tenant's region"
            yield _finding("residency/destination", flow, name, message, likely, severity)


def _finding(
    code: str, flow: Flow, tenant: str, message: str, likely: str, severity: Severity
) -> Finding:
    return finding_at(flow.call, code, message, likely, severity, tenant, flow.data.get(tenant, ""))
