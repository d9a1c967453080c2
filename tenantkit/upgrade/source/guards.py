"""The path through `workflow.patched()` guards that the runs of one revision take."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from tenantkit.upgrade.source.tree import Function, Symbol, Tree

PATCHED, DEPRECATED = "patched", "deprecate_patch"


class Guards:
    """Reads one function as if `patched()` gave a fixed answer for some patch ids."""

    def __init__(self, tree: Tree, function: Symbol, answers: Mapping[str, bool]) -> None:
        self._tree, self._function, self._answers = tree, function, answers
        self.calls: dict[tuple[str, str], int] = {}
        """The line of each call, by its stage and its patch id."""
        for node in ast.walk(function.node):
            if isinstance(node, ast.Call) and (patch := self._patch(function, node)):
                self.calls.setdefault(patch, node.lineno)
        self._flags = self._flags_in((function.owner or function).node) if answers else {}

    def taken(self, block: Sequence[ast.AST]) -> list[ast.AST]:
        """The statements that run, with each decided `if` replaced by its branch."""
        taken: list[ast.AST] = []
        for node in block:
            match node:
                case ast.If(test, body, orelse) if (answer := self._answer(test)) is not None:
                    taken += self.taken(body if answer else orelse)
                case ast.Expr(value) if self._is_only_a_guard(value):
                    pass
                case ast.Assign([flag]) | ast.AnnAssign(flag) if self._is_flag(flag):
                    pass
                case _:
                    taken.append(node)
            if taken and isinstance(taken[-1], ast.Return | ast.Raise | ast.Break | ast.Continue):
                break
        return taken

    def simplified(self, node: ast.expr) -> ast.expr:
        """The expression without the parts that the answers decide."""
        match node:
            case _ if (answer := self._answer(node)) is not None:
                return ast.copy_location(ast.Constant(answer), node)
            case ast.IfExp(test, body, orelse) if (answer := self._answer(test)) is not None:
                return self.simplified(body if answer else orelse)
            case ast.BoolOp(operator, values) if self._answers:
                neutral = isinstance(operator, ast.And)
                left = [value for value in values if self._answer(value) is not neutral]
                if len(left) == 1:
                    return self.simplified(left[0])
                return ast.copy_location(ast.BoolOp(operator, left), node)
        return node

    def _answer(self, node: ast.expr) -> bool | None:
        match node:
            case _ if not self._answers:
                return None
            case ast.UnaryOp(ast.Not(), operand):
                answer = self._answer(operand)
                return None if answer is None else not answer
            case ast.BoolOp(operator, values):
                decisive = isinstance(operator, ast.Or)
                answers = set(map(self._answer, values))
                return (
                    decisive if decisive in answers else None if None in answers else not decisive
                )
            case ast.Name() | ast.Attribute() if self._is_flag(node):
                return self._flags[ast.unparse(node)]
        return self._answer_to_call(node)

    def _answer_to_call(self, node: ast.expr) -> bool | None:
        """For `patched()`, and for a function that only returns what it says."""
        if not isinstance(node, ast.Call):
            return None
        caller = self._function
        match node.func:
            case ast.Attribute(ast.Name("self"), name) if caller.owner:
                called: object = self._tree.members(caller.owner).get(name)
            case _:
                called = self._tree.resolve(caller.module, node.func)
        if isinstance(called, Symbol) and isinstance(called.node, Function):
            match called.node.body:
                case [ast.Return(ast.Call() as call)] | [
                    ast.Expr(ast.Constant()),
                    ast.Return(ast.Call() as call),
                ]:
                    caller, node = called, call
        patch = self._patch(caller, node)
        return self._answers.get(patch[1]) if patch and patch[0] == PATCHED else None

    def _is_only_a_guard(self, node: ast.expr) -> bool:
        patch = self._patch(self._function, node)
        return bool(patch and patch[0] == DEPRECATED) or self._answer(node) is not None

    def _is_flag(self, node: ast.expr) -> bool:
        return bool(self._flags) and ast.unparse(node) in self._flags

    def _flags_in(self, scope: ast.AST) -> dict[str, bool]:
        """The variables that hold nothing but one patch's answer, or False until it is asked."""
        held: dict[str, set[bool | None]] = {}
        for node in ast.walk(scope):
            match node:
                case (
                    ast.Assign(value=ast.Constant(False)) | ast.AnnAssign(value=ast.Constant(False))
                ):
                    pass
                case ast.Assign([flag], value) | ast.AnnAssign(flag, _, ast.expr() as value):
                    held.setdefault(ast.unparse(flag), set()).add(self._answer_to_call(value))
        return {flag: True in seen for flag, seen in held.items() if seen in ({True}, {False})}

    def _patch(self, function: Symbol, node: ast.expr) -> tuple[str, str] | None:
        match node:
            case ast.Call(called, [written], []) | ast.Call(called, [], [ast.keyword(_, written)]):
                name = str(self._tree.resolve(function.module, called))
                stage = name.removeprefix("temporalio.workflow.")
                if stage in (PATCHED, DEPRECATED):
                    patch = self._tree.constant(function.module, written)
                    return stage, patch if isinstance(patch, str) else ast.unparse(written)
        return None
