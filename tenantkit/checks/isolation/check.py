"""No tenant's data, identity or workflow id turns up in another tenant's work."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from tenantkit.checks.destinations import flows_of
from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.isolation.collisions import collisions_in
from tenantkit.checks.isolation.destinations import destination_isolation
from tenantkit.checks.isolation.holdings import Holding, holdings_of
from tenantkit.checks.isolation.identity import identity_findings
from tenantkit.checks.isolation.keys import check_keys
from tenantkit.checks.isolation.leaks import find_leaks
from tenantkit.checks.isolation.statements import check_statements
from tenantkit.checks.isolation.stored import check_stored
from tenantkit.checks.locating import locating
from tenantkit.checks.owners import Owners, notes_on, place
from tenantkit.model.history import Event, Run, Value
from tenantkit.model.policy import Policy
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Verdict

_RUNS = Evidence("runs", "isolation/no-evidence", "no workflow ran")


@locating
def check_isolation(trace: Trace, policy: Policy) -> Verdict:
    """Check that no tenant's data, identity or workflow id appears in another's work.

    It works on scenarios and on exported histories.
    """
    owners = Owners(trace, policy)
    flows = list(flows_of(trace, policy))
    holdings = list(holdings_of(trace, policy, owners, flows))
    outside = destination_isolation(trace, policy, flows)
    keys = check_keys(holdings, policy)
    stored, statements = check_stored(trace, policy), check_statements(trace, policy)
    unowned = [r for r in trace.runs if not owners.is_shared(r) and owners.of(r) is None]
    unread = [(holding, *found) for holding in holdings for found in holding.unread()]
    leaks, planted = find_leaks(trace, holdings)
    findings = [
        *_id_collisions(trace, owners),
        *leaks,
        *collisions_in(trace, policy),
        *stored.findings,
        *statements.findings,
        *outside.findings,
        *keys.findings,
        *identity_findings(trace, policy, owners),
        *(owners.unknown("isolation", run) for run in unowned),
        *_unread_findings(unread),
    ]
    active = {owner.name for run in trace.runs if (owner := owners.of(run))}
    active |= {case.tenant for case in trace.cases if case.status != "refused"}
    examined = {
        "tenants": len({holding.tenant for holding in holdings} - {None}),
        "runs": len(trace.runs),
        "payloads": sum(len(holding.values) for holding in holdings),
        "unreadable": len(unread),
        **({"canaries": len(planted & active)} if trace.canaries else {}),
        **({"outside calls": len(flows)} if flows else {}),
        **stored.examined,
        **keys.examined,
    }
    notes = (*notes_on(trace), *outside.notes, *statements.notes)
    verdict = Verdict(
        "isolation", tuple(findings), examined, notes, recounted=("tenants", "canaries")
    )
    return require(verdict, _RUNS, _canaries(active if trace.canaries else (), planted))


def _canaries(active: Collection[str], planted: Collection[str]) -> Evidence:
    """Canaries are required only if two or more tenants were active."""
    unseen = " or ".join(sorted(tenant for tenant in active if tenant not in planted))
    return Evidence(
        "canaries",
        "isolation/canary-unseen",
        f"no canary of {unseen} appears anywhere, so a leak of that data could not be detected",
        least=len(active) if len(active) > 1 else 0,
    )


def _unread_findings(unread: Sequence[tuple[Holding, Value, str]]) -> Iterator[Finding]:
    first_in_workflow = {entry[0].workflow: entry for entry in reversed(unread)}
    for holding, value, why in first_in_workflow.values():
        yield Finding(
            "isolation/unreadable-payload",
            f"a payload could not be examined: {why}",
            severity="inconclusive",
            places=(holding.at("found", f"{value.role} {value.key}"),),
            likely="give tenantkit the platform's data converter, with its codec and storage"
            if value.unreadable
            else "give its contents as text, a dict or a dataclass",
            step=holding.step or None,
            tenant=holding.tenant,
        )


def _id_collisions(trace: Trace, owners: Owners) -> Iterator[Finding]:
    claims: dict[WorkflowRef, dict[str, Place]] = {}
    shared = {run.workflow for run in trace.runs if owners.is_shared(run)}

    def claim(workflow: WorkflowRef, tenant: str, where: Place) -> None:
        if workflow not in shared:
            claims.setdefault(workflow, {}).setdefault(tenant, where)

    for run in trace.runs:
        if (owner := owners.of(run)) and run.workflow_id:
            claim(run.workflow, owner.name, _claimed(run, None, owner.name))
            for event in run.events:
                if event.kind == "StartChildWorkflowExecutionInitiated":
                    where = _claimed(run, event, owner.name)
                    claim(run.target_of(event), owner.name, where)
    for message in trace.messages:
        if message.kind == "start" and message.tenant and not message.probe:
            where = Place(
                "used by", message.workflow_id, message.run_id, None, f"{message.tenant}'s start"
            )
            claim(message.workflow, message.tenant, where)
    types = {run.workflow: run.workflow_type for run in trace.runs}
    for workflow, by_tenant in claims.items():
        if len(by_tenant) > 1:
            yield Finding(
                "isolation/id-collision",
                f"{' and '.join(sorted(by_tenant))} both use the workflow id {workflow.id!r}",
                places=tuple(by_tenant.values()),
                likely="put the tenant in the workflow id, or declare the workflow as shared",
                gist=f"two tenants use the id of one {types.get(workflow, 'workflow')}",
            )


def _claimed(run: Run, event: Event | None, tenant: str) -> Place:
    return place("used by", run, event, f"{tenant}'s {event.name if event else run.workflow_type}")
