"""A run's steps carry its own tenant's identity: never another's, and never lost on the way."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tenantkit.checks.owners import Owners, place, start_envelope, step_envelope
from tenantkit.model.history import Run
from tenantkit.model.locator import Envelope
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place

INCOMING = {
    "WorkflowExecutionSignaled": "signal",
    "WorkflowExecutionUpdateAdmitted": "update",
    "WorkflowExecutionUpdateAccepted": "update",
    "WorkflowExecutionUpdateRejected": "update",
}
_STEPS = INCOMING | {
    "WorkflowExecutionStarted": "the start of",
    "ActivityTaskScheduled": "activity",
    "StartChildWorkflowExecutionInitiated": "child",
    "SignalExternalWorkflowExecutionInitiated": "outgoing signal",
    "RequestCancelExternalWorkflowExecutionInitiated": "outgoing cancellation",
    "WorkflowExecutionContinuedAsNew": "continue-as-new of",
    "NexusOperationScheduled": "Nexus operation",
}
# A named field holds a tenant id or nothing. A bare argument or an id may hold anything.
_NAMES_A_FIELD = re.compile(r"(header|memo|search-attribute):|input:[^.]+\.")


def probed(trace: Trace) -> set[tuple[str, str]]:
    """The workflow ids and handler names that the test itself sent an outsider's message to."""
    return {(message.workflow_id, message.name) for message in trace.messages if message.probe}


def identity_findings(trace: Trace, policy: Policy, owners: Owners) -> Iterator[Finding]:
    """Foreign, unknown and lost identities."""
    probes = probed(trace)
    for run in trace.runs:
        if owner := owners.of(run):
            yield from _foreign_steps(run, owner, policy, probes)
    for call in trace.calls:
        if call.kind == "local-activity" and call.tenant and call.attempt == 1:
            named = policy.named_by(Envelope(name=call.name, values=call.values))
            if named and named.name != call.tenant:
                step = f"local activity {call.name}"
                where = Place("found", call.workflow_id, call.run_id, None, step)
                yield _foreign(step, call.tenant, named, where)
    if policy.tenant_of:
        yield from _lost_identities(trace, policy, owners)


def _foreign_steps(
    run: Run, owner: Tenant, policy: Policy, probes: set[tuple[str, str]]
) -> Iterator[Finding]:
    for event in run.events:
        is_probe = event.kind in INCOMING and (run.workflow_id, event.name) in probes
        if event.kind not in _STEPS or is_probe:
            continue
        envelope = start_envelope(run) if event is run.events[0] else step_envelope(event)
        for label, found in policy.identify(envelope):
            named = policy.tenant(found)
            if named is owner:
                continue
            step = f"{_STEPS[event.kind]} {event.name}".rstrip()
            where = place("found", run, event, f"{step}, {label}")
            if named is not None:
                yield _foreign(step, owner.name, named, where)
                break
            if _NAMES_A_FIELD.match(label):
                yield Finding(
                    "isolation/unknown-tenant",
                    f"{step} in {owner.name}'s run carries an id of no known tenant",
                    severity="inconclusive",
                    places=(where,),
                    likely="a default tenant standing in for a lost one, or an id to list",
                )
                break


def _foreign(step: str, owner: str, named: Tenant, where: Place) -> Finding:
    return Finding(
        "isolation/foreign-identity",
        f"{step} in {owner}'s run carries {named.name}'s identity",
        places=(where,),
        likely="a tenant read from shared state, or a shared workflow that is not declared so",
    )


def _lost_identities(trace: Trace, policy: Policy, owners: Owners) -> Iterator[Finding]:
    def labels(envelope: Envelope) -> list[str]:
        if any(value.unreadable for value in envelope.values):
            return ["unreadable"]  # Reported as such, and no proof of a loss.
        return [label for label, _ in policy.identify(envelope)]

    def by_header(envelope: Envelope) -> bool:
        # Arguments differ from step to step, but a propagated header belongs on all of them.
        return any(label.startswith("header:") for label in labels(envelope))

    # The time-skipping server drops the headers of a signal-with-start, so the sender counts too.
    sent_named = {
        said.workflow_id
        for said in trace.messages
        if said.kind == "start" and labels(Envelope(name=said.name, values=said.values))
    }
    cases = {case.run_id for case in trace.cases}
    owned = [run for run in trace.runs if owners.of(run) and run.events]
    for run in owned:
        origin = owners.origin(run)
        if labels(start_envelope(run)):
            continue
        if origin is None:
            if run.run_id in cases and run.workflow_id not in sent_named:
                yield _lost("at the start", place("found", run, run.events[0], run.workflow_type))
        elif run.previous_run_id and labels(start_envelope(origin)):
            yield _lost("at continue-as-new", place("found", run, run.events[0], run.workflow_type))
        elif by_header(start_envelope(origin)):
            yield _lost("in a child", place("found", run, run.events[0], run.workflow_type))

    scheduled = [(r, e) for r in owned for e in r.events if e.kind == "ActivityTaskScheduled"]
    with_header = {event.name for _, event in scheduled if by_header(step_envelope(event))}
    for run, event in scheduled:
        if event.name in with_header and not labels(step_envelope(event)):
            yield _lost("in an activity", place("found", run, event, event.name))

    header_runs = {run.workflow_id for run in owned if by_header(start_envelope(run))}
    for said in trace.messages:
        on_behalf = said.kind == "update" and said.tenant and not said.probe
        sent = Envelope(name=said.name, values=said.values)
        if on_behalf and said.workflow_id in header_runs and not labels(sent):
            where = Place("found", said.workflow_id, said.run_id, None, f"update {said.name}")
            yield _lost("in an update", where)


def _lost(when: str, where: Place) -> Finding:
    return Finding(
        "isolation/identity-lost",
        f"the tenant's identity is missing {when}",
        places=(where,),
        likely="an interceptor that skips this kind of call, or a locator that points elsewhere",
    )
