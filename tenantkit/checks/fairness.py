"""On a queue that tenants share, one tenant's backlog does not hold up another's tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.locating import locating
from tenantkit.checks.owners import place
from tenantkit.checks.steps import at_call
from tenantkit.model.history import Event, Run
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Call, Trace
from tenantkit.model.verdict import Finding, Place, Verdict

# Weights may let a tenant run several tasks for each of another's, but not most of a backlog.
_MOST_OF_A_BACKLOG = 0.75
_REMEDY = (
    "pass priority=Priority(fairness_key=tenant_id) when starting the workflow, or on each step"
)
SHARED_TASKS = Evidence(
    "tasks on shared queues",
    "fairness/no-shared-queue",
    "no two tenants' activities ran on one task queue",
    "list two tenants that share a queue, such as two of one region, or correct `queues`",
)


@dataclass(frozen=True)
class _Task:
    tenant: str
    key: str
    run: Run
    event: Event

    def at(self, label: str) -> Place:
        return place(label, self.run, self.event, self.event.name)

    def finding(self, code: str, message: str, likely: str, *others: Place) -> Finding:
        places, step = (*others, self.at("found")), self.event.name
        return Finding(code, message, places=places, likely=likely, step=step, tenant=self.tenant)


@locating
def check_fairness_keys(trace: Trace, policy: Policy, *, queues: Sequence[str] = ("*",)) -> Verdict:
    """Check that each activity on a shared queue has one fairness key, unique to its tenant.

    `queues` are globs of the task queues to judge.
    """
    by_queue: dict[tuple[str, str], list[_Task]] = defaultdict(list)
    for task in _tasks(trace):
        if any(fnmatchcase(task.event.task_queue, glob) for glob in queues):
            by_queue[task.run.namespace, task.event.task_queue].append(task)
    shared = [tasks for tasks in by_queue.values() if len({task.tenant for task in tasks}) > 1]
    findings = {(f.code, f.step): f for tasks in shared for f in _key_findings(tasks, policy)}
    examined = {"tasks on shared queues": sum(map(len, shared))}
    return require(Verdict("fairness", tuple(findings.values()), examined), SHARED_TASKS)


def check_dispatch(backlog: Sequence[Call], quiet: Sequence[Call]) -> Verdict:
    """Check that a quiet tenant's task was not dispatched behind most of another's backlog."""
    first = min(quiet, key=lambda call: call.start_order)
    ahead = sum(call.start_order < first.start_order for call in backlog)
    findings = []
    if ahead > len(backlog) * _MOST_OF_A_BACKLOG:
        findings.append(
            Finding(
                "fairness/starved",
                f"{first.tenant}'s first task on {first.task_queue} waited behind {ahead} of "
                f"{backlog[0].tenant}'s {len(backlog)} tasks",
                places=(at_call("found", first),),
                likely=_REMEDY,
                step=first.name,
                tenant=first.tenant,
            )
        )
    return Verdict("fairness", tuple(findings), {"tasks in a backlog": len(backlog)})


def _tasks(trace: Trace) -> Iterator[_Task]:
    keys: dict[str, str] = {}
    for run in trace.runs:
        origin = run.previous_run_id or run.parent_run_id
        own = run.events[0].fairness_key if run.events else ""
        inherited = keys[run.run_id] = own or keys.get(origin, "")
        for event in run.events:
            if event.kind == "ActivityTaskScheduled" and run.tenant and not run.stubbed:
                yield _Task(run.tenant, event.fairness_key or inherited, run, event)


def _key_findings(tasks: Sequence[_Task], policy: Policy) -> Iterator[Finding]:
    by_key: dict[str, _Task] = {}
    by_step: dict[tuple[str, str], _Task] = {}
    for task in tasks:
        what = f"{task.event.name} of {task.tenant}"
        if not task.key:
            message = f"{what} has no fairness key on the shared queue {task.event.task_queue}"
            yield task.finding("fairness/no-key", message, _REMEDY)
            continue
        holder = by_key.setdefault(task.key, task)
        earlier = by_step.setdefault((task.tenant, task.event.name), task)
        if _customer(holder.tenant, policy) != _customer(task.tenant, policy):
            yield task.finding(
                "fairness/shared-key",
                f"{what} shares the fairness key {task.key!r} with {holder.tenant}'s tasks",
                "a key made from the tier or the region, and not from the tenant",
                holder.at("also"),
            )
        elif earlier.key != task.key:
            yield task.finding(
                "fairness/many-keys",
                f"{what} has the fairness keys {earlier.key!r} and {task.key!r}",
                "a key per case, which gives a busy tenant extra shares: use only the tenant id",
                earlier.at("first"),
            )


def _customer(name: str, policy: Policy) -> str:
    """The tenant's top organisation, whose workspaces may share one fairness key."""
    tenant = policy.tenant(name)
    return tenant.ancestors[-1].name if tenant and tenant.parent else name
