"""Which tenant each run belongs to."""

from __future__ import annotations

from tenantkit.model.history import Event, Run
from tenantkit.model.locator import Envelope
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Place


def start_envelope(run: Run) -> Envelope:
    """What the run was started with."""
    values = run.events[0].values if run.events else ()
    return Envelope(
        name=run.workflow_type, values=values, workflow_id=run.workflow_id, namespace=run.namespace
    )


def step_envelope(event: Event) -> Envelope:
    """What a step was sent with, and where to."""
    return Envelope(
        name=event.name,
        values=event.values,
        workflow_id=event.workflow_id,
        namespace=event.namespace if event.workflow_id else "",
    )


def place(label: str, run: Run, event: Event | None, what: str) -> Place:
    """A place in a run."""
    return Place(label, run.workflow_id, run.run_id, event.id if event else None, what)


class Owners:
    """A run is whose the scenario started it for, else whose it says, else its origin's."""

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

    def unknown(self, family: str, run: Run) -> Finding:
        """The finding for a run that is neither shared nor any known tenant's."""
        labels = [label for label, _ in self._policy.identify(start_envelope(run))]
        why = f"{labels[0]} holds an id of no known tenant" if labels else "no locator finds one"
        return Finding(
            f"{family}/unknown-tenant",
            f"cannot tell whose {run.workflow_type} this is: {why}",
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


def notes_on(trace: Trace) -> tuple[str, ...]:
    """What the trace cannot show, which a verdict on it must admit."""
    if trace.stubbed:
        return (
            f"stubbed, so their own code and storage went untested: {', '.join(trace.stubbed)}",
        )
    if trace.seed is not None:
        return ()
    notes = []
    events = [event for run in trace.runs for event in run.events]
    present = {run.workflow_id for run in trace.runs}
    children = [e for e in events if e.kind == "ChildWorkflowExecutionStarted"]
    if absent := sum(child.workflow_id not in present for child in children):
        notes.append(f"{absent} child workflows have histories of their own, not examined here")
    if local := sum(event.local for event in events):
        notes.append(f"{local} local activities: a history does not hold their arguments")
    return tuple(notes)
