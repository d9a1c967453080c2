"""Telling a call that only logs from a call of the project's own code with a logger's name."""

from __future__ import annotations

import ast
import re

from tenantkit.upgrade.source.tree import Function, Symbol, Tree

_LOGGING = re.compile(
    r"print|.*log.*\.(debug|info|warn|warning|error|exception|critical|log)", re.IGNORECASE
)


def is_logging(tree: Tree, caller: Symbol, called: ast.expr, depth: int = 3) -> bool:
    """Whether it has a logger's name, and all of the project's that it may be only logs too."""
    found = tree.resolve(caller.module, called)
    if not any(map(_LOGGING.fullmatch, (ast.unparse(called), str(found)))):
        return False
    if isinstance(found, Symbol):
        candidates = [found]
    elif isinstance(called, ast.Attribute) and not _is_foreign(tree, caller, called.value):
        candidates = tree.functions_named(called.attr)
    else:
        return True
    return all(depth and _only_logs(tree, one, depth - 1) for one in candidates)


def _is_foreign(tree: Tree, user: Symbol, node: ast.AST, depth: int = 8) -> bool:
    """Whether an object certainly comes from another package."""
    if not depth:
        return False
    if origins := tree.assigned(user, node):
        return all(_is_foreign(tree, place, value, depth - 1) for place, value in origins)
    match node:
        case ast.Call(inner) | ast.Attribute(inner):
            is_ours = isinstance(tree.resolve(user.module, node), Symbol)
            return not is_ours and _is_foreign(tree, user, inner, depth - 1)
        case ast.Name(name):
            return name in user.module.imports and isinstance(tree.resolve(user.module, node), str)
    return False


def _only_logs(tree: Tree, function: Symbol, depth: int) -> bool:
    if not isinstance(function.node, Function):
        return False
    for statement in function.node.body:
        match statement:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(ast.Call(called)) if is_logging(tree, function, called, depth):
                pass
            case _:
                return False
    return True
