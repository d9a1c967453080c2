"""What coverage is measured against: a declared graph, or a folder of production histories."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Sequence
from pathlib import Path

from tenantkit.config.reading import checked, read_toml
from tenantkit.coverage.measure import Coverage, CoverageTarget, production_target
from tenantkit.coverage.transitions import ENDS, START, Edge, Route, route_of
from tenantkit.histories.payloads import Decoder
from tenantkit.histories.problem import Unreadable
from tenantkit.histories.reader import read_histories
from tenantkit.histories.runs import decode_run
from tenantkit.model.errors import UsageError
from tenantkit.model.files import write_file

VERSION = 1
_LINE_WIDTH = 100


def read_graph(file: Path) -> CoverageTarget:
    """A declared graph: for each workflow type, each step and the steps that may follow it."""
    document = checked(read_toml(file), {"schema": "count", "workflows": "table"}, str(file))
    if "schema" not in document:
        raise UsageError(f"{file} must begin with `schema = {VERSION}`")
    if document["schema"] != VERSION:
        raise UsageError(
            f"{file} has graph schema {document['schema']}, and this tenantkit reads {VERSION}: "
            "upgrade tenantkit"
        )
    if not document.get("workflows"):
        raise UsageError(f"{file} declares no workflow: add a [workflows.NAME] table")
    graph = {
        name: _edges(table, f"{file}: [workflows.{name}]")
        for name, table in document["workflows"].items()
    }
    return CoverageTarget("declared", graph)


def write_graph(coverage: Coverage, file: Path) -> None:
    """Save the transitions that were taken, as a graph to review and then declare."""
    graph: dict[str, dict[str, list[str]]] = {}
    for edge in coverage.transitions:
        if edge.taken_by is not None:
            graph.setdefault(edge.workflow_type, {}).setdefault(edge.source, []).append(edge.target)
    lines = [f"schema = {VERSION}"]
    for name, steps in graph.items():
        lines += ["", f"[workflows.{_key(name)}]"]
        for step, targets in steps.items():
            line = f"{_key(step)} = [{', '.join(map(_quoted, targets))}]"
            listed = [f"{_key(step)} = [", *(f"  {_quoted(target)}," for target in targets), "]"]
            lines += [line] if len(line) <= _LINE_WIDTH else listed
    try:
        write_file(file, "\n".join(lines) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write the graph to {file}: {error.strerror}") from None


def read_production(paths: Sequence[str]) -> CoverageTarget:
    """The transitions of exported histories. Step names are never encrypted, so no codec runs."""

    async def routes() -> set[Route]:
        found, decoder = set(), Decoder(None)
        for history in read_histories(paths):
            if isinstance(history, Unreadable):
                # Skipping it would shrink the coverage target, and inflate the percentage.
                raise UsageError(f"{history.source} cannot be read: {history.message}")
            found.add(route_of(await decode_run(history, decoder)))
        return found

    return production_target(asyncio.run(routes()))


def _edges(table: object, where: str) -> frozenset[Edge]:
    steps = checked(table, dict.fromkeys(table if isinstance(table, dict) else (), "texts"), where)
    edges = frozenset((step, target) for step, targets in steps.items() for target in targets)
    if not steps.get(START):
        raise UsageError(f'{where} needs "{START}" = [the first steps]')
    for source, target in sorted(edges):
        if source in ENDS.values() or target == START:
            raise UsageError(f"{where}: no run can go from {source} to {target}")
        if target.startswith("(") and target not in (*ENDS.values(), *steps):
            raise UsageError(
                f"{where}: {target} is not an end state; use {', '.join(ENDS.values())}"
            )
    return edges


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False).replace("\x7f", "\\u007f")
