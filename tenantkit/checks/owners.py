"""Which tenant each run belongs to."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tenantkit.model.history import Event, Run
from tenantkit.model.locator import Envelope
from tenantkit.model.policy import Policy
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, Message, Trace
from tenantkit.model.verdict import Finding, Place

INCOMING = {
    "WorkflowExecutionSignaled": "signal",
    "WorkflowExecutionUpdateAdmitted": "update",
    "WorkflowExecutionUpdateAccepted": "update",
    "WorkflowExecutionUpdateRejected": "update",
}
STEPS = INCOMING | {
    "WorkflowExecutionStarted": "the start of",
    "ActivityTaskScheduled": "activity",
    "StartChildWorkflowExecutionInitiated": "child",
    "SignalExternalWorkflowExecutionInitiated": "outgoing signal",
    "RequestCancelExternalWorkflowExecutionInitiated": "outgoing cancellation",
    "WorkflowExecutionContinuedAsNew": "continue-as-new of",
    "NexusOperationScheduled": "Nexus operation",
}


def start_envelope(run: Run) -> Envelope:
    """What the run was started with."""
    values = run.events[0].values if run.events else ()
    return Envelope(
        name=run.workflow_type, values=values, workflow_id=run.workflow_id, namespace=run.namespace
    )


def step_envelope(run: Run, event: Event) -> Envelope:
    """What a step was sent with, and where to."""
    if event.kind in INCOMING:
        workflow_id, namespace = run.workflow_id, run.namespace
    else:
        workflow_id, namespace = event.workflow_id, event.namespace if event.workflow_id else ""
    return Envelope(
        name=event.name, values=event.values, workflow_id=workflow_id, namespace=namespace
    )


def message_envelope(message: Message) -> Envelope:
    """What a client sent, and where to."""
    return Envelope(
        name=message.name,
        values=message.values,
        workflow_id=message.workflow_id,
        namespace=message.namespace,
    )


def call_envelope(call: Call) -> Envelope:
    """What an attempt was given."""
    return Envelope(name=call.name, values=call.values)


def addressed_steps(run: Run) -> Iterator[tuple[Event, Envelope]]:
    """The run's events that can carry a tenant's identity."""
    for event in run.events:
        if event.kind in STEPS:
            is_start = event is run.events[0]
            yield event, start_envelope(run) if is_start else step_envelope(run, event)


def place(label: str, run: Run, event: Event | None, what: str) -> Place:
    """A place in a run."""
    return Place(label, run.workflow_id, run.run_id, event.id if event else None, what)


class Owners:
    """Finds a run's tenant: the one it was started for, then the id in its start event, then
    its parent's or predecessor's.
    """

    def __init__(self, trace: Trace, policy: Policy) -> None:
        self._policy = policy
        self._runs = {run.run_id: run for run in trace.runs if run.run_id}
        self._known: dict[int, Tenant | None] = {}

    def is_shared(self, run: Run) -> bool:
        """Whether the run serves several tenants on purpose."""
        return run.workflow_type in self._policy.shared

    def origin(self, run: Run) -> Run | None:
        """The run that this one continues, or else its parent, if the trace has it."""
        return self._runs.get(run.previous_run_id or run.parent_run_id)

    def of(self, run: Run) -> Tenant | None:
        """The run's tenant; None if it is shared or unknown."""
        if id(run) not in self._known:
            self._known[id(run)] = None  # A malformed export may name itself as its origin.
            self._known[id(run)] = self._find(run)
        return self._known[id(run)]

    def name_of(self, run: Run) -> str:
        """The name under which a report files the run."""
        tenant = self.of(run)
        name = tenant.name if tenant else run.tenant
        return name or ("shared" if self.is_shared(run) else "no tenant")

    def unknown(self, family: str, run: Run) -> Finding:
        """The finding for a run that is not shared and has no known tenant."""
        labels = [one.label for one, _ in self._policy.identify(start_envelope(run))]
        why = (
            f"{labels[0]} holds an unknown tenant id" if labels else "no locator finds a tenant id"
        )
        return Finding(
            f"{family}/unknown-tenant",
            f"cannot tell which tenant this {run.workflow_type} belongs to: {why}",
            severity="inconclusive",
            places=(place("found", run, run.events[0] if run.events else None, "workflow start"),),
            likely="list the tenant and its ids, add a locator, or declare the workflow as shared",
        )

    def _find(self, run: Run) -> Tenant | None:
        if self.is_shared(run):
            return None
        if run.tenant is not None:
            return self._policy.tenant(run.tenant)
        origin = self.origin(run)
        return self._policy.named_by(start_envelope(run)) or (self.of(origin) if origin else None)


def involves_tenants(trace: Trace, policy: Policy) -> bool:
    """Whether any run belongs to a tenant, or holds a tenant id that the locators miss."""
    if any(run.tenant for run in trace.runs):
        return True
    ids = [re.escape(i) for tenant in policy.tenants for i in tenant.all_ids]
    any_id = re.compile(rf"(?<![^\W_])({'|'.join(ids)})(?![^\W_])")
    starts = (start_envelope(run) for run in trace.runs if run.workflow_type not in policy.shared)
    if policy.unlisted and not ids:
        return any(any(policy.identify(start)) for start in starts)
    return bool(ids and policy.locators) and any(
        any(policy.identify(start))
        or any(value.unreadable or any_id.search(str(value.data)) for value in start.values)
        or any(not i.isdecimal() for i in any_id.findall(start.workflow_id))
        for start in starts
    )


def notes_on(trace: Trace) -> tuple[str, ...]:
    """Notes on what the trace cannot show, for its verdicts."""
    if trace.stubbed:
        return (
            f"stubbed, so their own code and storage went untested: {', '.join(trace.stubbed)}",
        )
    if not trace.is_exported:
        return ()
    notes = []
    events = [event for run in trace.runs for event in run.events]
    present = {run.workflow for run in trace.runs}
    children = (
        run.target_of(event)
        for run in trace.runs
        for event in run.events
        if event.kind == "ChildWorkflowExecutionStarted"
    )
    # An export may not say which namespace it is from.
    if absent := sum(not {child, WorkflowRef("", child.id)} & present for child in children):
        notes.append(f"{absent} child workflows have histories of their own, not examined here")
    if local := sum(event.local for event in events):
        notes.append(f"{local} local activities: a history does not hold their arguments")
    return tuple(notes)
