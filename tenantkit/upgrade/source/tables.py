"""Constant collections that are read by a key which only the run knows."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tenantkit.upgrade.source.tree import Symbol, Tree

Entry = tuple[Symbol, ast.AST | None, ast.AST | None]
"""The symbol in which it is written, its key and its value."""


def entries_of(tree: Tree, user: Symbol, table: ast.AST, depth: int = 5) -> Iterator[Entry]:
    """What the source puts in a collection. A part that it computes is one entry."""
    match table:
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                yield from [(user, key, value)] if key else entries_of(tree, user, value, depth)
        case ast.Set(items) | ast.List(items) | ast.Tuple(items):
            yield from ((user, item, None) for item in items)
        case ast.Call(ast.Name("set" | "frozenset" | "tuple" | "list" | "dict"), parts, named):
            yield from (entry for part in parts for entry in entries_of(tree, user, part, depth))
            yield from ((user, ast.Constant(one.arg), one.value) for one in named)
        case ast.BinOp(left, ast.BitOr() | ast.Add(), right):
            yield from entries_of(tree, user, left, depth)
            yield from entries_of(tree, user, right, depth)
        case ast.Name() | ast.Attribute() if depth:
            for place, origin in tree.assigned(user, table):
                yield from entries_of(tree, place, origin, depth - 1)
        case _ if user.values:
            yield user, table, None


def choosers_in(function: ast.AST) -> set[ast.AST]:
    """The parts of expressions that choose what is evaluated or called, or how long it waits."""
    heads: list[ast.expr] = []
    for node in ast.walk(function):
        match node:
            case ast.IfExp(head) | ast.Call(ast.Subscript() | ast.Call() as head):
                heads.append(head)
            case ast.comprehension(_, source, conditions):
                heads += [source, *conditions]
            case ast.Call(ast.Attribute(_, "wait_condition"), [head, *_]):
                heads.append(head)
    return {part for head in heads for part in ast.walk(head)}
