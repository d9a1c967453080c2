"""Which transitions, activities and handlers the tests reached, against a coverage target."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tenantkit.coverage.transitions import Edge, Route, certain_transitions, transitions
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict

Graph = Mapping[str, frozenset[Edge]]
"""Each workflow type's transitions."""

_HANDLED = {"WorkflowExecutionSignaled": "signal", "WorkflowExecutionUpdateAccepted": "update"}


@dataclass(frozen=True)
class CoverageTarget:
    """What there is to cover."""

    origin: Literal["declared", "production"]
    graph: Graph


@dataclass(frozen=True, kw_only=True)
class Transition:
    """One edge of a workflow's graph."""

    workflow_type: str
    source: str
    target: str
    expected: bool
    """Whether it is in the coverage target."""
    taken_by: str | None
    """The first test, by name, that took it."""

    def __str__(self) -> str:
        return f"{self.workflow_type}: {self.source} -> {self.target}"


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """The transitions that the tests took, compared with the coverage target."""

    origin: Literal["declared", "production"] | None = None
    transitions: tuple[Transition, ...] = ()
    unjudged: frozenset[str] = frozenset()
    """Workflow types that ran, but are not in the coverage target."""
    unreached: tuple[str, ...] = ()
    """Registered activities and handlers that no test reached, such as `activity notify`."""
    only_stubbed: tuple[str, ...] = ()

    @property
    def total(self) -> int:
        """The number of transitions in the coverage target."""
        return sum(transition.expected for transition in self.transitions)

    @property
    def untested(self) -> list[Transition]:
        """The target's transitions that no test took."""
        return [t for t in self.transitions if t.taken_by is None]

    @property
    def undeclared(self) -> list[Transition]:
        """Transitions that tests took, but that the workflow's declared graph lacks."""
        extra = [t for t in self.transitions if not t.expected and self.origin == "declared"]
        return [t for t in extra if t.workflow_type not in self.unjudged]

    @property
    def percent(self) -> float:
        """The percentage of the target covered, rounded down so that 100 means all."""
        return (self.total - len(self.untested)) * 1000 // max(self.total, 1) / 10


@dataclass
class Tally:
    """What the tests did. The order in which they are added makes no difference."""

    routes: dict[Route, str] = field(default_factory=dict)
    registered: set[str] = field(default_factory=set)
    reached: set[str] = field(default_factory=set)
    stubbed: set[str] = field(default_factory=set)

    def add_routes(self, routes: Iterable[Route], test: str) -> None:
        """Note the routes that a test took."""
        for route in routes:
            self.routes[route] = min(test, self.routes.get(route, test))

    def coverage(self, whole: CoverageTarget | None = None) -> Coverage:
        """Compare the tally with the coverage target, if there is one."""
        graph = whole.graph if whole else {}
        taken: dict[tuple[str, Edge], str] = {}
        for route, test in self.routes.items():
            for edge in transitions(route, graph.get(route.workflow_type)):
                key = (route.workflow_type, edge)
                taken[key] = min(test, taken.get(key, test))
        expected = {(name, edge) for name, edges in graph.items() for edge in edges}
        return Coverage(
            origin=whole.origin if whole else None,
            transitions=tuple(
                Transition(
                    workflow_type=name,
                    source=edge[0],
                    target=edge[1],
                    expected=(name, edge) in expected,
                    taken_by=taken.get((name, edge)),
                )
                for name, edge in sorted(expected | taken.keys())
            ),
            unjudged=frozenset(name for name, _ in taken if name not in graph),
            unreached=tuple(sorted(self.registered - self.reached - self.stubbed)),
            only_stubbed=tuple(sorted((self.registered & self.stubbed) - self.reached)),
        )


def production_target(routes: Iterable[Route]) -> CoverageTarget:
    """Build a coverage target from production runs."""
    by_type: dict[str, set[Route]] = {}
    for route in routes:
        by_type.setdefault(route.workflow_type, set()).add(route)
    graph = {name: frozenset(certain_transitions(found)) for name, found in by_type.items()}
    return CoverageTarget("production", graph)


def reached_in(trace: Trace) -> set[str]:
    """The activities and handlers whose own code ran, named as `Harness.registered` names them."""
    reached = {f"activity {call.name}" for call in trace.calls if call.ran and not call.stubbed}
    types = {run.workflow: run.workflow_type for run in trace.runs}
    for run in trace.runs:
        handled = (event for event in run.events if event.kind in _HANDLED)
        reached |= {f"{run.workflow_type} {_HANDLED[e.kind]} {e.name}" for e in handled}
    for message in trace.messages:
        if message.kind == "query" and message.error is None:
            reached.add(f"{types.get(message.workflow)} query {message.name}")
    return reached


def check_coverage(coverage: Coverage, fail_under: float | None = None) -> Verdict:
    """Check that no undeclared transition was taken, and that coverage reaches `fail_under`."""
    findings = [
        Finding(
            "coverage/undeclared-transition",
            f"{transition} is not in the declared graph",
            detail=f"taken by {transition.taken_by}",
        )
        for transition in coverage.undeclared
    ]
    taken = coverage.total - len(coverage.untested)
    if fail_under is not None and not coverage.total:
        findings.append(
            Finding(
                "coverage/nothing-to-cover",
                "the coverage target has no transitions, so coverage cannot be measured",
                severity="inconclusive",
                likely="histories of runs that no worker has picked up, or an empty graph",
            )
        )
    elif fail_under is not None and 100 * taken < fail_under * coverage.total:
        findings.append(
            Finding(
                "coverage/under-threshold",
                f"the tests cover {coverage.percent:g}% of the transitions, below the required "
                f"{fail_under:g}%",
            )
        )
    return Verdict("coverage", tuple(findings), {"transitions": coverage.total, "taken": taken})
