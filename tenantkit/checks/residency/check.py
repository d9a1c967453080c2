"""Each tenant's work stays on the task queues, and goes to the destinations, of its region."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.checks.locating import locating
from tenantkit.checks.owners import Owners, notes_on, place, step_envelope
from tenantkit.checks.residency.destinations import destination_residency
from tenantkit.model.history import Event, Run, Value
from tenantkit.model.policy import Policy, is_narrower
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place, Verdict

UNSERVED_REGION = "nowhere"
"""A region that no platform serves, used to test that its tenant is rejected."""

_STARTS = Evidence("starts", "residency/no-evidence", "no workflow ran")
_KIND_OF_WORK = {
    "WorkflowExecutionStarted": "workflow",
    "WorkflowTaskScheduled": "workflow",
    "ActivityTaskScheduled": "activity",
    "StartChildWorkflowExecutionInitiated": "child",
    "WorkflowExecutionContinuedAsNew": "continue-as-new",
}


class _Handled(NamedTuple):
    kind: str
    step: str
    namespace: str
    queue: str
    values: Sequence[Value]
    where: Place


class _Work(NamedTuple):
    kind: str
    name: str
    tenant: Tenant
    namespace: str
    queue: str
    where: Place


def has_residency(policy: Policy) -> bool:
    """Whether any tenant is promised a region, so that scenarios are judged for residency."""
    return any(t.region for t in policy.tenants) or bool(policy.unlisted and policy.regions)


@locating
def check_residency(trace: Trace, policy: Policy) -> Verdict:
    """Check that each tenant's work stayed on its region's task queues and destinations.

    It works on scenarios and on exported histories.
    """
    policy = policy.with_regions(trace.queues)
    owners = Owners(trace, policy)
    work = list(_work(trace, policy, owners))
    distinct = {
        (w.kind, w.name, w.namespace, w.queue, w.where.run_id or w.where.workflow_id): w
        for w in work[::-1]
    }
    roots = (run for run in trace.runs if owners.origin(run) is None)
    starts = {(owner.name, run.task_queue) for run in roots if (owner := owners.of(run))}
    findings = [f for item in reversed(distinct.values()) if (f := _judge(item, policy, starts))]
    findings += _data_out_of_region(trace, policy, owners)
    for run in trace.runs:
        if not owners.is_shared(run) and owners.of(run) is None:
            findings.append(owners.unknown("residency", run))
    examined = {
        "tenants": len({item.tenant.name for item in work}),
        "tasks": len(work),
        "tasks in a region": sum(not policy.is_anywhere(item.queue) for item in work),
        "queues": len({item.queue for item in work}),
        "starts": len(trace.runs) + sum(case.status == "refused" for case in trace.cases),
    }
    notes = (*notes_on(trace), *_on_nexus(trace))
    verdict = Verdict(
        "residency", tuple(dict.fromkeys(findings)), examined, notes, recounted=("tenants",)
    )
    return require(
        Verdict.merged("residency", [verdict, destination_residency(trace, policy)]), _STARTS
    )


def _work(trace: Trace, policy: Policy, owners: Owners) -> Iterator[_Work]:
    for run in trace.runs:
        owner = owners.of(run)
        for event in run.events[:1] if run.stubbed else run.events:
            kind = "local-activity" if event.local else _KIND_OF_WORK.get(event.kind)
            if kind is None:
                continue
            # A shared workflow has no tenant, but one of its steps may have one.
            tenant = owner or (
                None if kind == "workflow" else policy.named_by(step_envelope(run, event))
            )
            if tenant is not None and not (owner is None and kind == "continue-as-new"):
                name = run.workflow_type if kind == "workflow" else event.name
                queue = event.task_queue or run.task_queue
                where = place("found", run, event, f"{name} on {queue}")
                yield _Work(kind, name, tenant, event.namespace or run.namespace, queue, where)


def _judge(work: _Work, policy: Policy, starts: Container[tuple[str, str]]) -> Finding | None:
    """`starts` has each tenant with the queues on which its workflows began."""
    tenant = work.tenant
    has_begun_here = (tenant.name, work.queue) in starts
    cause = f"a start on {work.queue}" if has_begun_here else work.queue
    if policy.is_anywhere(work.queue):
        return None
    region = policy.region(work.namespace, work.queue)
    if tenant.region is None:
        return Finding(
            "residency/no-region",
            f"{tenant.name} has no region to compare with",
            severity="inconclusive",
        )
    if region is None:
        return Finding(
            "residency/unknown-queue",
            f"{tenant.name}'s {work.name} ran on {work.queue}, which belongs to no known region",
            severity="inconclusive",
            places=(work.where,),
            likely="add the queue to a region's globs, or to `anywhere` if it carries only ids",
            step=work.name,
            tenant=tenant.name,
            cause=work.queue,
        )
    if region == tenant.region:
        return None
    if rival := _rival_glob(work.queue, region, policy):
        return Finding(
            "residency/unknown-queue",
            f"{tenant.name}'s {work.name} ran on {work.queue}, which matches both the region "
            f"{region} and the `anywhere` glob {rival!r}",
            severity="inconclusive",
            places=(work.where,),
            likely="if it carries only ids, list the queue in `anywhere` by its full name",
            step=work.name,
            tenant=tenant.name,
            cause=work.queue,
        )
    if tenant.region == UNSERVED_REGION:
        return Finding(
            "residency/unknown-region-accepted",
            f"a tenant of a region that the platform does not serve was run in {region}",
            places=(work.where,),
            cause=cause,
        )
    message = f"{tenant.name} belongs in {tenant.region}, but its {work.name} ran in {region}"
    return Finding(
        f"residency/{work.kind}",
        message,
        places=(work.where,),
        step=work.name,
        tenant=tenant.name,
        cause=cause,
    )


def _rival_glob(queue: str, region: str, policy: Policy) -> str | None:
    """An `anywhere` glob that matches the queue, unless the region has a narrower one."""
    owned = [glob for glob in policy.regions.get(region, ()) if fnmatchcase(queue, glob)]
    free = (glob for glob in policy.anywhere if fnmatchcase(queue, glob))
    return next((glob for glob in free if not any(is_narrower(o, glob) for o in owned)), None)


def _data_out_of_region(trace: Trace, policy: Policy, owners: Owners) -> Iterator[Finding]:
    """Global queues and shared workflows may handle ids, but never a canary from elsewhere."""
    canaries = Canaries(trace.canaries)
    reported: set[tuple[str, str, str, str]] = set()
    handled = [
        (one, tenant, path)
        for one in _handled_apart(trace, policy, owners)
        for name, path in canaries.within(one.values)
        if (tenant := policy.tenant(name)) and tenant.region
    ]
    regions_on = defaultdict[tuple[str, str], set[str | None]](set)
    for one, tenant, _ in handled:
        regions_on[one.namespace, one.queue].add(tenant.region)
    for (kind, step, namespace, queue, _, where), tenant, path in handled:
        anywhere, region = policy.is_anywhere(queue), policy.region(namespace, queue)
        key = (kind, tenant.name, where.run_id, step)
        if key in reported or (not anywhere and region == tenant.region):
            continue
        reported.add(key)
        found = Finding(
            "residency/local-activity"
            if kind == "local-activity"
            else "residency/data-out-of-region",
            f"{tenant.name} belongs in {tenant.region}, but its data was handled on {queue}",
            places=(replace(where, what=f"{where.what}, {path}"),),
            step=step,
            tenant=tenant.name,
            cause=f"data on {queue}",
        )
        # A queue that has two regions' data is in the wrong one for somebody.
        if anywhere or region or len(regions_on[namespace, queue]) > 1:
            yield found
        else:
            yield replace(
                found,
                code="residency/unknown-queue",
                message=f"{tenant.name}'s data was handled on {queue}, which is in no known region",
                severity="inconclusive",
                likely="add the queue to a region's globs",
            )


def _handled_apart(trace: Trace, policy: Policy, owners: Owners) -> Iterator[_Handled]:
    def of_event(run: Run, event: Event) -> _Handled:
        where = place("found", run, event, f"{event.kind} {event.name}".rstrip())
        kind = "local-activity" if event.local else "workflow"
        step = event.name or run.workflow_type
        return _Handled(kind, step, run.namespace, run.task_queue, event.values, where)

    if not trace.canaries:
        return
    for call in trace.calls:
        if policy.is_anywhere(call.task_queue):
            where = Place("found", call.workflow_id, call.run_id, None, call.name, step=call.name)
            yield _Handled(
                call.kind, call.name, call.namespace, call.task_queue, call.values, where
            )
    for run in trace.runs:
        if owners.is_shared(run) or policy.is_anywhere(run.task_queue):
            yield from (of_event(run, event) for event in run.events if event.values)


def _on_nexus(trace: Trace) -> list[str]:
    events = (event for run in trace.runs for event in run.events)
    if not any(event.kind == "NexusOperationScheduled" for event in events):
        return []
    return ["the region of Nexus operations was not checked: a history names only the endpoint"]
