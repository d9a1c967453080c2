"""Repeating a test's statement that stores something without a call of the project's own."""

from __future__ import annotations

import ast
import collections
import inspect
import io
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from tenantkit.draft.calls import Made
from tenantkit.draft.code import (
    FOLDER,
    Code,
    Names,
    attribute,
    called,
    fill,
    joined,
    listing,
    literal,
    unknown,
)
from tenantkit.draft.expressions import Expressions
from tenantkit.draft.stand_ins import Scope
from tenantkit.runtime.state.variables import is_project_module, variables_of
from tenantkit.sdk.source_lines import is_sdks

_COLLECTIONS = (dict, list, set, collections.deque, type(os.environ))
_FILLS = ("add", "append", "appendleft", "extend", "insert", "setdefault", "update", "clear")
_MAKES_FILES = re.compile(r"write_(text|bytes)|touch|mkdir|makedirs|copy(2|file|tree)?")
_STORES = re.compile(
    r"a?(execute\w*|exec_driver_sql|add(_all)?|(\w+_)?create(_all|_bucket|_table)?|save|merge"
    r"|(in|up)sert\w*|[hm]?set(ex)?|[sz]add|[lr]push|put(_\w+)?|upload\w*)"
)
# What these mock is stubbed.
_HTTP_MOCKS = ("responses", "respx", "aioresponses")
_MISSING = object()


