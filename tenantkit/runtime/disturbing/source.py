"""What the statement that begins a step says about it."""

from __future__ import annotations

import ast

from tenantkit.sdk.source_lines import Line, tree_of


def ignores_result(line: Line | None) -> bool:
    """Whether the statement is a bare `await workflow.execute_…(…)`."""
    match [node for node in _around(line) if isinstance(node, ast.stmt)][-1:]:
        case [ast.Expr(ast.Await(ast.Call(ast.Attribute(ast.Name("workflow"), attr))))]:
            return attr.startswith("execute_")
    return False


def is_clean_up(line: Line | None) -> bool:
    """Whether it stands in an `except` or a `finally`."""
    around = _around(line)
    finals = (part for node in around for part in getattr(node, "finalbody", ()))
    return any(isinstance(n, ast.ExceptHandler) for n in around) or any(p in around for p in finals)


def is_guarded(line: Line | None) -> bool:
    """Whether it stands in the body of a `try`, so that its failure leads to other code."""
    around = _around(line)
    tries = (node for node in around if isinstance(node, ast.Try | ast.TryStar))
    return any(part in around for node in tries for part in node.body)


def _around(line: Line | None) -> list[ast.AST]:
    """Outermost first."""
    tree = tree_of(line[0]) if line else None
    if line is None or tree is None:
        return []
    blocks = (node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.ExceptHandler))
    return [node for node in blocks if node.lineno <= line[1] <= (node.end_lineno or 0)]
