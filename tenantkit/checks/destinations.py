"""Where each outside call went and whose data it held, for the checks and the reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tenantkit.checks.comparison import some_of
from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.model.outside import Destination, OutsideCall, address_of, matching
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Severity
from tenantkit.model.withholding import HIDDEN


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

    @property
    def is_unplaced(self) -> bool:
        """Whether nothing says where it went. A file stays on the worker, whose queue says that."""
        return not self.declared and self.call.kind != "file"

    def leaves(self, region: str | None) -> bool:
        """Whether it is known to have gone out of a tenant's region."""
        return bool(region and self.region and self.region != region)


def declared_destinations(trace: Trace, policy: Policy) -> list[Destination]:
    """The policy's destinations, plus those that the adapter set when the scenario began."""
    given = (*policy.destinations, *trace.destinations)
    by_name: dict[Destination, Destination] = {}
    for one in given:
        by_name.setdefault(one.shown(), one)
    return list(by_name.values())


def flows_of(trace: Trace, policy: Policy) -> Iterator[Flow]:
    """One for each outside call, in order."""
    if not trace.outside_calls:
        return
    destinations, canaries = declared_destinations(trace, policy), Canaries(trace.canaries)
    known: dict[object, Flow] = {}
    for call in trace.outside_calls:
        if (key := (call.kind, call.destination, call.matched)) not in known:
            known[key] = _placed(call, matching(destinations, call), policy)
        data = dict(reversed(list(canaries.within(call.values))))
        yield replace(known[key], call=call, data=data)


def _placed(call: OutsideCall, declared: Sequence[Destination], policy: Policy) -> Flow:
    # A connection shows no path, so it may have gone to any of those that are declared there.
    paths = [one for one in declared if one.folder and _is_pathless(call)]
    rest = [one for one in declared if one not in paths]
    closest = [one for one in rest if one.pattern == rest[0].pattern]
    regional = [one for one in rest if one.region or not one.tenant][:1]
    regions = {one.region for one in (*paths, *regional) if one.region or not one.tenant}
    is_owned = closest and all(one.tenant is not None for one in paths)
    ids = {str(one.tenant) for one in (*closest, *paths) if is_owned and one.tenant is not None}
    owners = map(policy.tenant_or_organisation, ids)
    return Flow(
        call,
        [one.shown() for one in declared],
        regions.pop() if len(regions) == 1 else None,
        frozenset(owner.name for owner in owners if owner),
        {},
    )


def _is_pathless(call: OutsideCall) -> bool:
    return call.kind == "connection" and bool(address_of(call.destination))


def is_foreign(flow: Flow, tenant: str, policy: Policy) -> bool:
    """Whether the destination is some tenant's, and neither this one's nor its organisation's."""
    return bool(flow.owners) and not flow.owners & policy.lineage(tenant)


def gaps_in(trace: Trace, policy: Policy, flows: Sequence[Flow]) -> Iterator[Finding]:
    """Calls that could have carried anything, to a place that nobody has vouched for."""
    for_tenants = {call.use for call in trace.calls if call.tenant}
    unread = {
        (flow.call.destination, flow.call.step): flow.call
        for flow in reversed(flows)
        if trace.canaries and not flow.declared and _needs_declaring(flow.call)
        if flow.call.tenant or flow.call.use in for_tenants
    }
    for call in reversed(unread.values()):
        why = call.unread_because or "tenantkit cannot read this library's traffic"
        name = address_of(call.destination) or call.destination
        yield finding_at(
            call,
            "outside/not-observed",
            f"what {call.step} sent to {call.destination} was not searched: {why}",
            f"add Destination({name!r}) to outside_destinations, with its region or its tenant",
            "inconclusive",
        )
    recorded = {one.shown().pattern for one in trace.destinations}
    for one in policy.destinations:
        if one.folder and one.shown().pattern not in recorded:
            unsure = (f.call for f in flows if HIDDEN in f.call.destination)
            for call in [call for call in unsure if one.is_on(call.destination)][:1]:
                yield finding_at(
                    call,
                    "outside/not-observed",
                    f"the trace does not say whether {call.step} called {one.shown().pattern}",
                    "run the scenario with this destination declared, since paths are not kept",
                    "inconclusive",
                )


def _needs_declaring(call: OutsideCall) -> bool:
    """A file that is only partly read stays on the worker, as a log that tenants share does."""
    return not call.is_read and (call.kind != "file" or bool(call.unread_because))


def outside_notes(trace: Trace) -> tuple[str, ...]:
    """What was not observed, or not read."""
    if not trace.is_exported and not trace.is_outside_observed:
        return ("requests, statements and files were not observed: `observe` is off",)
    unread = sorted({call.destination for call in trace.outside_calls if not call.is_read})
    return (f"seen and not read: {some_of(unread)}",) if unread else ()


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
    subject = subject_of(call)
    what = f"{subject}, {part}" if part else subject
    return Finding(
        code,
        message,
        severity=severity,
        places=(
            Place(
                "found",
                call.workflow_id,
                call.run_id,
                None,
                what,
                subject=subject,
                lines=call.lines,
            ),
        ),
        likely=likely,
        step=call.step,
        tenant=tenant or call.tenant,
    )


def senders_of(flow: Flow) -> Iterator[tuple[str, str]]:
    """Many platforms keep personal data out of payloads, so a call counts without a canary too."""
    for tenant in flow.data:
        yield tenant, "data was sent to"
    if flow.call.tenant and flow.call.tenant not in flow.data:
        yield flow.call.tenant, f"{flow.call.step} called"


def finding_for(
    code: str, flow: Flow, tenant: str, message: str, likely: str, severity: Severity = "violation"
) -> Finding:
    """A finding that points at where a call held this tenant's data."""
    return finding_at(flow.call, code, message, likely, severity, tenant, flow.data.get(tenant, ""))
