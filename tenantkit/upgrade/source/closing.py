"""The places in a workflow's main method at which a run closes, and so meets no later deploy."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tenantkit.upgrade.source.tree import Function


def own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    """All that is in a function, but not in the functions that it defines."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, Function | ast.ClassDef):
            yield node
            yield from own_nodes(node)


def sheltered_lines(main: ast.AST) -> set[int]:
    """The lines whose errors something may catch, or clean up after."""
    shelters: list[ast.AST] = []
    for node in ast.walk(main):
        if isinstance(node, ast.Try | ast.TryStar):
            shelters += [node] if node.finalbody else node.body
        elif isinstance(node, ast.With | ast.AsyncWith | Function) and node is not main:
            shelters.append(node)
    return {line for node in shelters for line in _lines(node)}


def recoveries(main: ast.AST) -> Iterator[tuple[set[int], set[int]]]:
    """For each `try`, the lines of its body and the lines of its handlers."""
    for node in own_nodes(main):
        if isinstance(node, ast.Try | ast.TryStar):
            yield (
                {line for one in node.body for line in _lines(one)},
                {line for one in node.handlers for line in _lines(one)},
            )


def _lines(node: ast.AST) -> range:
    return range(vars(node)["lineno"], vars(node)["end_lineno"] + 1)
