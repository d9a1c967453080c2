"""No tenant's data, identity or workflow id turns up in another tenant's work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenantkit.checks.canaries import Canaries
from tenantkit.checks.identity import INCOMING, identity_findings, probed
from tenantkit.checks.owners import Owners, notes_on, place
from tenantkit.model.history import Event, Run, Value
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Verdict


class _Holding(NamedTuple):
    """Values that one tenant's work held; None for work that is shared."""

    tenant: str | None
    values: Sequence[Value]
    workflow_id: str
    run_id: str
    event_id: int | None
    subject: str

    def at(self, label: str, where: str) -> Place:
        what = f"{self.subject}, {where}"
        return Place(label, self.workflow_id, self.run_id, self.event_id, what)


def check_isolation(trace: Trace, policy: Policy) -> Verdict:
    """Judge whether tenants stayed apart. It serves scenarios and exported histories alike."""
    owners = Owners(trace, policy)
    holdings = list(_holdings(trace, policy, owners))
    unowned = [r for r in trace.runs if not owners.is_shared(r) and owners.of(r) is None]
    unreadable = [(h, v) for h in holdings for v in h.values if v.unreadable]
    findings = [
        *_id_collisions(trace, owners),
        *_canary_findings(trace, holdings),
        *identity_findings(trace, policy, owners),
        *(owners.unknown("isolation", run) for run in unowned),
        *_unreadable_findings(unreadable),
    ]
    if not trace.runs:
        findings.append(
            Finding("isolation/no-evidence", "no workflow ran", severity="inconclusive")
        )
    examined = {
        "tenants": len({holding.tenant for holding in holdings} - {None}),
        "runs": len(trace.runs),
        "payloads": sum(len(holding.values) for holding in holdings),
        "unreadable": len(unreadable),
    }
    return Verdict("isolation", tuple(findings), examined, notes_on(trace))


def _holdings(trace: Trace, policy: Policy, owners: Owners) -> Iterator[_Holding]:
    probes = probed(trace)
    for run in trace.runs:
        owner = owners.of(run)
        tenant = owner.name if owner else None
        for event in run.events:
            is_probe = event.kind in INCOMING and (run.workflow_id, event.name) in probes
            if event.values and not is_probe:
                yield _Holding(
                    tenant, event.values, run.workflow_id, run.run_id, event.id, _subject(event)
                )
    for call in trace.calls:
        subject = f"attempt {call.attempt} of {call.kind} {call.name}"
        yield _Holding(call.tenant, call.values, call.workflow_id, call.run_id, None, subject)
    for said in trace.messages:
        # What an outsider sends is the test's doing; what comes back is the platform's.
        values = [v for v in said.values if not said.probe or v.role in ("result", "failure")]
        subject = f"{said.kind} {said.name}"
        yield _Holding(said.tenant, values, said.workflow_id, said.run_id, None, subject)
    for case in trace.cases:
        values = [Value("result", "outcome", case.outcome)]
        yield _Holding(case.tenant, values, case.workflow_id, case.run_id, None, f"case {case.key}")
    for effect in trace.effects:
        owner = policy.tenant(effect.tenant)
        values = [Value("detail", "key", effect.key), Value("detail", "data", effect.data)]
        tenant = owner.name if owner else None
        yield _Holding(tenant, values, "(outside)", "", None, f"effect {effect.key}")


def _subject(event: Event) -> str:
    return f"{event.kind} {event.name}".rstrip()


def _canary_findings(trace: Trace, holdings: Sequence[_Holding]) -> Iterator[Finding]:
    canaries = Canaries(trace.canaries)
    sources: dict[str, Place] = {}
    leaks: dict[tuple[str, str, str], Place] = {}
    for holding in holdings:
        for tenant, where in canaries.within(holding.values):
            if holding.tenant not in (tenant, None):
                key = (tenant, str(holding.tenant), holding.workflow_id)
                leaks.setdefault(key, holding.at("found", where))
            elif tenant not in sources:
                sources[tenant] = holding.at("source", where)
    for (tenant, receiver, _), found in leaks.items():
        yield Finding(
            "isolation/foreign-data",
            f"{tenant}'s data reached {receiver}",
            places=(sources[tenant], found) if tenant in sources else (found,),
            likely="a cache, key or shared variable that lacks the tenant",
        )
    started = {case.tenant for case in trace.cases if case.status != "refused"}
    leaked = {tenant for tenant, _, _ in leaks}
    if len(started) > 1:
        for tenant in sorted(started - sources.keys() - leaked):
            yield Finding(
                "isolation/canary-unseen",
                f"{tenant}'s canary appears nowhere, so a leak of its data could not be seen",
                severity="inconclusive",
                likely="make the adapter's start() put case.canary into the tenant's data",
            )


def _unreadable_findings(unreadable: Sequence[tuple[_Holding, Value]]) -> Iterator[Finding]:
    first_in_workflow = {h.workflow_id: (h, value) for h, value in reversed(unreadable)}
    for holding, value in first_in_workflow.values():
        yield Finding(
            "isolation/unreadable-payload",
            f"a payload could not be examined: {value.unreadable}",
            severity="inconclusive",
            places=(holding.at("found", f"{value.role} {value.key}"),),
            likely="give tenantkit the data converter and codec that the platform uses",
        )


def _id_collisions(trace: Trace, owners: Owners) -> Iterator[Finding]:
    claims: dict[tuple[str, str], dict[str, Place]] = {}
    shared = {(run.namespace, run.workflow_id) for run in trace.runs if owners.is_shared(run)}

    def claim(namespace: str, workflow_id: str, tenant: str, where: Place) -> None:
        if (namespace, workflow_id) not in shared:
            claims.setdefault((namespace, workflow_id), {}).setdefault(tenant, where)

    for run in trace.runs:
        if (owner := owners.of(run)) and run.workflow_id:
            claim(run.namespace, run.workflow_id, owner.name, _claimed(run, None, owner.name))
            for event in run.events:
                if event.kind == "StartChildWorkflowExecutionInitiated":
                    where = _claimed(run, event, owner.name)
                    claim(event.namespace or run.namespace, event.workflow_id, owner.name, where)
    for said in trace.messages:
        if said.kind == "start" and said.tenant and not said.probe:
            where = Place("used by", said.workflow_id, said.run_id, None, f"{said.tenant}'s start")
            claim(said.namespace, said.workflow_id, said.tenant, where)
    for (_, workflow_id), by_tenant in claims.items():
        if len(by_tenant) > 1:
            yield Finding(
                "isolation/id-collision",
                f"{' and '.join(sorted(by_tenant))} both use the workflow id {workflow_id!r}",
                places=tuple(by_tenant.values()),
                likely="put the tenant in the workflow id, or declare the workflow as shared",
            )


def _claimed(run: Run, event: Event | None, tenant: str) -> Place:
    return place("used by", run, event, f"{tenant}'s {event.name if event else run.workflow_type}")
