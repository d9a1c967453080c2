"""The workflows, handlers, activities and workflow interceptors that a repository defines."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tenantkit.model.source import is_test_module
from tenantkit.upgrade.source.decorators import KINDS, OwnDecorators
from tenantkit.upgrade.source.tree import Function, Module, Symbol, Tree, symbols_in

_SETTER = re.compile(r"temporalio\.workflow\.set_(dynamic_)?(signal|update|query)_handler")
_INTERCEPTOR = re.compile(r"temporalio\..*Workflow(In|Out)boundInterceptor")
_WORKER = "temporalio.worker.Worker"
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
    spelling: str = ""
    """The expression for a computed name."""

    @property
    def function(self) -> Symbol:
        """What gets its arguments, as far as reading can tell."""
        is_activity = self.kind == "activity"
        return self.handler or (is_activity and self.symbol.members.get("__call__")) or self.symbol


class Definitions:
    """What one revision defines.

    Test files hold mocks and throwaway workflows, so they count only if no other has a workflow,
    or if they only have a test's name.
    """

    def __init__(self, root: Path, *, like: Definitions | None = None) -> None:
        self.tree = Tree(root)
        self.workflows: list[Definition] = []
        self.activities: list[Definition] = []
        self.interceptors: list[Symbol] = []
        self._own = OwnDecorators(self.tree)
        tests = set(filter(_is_of_tests, self.tree.files))
        self._read(self.tree.files - tests)
        self.includes_tests: bool = like.includes_tests if like else not self.workflows
        self.misnamed: set[str] = self._misnamed_among(tests) | (like.misnamed if like else set())
        self._read(tests if self.includes_tests else tests & self.misnamed)

    @functools.cached_property
    def beside_tests(self) -> list[Definition]:
        """The other workflows of test files outside tests' folders. They may be deployed too."""
        files = {f for f in self.tree.files if _is_of_tests(f) and not _is_in_tests_folder(f)}
        real = {one.name for one in self.workflows}
        found = filter(None, map(self.of, self._symbols_near(self._own.learn(files), files)))
        return [one for one in found if one.kind == "workflow" and one.name not in real]

    def _misnamed_among(self, tests: set[str]) -> set[str]:
        """Those that other code imports, or that have workflows and no tests, like `ab_test.py`."""
        importing = rb"(from|import) .*(\b|_)tests?(\b|_)"
        importers = self.tree.modules_matching(importing, self.tree.files - tests)
        found = (self.tree.resolve(m, ast.Name(name)) for m in importers for name in m.imports)
        modules = (one.module if isinstance(one, Symbol) else one for one in found)
        return {one.path for one in modules if isinstance(one, Module)} | {
            path
            for path in tests
            if not _is_in_tests_folder(path) and b"workflow.defn" in self.tree.source(path)
            if not re.search(rb"def test|pytest|unittest", self.tree.source(path))
        }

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
                is_worker = self.tree.resolve(module, call.func) == _WORKER
                for option in call.keywords:
                    if option.arg in ("workflows", "activities") or (is_worker and not option.arg):
                        names += self.listed(module, option.value) if is_worker else [None]
        return set(filter(None, names)) if names and all(names) else None

    def worker_calls(self) -> Iterator[tuple[Symbol, ast.Call]]:
        """The calls outside tests that may build a worker, each with the code that it is in."""
        files = (path for path in self.tree.files if not _is_of_tests(path))
        for module in self.tree.modules_matching(rb"Worker|\bworkflows\s*=", files):
            for statement in module.node.body:
                place = Symbol(module, "", statement)
                for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
                    called = self.tree.resolve(module, call.func)
                    lists = any(one.arg == "workflows" for one in call.keywords)
                    if called == _WORKER or (lists and called != "temporalio.worker.Replayer"):
                        yield place, call

    def listed(self, module: Module, node: ast.AST) -> Iterator[str | None]:
        """The Python names in a worker's list, with None for what reading cannot tell."""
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
        for module in self.tree.modules_matching(pattern, files):
            yield from symbols_in(module)

    def _read(self, files: set[str]) -> None:
        real = {(one.kind, one.name) for one in (*self.workflows, *self.activities)}
        for symbol in self._symbols_near(self._own.learn(files) + b"|boundInterceptor", files):
            if any(map(_INTERCEPTOR.fullmatch, self.tree.outside_bases(symbol))):
                self.interceptors.append(symbol)
            found = self.of(symbol) or self._wrapped(symbol)
            if found and (found.kind, found.name) not in real:
                self.workflows += [found] if found.kind == "workflow" else []
                self.activities += [found] if found.kind == "activity" else []

    def _kind(self, module: Module, decorator: ast.expr) -> str | None:
        name = decorator.func if isinstance(decorator, ast.Call) else decorator
        return KINDS.get(str(self.tree.resolve(module, name)))

    def _decorated(self, symbol: Symbol, decorator: ast.expr) -> Definition | None:
        kind = self._kind(symbol.module, decorator)
        if kind is None:
            own = self._own.applied(symbol.module, decorator)
            return self._named(own[0], symbol, own[1]) if own else None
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
        spelling = ast.unparse(written) if written else ""
        return Definition(kind, symbol.name, symbol, is_name_known=name is None, spelling=spelling)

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


def kept_beside_tests(
    old: Definitions, new: Definitions
) -> Iterator[tuple[Definition, Definition]]:
    """Each such workflow in both revisions. One that went is taken to have gone with its test."""
    after = {(one.symbol.module.path, one.name): one for one in new.beside_tests}
    for one in old.beside_tests:
        if successor := after.get((one.symbol.module.path, one.name)):
            yield one, successor


def defined_workflows(copy: Path) -> set[str]:
    """The workflow types in the source, as far as reading it can tell."""
    return {one.name for one in Definitions(copy).workflows if one.is_name_known} - {DYNAMIC}


def _is_of_tests(file: str) -> bool:
    return is_test_module(Path(file).stem) or _is_in_tests_folder(file)


def _is_in_tests_folder(file: str) -> bool:
    return not {"test", "tests"}.isdisjoint(Path(file).parent.parts)
