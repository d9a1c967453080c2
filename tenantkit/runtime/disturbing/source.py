"""What the statement that begins a step says about it."""

from __future__ import annotations

import ast

from tenantkit.sdk.source_lines import Line, tree_of

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def ignores_result(line: Line | None) -> bool:
    """Whether the statement is a bare `await workflow.execute_…(…)`, shielded or not."""
    match [node for node in _around(line) if isinstance(node, ast.stmt)][-1:]:
        case [ast.Expr(ast.Await(ast.Call(ast.Attribute(_, "shield"), [call]) | call))]:
            return isinstance(call, ast.Call) and _called(call).startswith("workflow.execute_")
    return False


def is_clean_up(line: Line | None, *, depth: int = 3) -> bool:
    """Whether it stands in an `except` or a `finally`, or in a function that only those call."""
    around = _around(line)
    finals = (part for node in around for part in getattr(node, "finalbody", ()))
    if any(isinstance(n, ast.ExceptHandler) for n in around) or any(p in around for p in finals):
        return True
    names = [node.name for node in around if isinstance(node, _FUNCTIONS)][-1:]
    if not (line and names and depth and (tree := tree_of(line[0]))):
        return False
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    callers = [call.lineno for call in calls if _called(call).rpartition(".")[2] in names]
    return bool(callers) and all(is_clean_up((line[0], n), depth=depth - 1) for n in callers)


def is_guarded(line: Line | None) -> bool:
    """Whether it stands in the body of a `try`, so that its failure leads to other code."""
    around = _around(line)
    tries = (node for node in around if isinstance(node, ast.Try | ast.TryStar))
    return any(part in around for node in tries for part in node.body)


def _called(call: ast.Call) -> str:
    return ast.unparse(call.func)


def _around(line: Line | None) -> list[ast.AST]:
    """Outermost first."""
    tree = tree_of(line[0]) if line else None
    if line is None or tree is None:
        return []
    blocks = (node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.ExceptHandler))
    return [node for node in blocks if node.lineno <= line[1] <= (node.end_lineno or 0)]
