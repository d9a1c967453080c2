"""Activities whose code never got to run, which a workflow that catches the error would hide."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.model.errors import did_you_mean
from tenantkit.model.refs import StepUse
from tenantkit.model.trace import Queue, Refusal, Trace
from tenantkit.model.verdict import Finding, Severity


def unserved_activities(trace: Trace) -> Iterator[Finding]:
    """A step that another worker went on to complete accuses nobody."""
    ends = [(r, e) for r in trace.runs for e in r.events if e.kind == "ActivityTaskCompleted"]
    completed = {StepUse(run.run_id, event.step_id) for run, event in ends}
    served = {(run.namespace, event.task_queue, event.name) for run, event in ends}
    queues = {(queue.namespace, queue.name): queue for queue in trace.queues}
    for refusal in trace.refusals:
        if StepUse(refusal.run_id, refusal.step_id) in completed:
            continue
        place = refusal.namespace, refusal.task_queue
        if refusal.reason == "arguments":
            yield _unfit(trace, refusal)
        else:
            queue = queues.get(place) or Queue(namespace=place[0], name=place[1])
            yield _unregistered(trace, refusal, queue, (*place, refusal.step) in served)
    yield from _never_taken(trace)


def _unfit(trace: Trace, refusal: Refusal) -> Finding:
    return Finding(
        "contract/arguments",
        f"{refusal.workflow_type} calls {refusal.step} with what it cannot take: {refusal.error}",
        places=trace.places_of(refusal.run_id, refusal.step),
        step=refusal.step,
    )


def _unregistered(trace: Trace, refusal: Refusal, queue: Queue, was_served: bool) -> Finding:
    name = refusal.step
    severity: Severity = "violation"
    has = ", ".join(queue.activities) or "none"
    if refusal.is_local:
        message = f"the worker of {refusal.workflow_type} lacks the local activity {name}."
        likely = "register it on the worker that runs the workflow"
    elif was_served or queue.has_other_activities or name in queue.activities:
        message = f"a worker on {queue.name} took the activity {name}, which it does not have."
        likely, severity = "register the same activities on every worker of a queue", "warning"
    else:
        message = f"no worker on {queue.name} has the activity {name}."
        likely = f"register it, or declare the queue as external; its workers have {has}"
    return Finding(
        "hang/unregistered-activity",
        message + did_you_mean(name, set(queue.activities) - {name}),
        severity=severity,
        places=trace.places_of(refusal.run_id, name),
        likely=likely,
        step=name,
    )


def _never_taken(trace: Trace) -> Iterator[Finding]:
    """No worker has said that it lacks these, and a busy one that we do not know may have them."""
    known = {*trace.steps, *(refusal.step for refusal in trace.refusals)}
    known |= {e.name for r in trace.runs for e in r.events if e.kind == "ActivityTaskStarted"}
    open_queues = {(q.namespace, q.name) for q in trace.queues if q.has_other_activities}
    for run in trace.runs:
        for event in run.events:
            if event.kind != "ActivityTaskTimedOut" or event.name in known:
                continue
            if (run.namespace, event.task_queue) not in open_queues:
                yield Finding(
                    "hang/unregistered-activity",
                    f"{event.name} timed out on {event.task_queue} before any worker took it, "
                    f"and no worker here has it.{did_you_mean(event.name, trace.steps)}",
                    severity="warning",
                    places=trace.places_of(run.run_id, event.name),
                    step=event.name,
                )
