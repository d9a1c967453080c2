"""How residency fits into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase

from tenantkit.checks.declared import Declaration
from tenantkit.checks.residency.check import check_residency, has_residency
from tenantkit.checks.topic import Need, Topic
from tenantkit.model.outside import Destination, matching
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace


def _declarations(policy: Policy) -> Iterator[Declaration]:
    for region, globs in policy.regions.items():
        yield from (_queues(f"the queue glob {glob!r} of {region}", glob) for glob in globs)
    yield from (_queues(f"the queue glob {glob!r} in `anywhere`", glob) for glob in policy.anywhere)
    yield from map(_destination, policy.destinations)


def _queues(text: str, glob: str) -> Declaration:
    def matches(trace: Trace) -> bool:
        used = {event.task_queue for run in trace.runs for event in run.events}
        return any(fnmatchcase(name, glob) for name in used.union(q.name for q in trace.queues))

    return Declaration(text, matches)


def _destination(destination: Destination) -> Declaration:
    def matches(trace: Trace) -> bool:
        # An export has no outside calls, as its verdict notes.
        calls, pattern = trace.outside_calls, destination.shown().pattern
        items = (item for call in calls for item in (*call.read, *call.written, *call.deleted))
        return (
            trace.is_exported
            or any(matching([destination], call) for call in calls)
            or any(pattern in item.matched for item in items)
        )

    return Declaration(f"the destination {destination.shown().pattern!r}", matches)


RESIDENCY = Topic(
    "residency",
    check=check_residency,
    applies=has_residency,
    needs={
        "regions": Need(
            "`regions` or `region_of`, and tenants in at least two regions",
            ["regions", "region_of"],
            lambda tenants: len({tenant.region for tenant in tenants} - {None}) > 1,
        )
    },
    declarations=_declarations,
)
