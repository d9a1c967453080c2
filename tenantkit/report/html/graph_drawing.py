"""A workflow's transitions as an arc diagram, which stays legible with hubs and loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenantkit.coverage.measure import Coverage, Transition
from tenantkit.coverage.transitions import ENDS, START

_ROW = 30
_NODE_WIDTH = 170
_WIDEST_ARC = 170


@dataclass(frozen=True)
class Arc:
    """One transition: forward on the right of the steps, backward on their left."""

    transition: Transition
    state: str
    path: str
    ends: tuple[int, int]


@dataclass(frozen=True)
class Drawing:
    """One workflow type's picture, in SVG units."""

    workflow_type: str
    steps: Sequence[tuple[str, int]]
    """Each step's name and height."""
    arcs: Sequence[Arc]
    height: int
    node_left: int = _WIDEST_ARC
    node_width: int = _NODE_WIDTH
    width: int = _NODE_WIDTH + 2 * _WIDEST_ARC


def drawings_of(coverage: Coverage) -> list[Drawing]:
    """A drawing for each workflow type, the largest first."""
    undeclared = set(coverage.undeclared)
    by_type: dict[str, list[Transition]] = {}
    for transition in coverage.transitions:
        by_type.setdefault(transition.workflow_type, []).append(transition)
    drawings = []
    for name, edges in sorted(by_type.items(), key=lambda item: -len(item[1])):
        rows = {step: row for row, step in enumerate(_in_order(edges))}
        arcs = []
        for edge in edges:
            state = "undeclared" if edge in undeclared else "taken" if edge.taken_by else "untested"
            ends = rows[edge.source], rows[edge.target]
            arcs.append(Arc(edge, state, _path(*ends, len(rows)), ends))
        arcs.sort(key=lambda arc: arc.state != "taken")
        steps = [(step, _middle(row)) for step, row in rows.items()]
        drawings.append(Drawing(name, steps, arcs, len(rows) * _ROW))
    return drawings


def _in_order(edges: Sequence[Transition]) -> list[str]:
    """Reverse post-order, which makes as many arcs point forward as it can."""
    following: dict[str, list[str]] = {START: []}
    for edge in edges:
        following.setdefault(edge.source, []).append(edge.target)
        following.setdefault(edge.target, [])
    order: list[str] = []
    seen: set[str] = set()
    for root in following:
        finished, stack = [], [(root, False)]
        while stack:
            step, is_done = stack.pop()
            if is_done:
                finished.append(step)
            elif step not in seen:
                seen.add(step)
                stack += [(step, True), *((target, False) for target in following[step])]
        order += reversed(finished)
    order = [step for step in order if step != START or following[START]]
    return sorted(order, key=lambda step: step in ENDS.values())


def _middle(row: int) -> int:
    return row * _ROW + _ROW // 2


def _path(source: int, target: int, rows: int) -> str:
    reach = 24 + (_WIDEST_ARC + 20) * abs(target - source) // max(rows, 10)
    x, reach = (_WIDEST_ARC + _NODE_WIDTH, reach) if target > source else (_WIDEST_ARC, -reach)
    lean = 4 if target > source else -4 if target < source else -7
    y1, y2 = _middle(source) + lean, _middle(target) - lean
    return f"M{x} {y1}C{x + reach} {y1} {x + reach} {y2} {x} {y2}"
