"""The workflows, handlers, activities and workflow interceptors that a repository defines."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tenantkit.model.source import is_test_module
from tenantkit.upgrade.source.tree import Function, Module, Symbol, Tree, statements_in

_DECORATORS = {
    "temporalio.activity.defn": "activity",
    "temporalio.workflow.defn": "workflow",
    "temporalio.workflow.run": "run",
    "temporalio.workflow.init": "init",
    "temporalio.workflow.signal": "signal",
    "temporalio.workflow.update": "update",
    "temporalio.workflow.query": "query",
}
_SETTER = re.compile(r"temporalio\.workflow\.set_(dynamic_)?(signal|update|query)_handler")
_INTERCEPTOR = re.compile(r"temporalio\..*Workflow(In|Out)boundInterceptor")
DYNAMIC = "(dynamic)"
"""The name of a definition that takes whatever no other has a name for."""


@dataclass(frozen=True)
class Definition:
    """Something that Temporal knows by name."""

    kind: str
    name: str
    symbol: Symbol
    """Its class or function, or else the call that registers it."""
    is_name_known: bool = True
    """Otherwise the name is computed, and `name` is the Python one."""
    handler: Symbol | None = None
    """The method that a registering call names."""

    @property
    def function(self) -> Symbol:
        """What gets its arguments, as far as reading can tell."""
        is_activity = self.kind == "activity"
        return self.handler or (is_activity and self.symbol.members.get("__call__")) or self.symbol


class Definitions:
    """What one revision defines.

    Test files hold mocks and throwaway workflows, so they count only if no other has a workflow.
    """

    def __init__(self, root: Path, *, like: Definitions | None = None) -> None:
        self.tree = Tree(root)
        self.workflows: list[Definition] = []
        self.activities: list[Definition] = []
        self.interceptors: list[Symbol] = []
        tests = set(filter(_is_of_tests, self.tree.files))
        self._read(self.tree.files - tests)
        self.includes_tests: bool = like.includes_tests if like else not self.workflows
        if self.includes_tests:
            self._read(tests)

    def of(self, symbol: Symbol) -> Definition | None:
        """What a decorator makes of a class or a function."""
        decorators = getattr(symbol.node, "decorator_list", ())
        return next(filter(None, (self._decorated(symbol, one) for one in decorators)), None)

    def is_temporals(self, module: Module, decorator: ast.expr) -> bool:
        """Whether a decorator is one of the SDK's."""
        return self._kind(module, decorator) is not None

    def methods(self, workflow: Definition) -> list[Definition]:
        """Its decorated methods, inherited ones too, and the handlers that it sets as it runs."""
        members = self.tree.members(workflow.symbol).values()
        installed = (one for member in members for one in self._installed(member))
        return [*filter(None, map(self.of, members)), *installed]

    @functools.cached_property
    def registered(self) -> set[str] | None:
        """The Python names that the workers outside tests list. None unless all lists are plain."""
        names: list[str | None] = []
        for path in (path for path in self.tree.files if not _is_of_tests(path)):
            if not re.search(rb"\b(workflows|activities)\s*=", self.tree.source(path)):
                continue
            module = self.tree.module(path)
            for call in (node for node in ast.walk(module.node) if isinstance(node, ast.Call)):
                is_worker = self.tree.resolve(module, call.func) == "temporalio.worker.Worker"
                for option in call.keywords:
                    if option.arg in ("workflows", "activities") or (is_worker and not option.arg):
                        names += self._listed(module, option.value) if is_worker else [None]
        return set(filter(None, names)) if names and all(names) else None

    def _listed(self, module: Module, node: ast.AST) -> Iterator[str | None]:
        constant = self.tree.resolve(module, node)
        if isinstance(constant, Symbol) and len(constant.values) == 1:
            module, node = constant.module, constant.values[0]
        if not isinstance(node, ast.List | ast.Tuple):
            yield None
            return
        for item in node.elts:
            found = self.tree.resolve(module, item)
            if isinstance(found, Symbol):
                yield found.name if self.of(found) else None
            else:
                yield item.attr if isinstance(item, ast.Attribute) else None

    def decorated_with(self, decorator: Symbol) -> Iterator[Symbol]:
        """The functions and classes that have one of the project's own decorators."""
        for symbol in self._symbols_near(b"@[\\w.]*" + decorator.name.encode(), self.tree.files):
            marks = (getattr(m, "func", m) for m in getattr(symbol.node, "decorator_list", ()))
            if any(self.tree.resolve(symbol.module, mark) is decorator for mark in marks):
                yield symbol

    def _symbols_near(self, pattern: bytes, files: set[str]) -> Iterator[Symbol]:
        """Those of the files that match, so that no other file is parsed."""
        for path in sorted(files):
            if re.search(pattern, self.tree.source(path)):
                yield from _symbols(self.tree.module(path))

    def _read(self, files: set[str]) -> None:
        real = {(one.kind, one.name) for one in (*self.workflows, *self.activities)}
        for symbol in self._symbols_near(b"defn|boundInterceptor", files):
            if any(map(_INTERCEPTOR.fullmatch, self.tree.outside_bases(symbol))):
                self.interceptors.append(symbol)
            found = self.of(symbol) or self._wrapped(symbol)
            if found and (found.kind, found.name) not in real:
                self.workflows += [found] if found.kind == "workflow" else []
                self.activities += [found] if found.kind == "activity" else []

    def _kind(self, module: Module, decorator: ast.expr) -> str | None:
        name = decorator.func if isinstance(decorator, ast.Call) else decorator
        return _DECORATORS.get(str(self.tree.resolve(module, name)))

    def _decorated(self, symbol: Symbol, decorator: ast.expr) -> Definition | None:
        kind = self._kind(symbol.module, decorator)
        if kind is None:
            return None
        options = {one.arg: one.value for one in getattr(decorator, "keywords", ())}
        if "dynamic" in options and self.tree.constant(symbol.module, options["dynamic"]):
            return Definition(kind, DYNAMIC, symbol)
        if kind in ("run", "init"):
            return Definition(kind, kind, symbol)
        return self._named(kind, symbol, options.get("name") or options.get(None))

    def _named(self, kind: str, symbol: Symbol, written: ast.AST | None) -> Definition:
        if isinstance(written, ast.Name) and symbol.owner and written.id in symbol.owner.members:
            written = next(iter(symbol.owner.members[written.id].values), written)
        name = self.tree.constant(symbol.module, written) if written else None
        if isinstance(name, str):
            return Definition(kind, name, symbol)
        return Definition(kind, symbol.name, symbol, is_name_known=name is None)

    def _wrapped(self, variable: Symbol) -> Definition | None:
        """A definition made by a call, as in `send = activity.defn(name="send")(deliver)`."""
        match variable.values:
            case [ast.Call(decorator, [argument]) as call]:
                wrapped = self.tree.resolve(variable.module, argument)
                if isinstance(wrapped, Symbol) and wrapped.module is variable.module:
                    return self._decorated(wrapped, call if call.keywords else decorator)
        return None

    def _installed(self, method: Symbol) -> Iterator[Definition]:
        for call in (node for node in ast.walk(method.node) if isinstance(node, ast.Call)):
            if found := _SETTER.fullmatch(str(self.tree.resolve(method.module, call.func))):
                place = Symbol(method.module, method.name, ast.copy_location(ast.Expr(call), call))
                if found[1]:
                    yield Definition(found[2], DYNAMIC, place)
                else:
                    named = self._named(found[2], place, call.args[0] if call.args else call)
                    yield replace(named, handler=self._handler(method, call))

    def _handler(self, method: Symbol, setting: ast.Call) -> Symbol | None:
        match setting.args:
            case [_, ast.Attribute(ast.Name("self"), name)] if method.owner:
                return self.tree.members(method.owner).get(name)
            case [_, ast.Name(name)]:
                inner = (one for one in ast.walk(method.node) if isinstance(one, Function))
                return next((Symbol(method.module, name, f) for f in inner if f.name == name), None)
        return None


def successors(old: Definition, among: Sequence[Definition]) -> list[Definition]:
    """Those that have its Temporal name. Of several services' namesakes, the nearest."""
    same = [one for one in among if (one.kind, one.name) == (old.kind, old.name)]
    return (
        [one for one in same if one.symbol.identity == old.symbol.identity]
        or [one for one in same if one.symbol.module.path == old.symbol.module.path]
        or same
    )


def defined_workflows(copy: Path) -> set[str]:
    """The workflow types in the source, as far as reading it can tell."""
    return {one.name for one in Definitions(copy).workflows if one.is_name_known} - {DYNAMIC}


def _is_of_tests(file: str) -> bool:
    path = Path(file)
    return is_test_module(path.stem) or not {"test", "tests"}.isdisjoint(path.parent.parts)


def _symbols(module: Module) -> Iterator[Symbol]:
    """All of a module's symbols, and the functions inside its functions."""
    known = list(module.names.values())
    for symbol in known:
        known += symbol.members.values()
    yield from known
    nodes = {symbol.node for symbol in known}
    for node in statements_in(module.node):
        if isinstance(node, Function) and node not in nodes:
            yield Symbol(module, node.name, node)