class Statement:
    """An assignment into an object of the platform's, a new file, or a library's write."""

    def __init__(self, made: Made, code: Expressions, names: Names) -> None:
        self._node: ast.stmt = made.result
        self._is_undone = False
        match self._node:
            case ast.Expr(ast.Call(ast.Attribute(_, "setitem"), [owner, key, value])):
                self._node, self._is_undone = ast.Assign([ast.Subscript(owner, key)], value), True
        self._variables, self._code, self._names = made.arguments, code, names

    def holders(self) -> Iterator[object]:
        """The objects that it changes or calls, each from the variable on."""
        match self._node:
            case ast.Assign([ast.Attribute(owner) | ast.Subscript(owner)]):
                yield from self._chain(owner)
            case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method in _FILLS:
                yield from self._chain(owner)
            case ast.Expr(
                ast.Await(ast.Call(ast.Attribute(owner, method)))
                | ast.Call(ast.Attribute(owner, method))
            ):
                chain = list(self._chain(owner))
                yield from chain if chain and _own_method(chain[-1], method) else ()

    @property
    def replaces(self) -> bool:
        """Whether it sets an attribute, so that a second one would undo the first."""
        return isinstance(getattr(self._node, "targets", [None])[0], ast.Attribute)

    def libraries(self) -> Iterator[str]:
        """Those that it hands something to keep."""
        for node in ast.walk(self._node):
            if isinstance(node, ast.Name) and _is_open_for_writing(self._variables.get(node.id)):
                yield "io"
            match node:
                case ast.Call(ast.Attribute(ast.Call(ast.Name("open")), "write")):
                    yield "io"
                case ast.Call(ast.Attribute(owner, method)) if _STORES.fullmatch(method):
                    chain = list(self._chain(owner))
                    if not (chain and inspect.isfunction(_own_method(chain[-1], method))):
                        yield from (name for one in chain for name in _libraries_of(one))

    def written(self) -> Code | None:
        """None if it changes nothing of the platform's."""
        holders = list(self.holders())
        is_platforms = bool(holders) and self._is_platforms(holders[0])
        match self._node:
            case ast.Expr(ast.Call(ast.Attribute(owner, method)) as call):
                if _MAKES_FILES.fullmatch(method):
                    return self._file(call, owner, method)
                if is_platforms and any(isinstance(one, _COLLECTIONS) for one in holders[-1:]):
                    return self._call(attribute(self._place(owner), method), call)
            case ast.Assign([ast.Subscript(owner, key)], value) if is_platforms:
                if holders[-1] is os.environ:
                    name = literal(str(self._value(key)))
                    given = fill(
                        "{{{}: {}}}", name, self._of(value, str(self._value(key)), Scope.WORLD)
                    )
                    return self._patch("dict", literal("os.environ"), given)
                place = fill("{}[{}]", self._place(owner), self._of(key, "id"))
                given = self._of(value, "value")
                if self._is_undone and not joined([place, given]).uses("case"):
                    entry = fill("{{{}: {}}}", self._of(key, "id"), given)
                    return self._patch("dict", self._place(owner), entry)
                if given.uses("case") and not place.uses("case") and given.text.startswith("{"):
                    # Each case adds its own, beside those of earlier ones.
                    own = fill("{}.setdefault({}, {{}})", self._place(owner), self._of(key, "id"))
                    return called(fill("{}.update", own), given)
                return fill("{} = {}", place, given)
            case ast.Assign([ast.Attribute(owner, name)], value) if is_platforms:
                given = self._of(value, name, Scope.WORLD)
                if given.uses("tenant"):
                    return unknown(name)
                return self._patch("object", self._place(owner), literal(name), given)
        return None

    def _is_platforms(self, root: object) -> bool:
        """A mock is made again as the test left it, and needs no statement."""
        if inspect.ismodule(root):
            return root is os or is_project_module(root.__name__)
        if inspect.isclass(root):
            return is_project_module(root.__module__)
        return root is os.environ or (
            self._code.has(root) and not hasattr(type(root), "mock_calls")
        )

    def _patch(self, kind: str, *given: Code) -> Code:
        """It is undone after the scenario, for the sake of the project's other tests."""
        patch = attribute(self._names.imported("unittest.mock", "patch"), kind)
        more = [("create", Code("True"))] * (kind == "object")
        return fill("stack.enter_context({})", called(patch, *given, named=more))

    def _file(self, call: ast.Call, owner: ast.expr, method: str) -> Code | None:
        target = self._value(owner)
        if not (
            isinstance(target, PurePath) or getattr(target, "__name__", "") in ("os", "shutil")
        ):
            return None
        if method in ("mkdir", "makedirs") and not any(k.arg == "exist_ok" for k in call.keywords):
            again = ast.keyword("exist_ok", ast.Constant(True))
            call = ast.Call(call.func, call.args, [*call.keywords, again])
            method = "mkdir" if isinstance(target, PurePath) else "makedirs"
        code = self._call(attribute(self._code.of(target, "path", Scope.SEED), method), call)
        return code if FOLDER.text in code.text else unknown("a file")

    def _place(self, node: ast.expr) -> Code:
        match node:
            case ast.Attribute(owner, name) if not self._code.has(self._value(node)):
                return attribute(self._place(owner), name)
            case ast.Subscript(owner, key):
                return fill("{}[{}]", self._place(owner), self._of(key, "id"))
        return self._of(node, "store", Scope.WORLD)

    def _call(self, function: Code, call: ast.Call, scope: Scope = Scope.SEED) -> Code:
        if any(one.arg is None for one in call.keywords):
            return unknown("arguments")
        named = [(str(k.arg), self._of(k.value, str(k.arg), scope)) for k in call.keywords]
        return called(function, *(self._of(one, "value", scope) for one in call.args), named=named)

    def _of(self, node: ast.expr, name: str, scope: Scope = Scope.SEED) -> Code:
        if (value := self._value(node)) is not _MISSING:
            is_setting = name in ("encoding", "mode", "newline") and isinstance(value, str)
            return literal(value) if is_setting else self._code.of(value, name, scope)
        match node:
            case ast.Call(function):
                return self._call(self._of(function, name, Scope.WORLD), node, scope)
            case ast.Attribute(owner, part):
                return attribute(self._of(owner, name, Scope.SEED), part)
            case ast.List(items):
                return listing("[", (self._of(one, name, scope) for one in items), "]")
            case ast.Dict(keys, values) if all(keys):
                pairs = (
                    fill("{}: {}", self._of(key, "id", scope), self._of(one, name, scope))
                    for key, one in zip(filter(None, keys), values, strict=True)
                )
                return listing("{", pairs, "}")
        return unknown(name)

    def _value(self, node: ast.expr) -> Any:
        """What an expression gives, if finding that out calls nothing."""
        if any(isinstance(one, ast.Call | ast.Await | ast.Lambda) for one in ast.walk(node)):
            return _MISSING
        try:
            return eval(ast.unparse(node), dict(self._variables))
        except Exception:
            return _MISSING

    def _chain(self, node: ast.expr) -> Iterator[object]:
        """As far as variables lead. A test's `self` only holds what matters."""
        match node:
            case ast.Name(name) if name in self._variables and name != "self":
                yield self._variables[name]
            case ast.Attribute(owner, name):
                yield from self._chain(owner)
                if name in variables_of(self._value(owner)):
                    yield self._value(node)
            case ast.Subscript(owner) | ast.Call(owner):
                yield from self._chain(owner)


def _is_open_for_writing(value: object) -> bool:
    is_file = isinstance(value, io.IOBase) or type(value).__module__ == "tempfile"
    mode = getattr(value, "mode", "") if is_file else ""
    return bool(set(str(mode)) & set("wax+"))


def _own_method(value: object, name: str) -> object:
    method = inspect.getattr_static(value, name, None)
    return method if is_project_module(getattr(method, "__module__", "")) else None


def _libraries_of(value: object) -> Iterator[str]:
    kinds = inspect.getmro(value if inspect.isclass(value) else type(value))
    for module in [value] if inspect.ismodule(value) else map(inspect.getmodule, kinds):
        file, top = getattr(module, "__file__", None) or "", getattr(module, "__name__", "")
        top = top.partition(".")[0]
        if "-packages" in file and not (is_sdks(file) or "pytest" in top or top in _HTTP_MOCKS):
            yield top
