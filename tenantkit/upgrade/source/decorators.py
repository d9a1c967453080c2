"""Temporal's decorators, and those of a project's own that apply one."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tenantkit.upgrade.source.tree import Function, Module, Symbol, Tree, statements_in

KINDS = {
    "temporalio.activity.defn": "activity",
    "temporalio.workflow.defn": "workflow",
    "temporalio.workflow.run": "run",
    "temporalio.workflow.init": "init",
    "temporalio.workflow.signal": "signal",
    "temporalio.workflow.update": "update",
    "temporalio.workflow.query": "query",
}


class OwnDecorators:
    """The project's functions that apply `defn`, themselves or through one another."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._kinds: dict[Symbol, str] = {}
        self._namings: dict[Symbol, ast.expr | None] = {}
        """What it gives as the name, if anything."""

    def learn(self, files: set[str]) -> bytes:
        """Find those of some files. Gives a pattern for the files that may define something."""
        known = -1
        while known < len(self._kinds):
            known = len(self._kinds)
            names = b"|".join(one.name.encode() for one in self._kinds)
            uses = rb"|@[\w.]*\b(%b)\b|(return|=) [\w.]*\b(%b)\(|\b(%b) as " % ((names,) * 3)
            pattern = b"defn" + (uses if names else b"")
            for module in self._tree.modules_matching(pattern, files):
                for symbol in module.names.values():
                    for one in (symbol, *symbol.members.values()):
                        self._note(one)
        return pattern

    def applied(self, module: Module, mark: ast.expr) -> tuple[str, ast.expr | None] | None:
        """The kind that a decorator defines, and the expression for the name, if there is one."""
        called = getattr(mark, "func", mark)
        found = self._tree.resolve(module, called)
        if found is None and isinstance(called, ast.Attribute):  # As in `@registry.activity`.
            found = next(
                (one for one in self._kinds if one.owner and one.name == called.attr), None
            )
        if not isinstance(found, Symbol) or found not in self._kinds:
            return None
        naming = self._namings[found]
        given = {one.arg: one.value for one in getattr(mark, "keywords", ())}
        if not isinstance(found.node, Function):
            return self._kinds[found], given.get("name", naming)
        parameters = found.node.args
        names = [one.arg for one in (*parameters.posonlyargs, *parameters.args)]
        names = [name for name in names if name not in ("self", "cls")]
        given |= zip(names, getattr(mark, "args", ()), strict=False)
        match naming:
            case ast.Name(name) if parameters.kwarg and name == parameters.kwarg.arg:
                naming = given.get("name")
            case ast.Name(name) | ast.BoolOp(
                ast.Or(), [ast.Name(name), ast.Attribute(_, "__name__")]
            ) if name in (*names, *(one.arg for one in parameters.kwonlyargs)):
                naming = given.get(name)
            case ast.Attribute(_, "__name__") | None:
                naming = None
            case _:  # Computed, perhaps from these arguments.
                naming = ast.Tuple([naming, *given.values()])
        return self._kinds[found], naming

    def _note(self, symbol: Symbol) -> None:
        parts = [] if symbol in self._kinds else list(_parts(symbol))
        for part in parts:
            called = getattr(part, "func", part)
            name = getattr(called, "attr", getattr(called, "id", ""))
            written = symbol.module.imports.get(name, name).rpartition(".")[2]
            if written != "defn" and all(one.name != written for one in self._kinds):
                continue
            target = str(self._tree.resolve(symbol.module, called))
            if target.endswith(".defn") and target in KINDS:
                options = {one.arg: one.value for one in getattr(part, "keywords", ())}
                found = KINDS[target], options.get("name") or options.get(None)
            elif not (isinstance(part, ast.expr) and (own := self.applied(symbol.module, part))):
                continue
            else:
                found = own
            self._kinds[symbol], self._namings[symbol] = found
            return


def _parts(symbol: Symbol) -> Iterator[ast.AST]:
    """All in what may be a decorator, outermost first."""
    if not isinstance(symbol.node, Function):
        calls = (one for one in symbol.values if isinstance(one, ast.Call))
        yield from (a for one in calls if "partial" in ast.unparse(one.func) for a in one.args)
    elif isinstance(symbol.node, ast.FunctionDef):
        yield from (part for one in _results(symbol.node) for part in ast.walk(one))


def _results(function: Function) -> Iterator[ast.AST]:
    """The expressions that make what it returns, and those that are given what it returns."""
    statements = statements_in(function)[1:]
    results = [one.value for one in statements if isinstance(one, ast.Return) and one.value]
    names = {one.id for one in results if isinstance(one, ast.Name)}
    yield from results
    for one in statements if names else ():
        match one:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if name in names:
                yield from one.decorator_list
            case ast.Assign([ast.Name(name)], value) if name in names:
                yield value
            case ast.Expr(ast.Call(_, [ast.Name(name)]) as value) if name in names:
                yield value
