"""The Python files of a repository, parsed on demand, and what their names refer to."""

from __future__ import annotations

import ast
import functools
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

Function = ast.FunctionDef | ast.AsyncFunctionDef
BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_NEVER_OURS = {*sys.stdlib_module_names, "temporalio", "pydantic"}


@dataclass(eq=False, repr=False)
class Module:
    """A file. One that does not parse, and a namespace package, are empty."""

    path: str
    node: ast.Module
    names: dict[str, Symbol] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    """The dotted name behind each imported one. A relative import keeps its dots."""
    star_imports: list[str] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Symbol:
    """A function, a class, or a variable of a module or a class."""

    module: Module
    name: str
    node: ast.stmt
    owner: Symbol | None = None
    members: dict[str, Symbol] = field(default_factory=dict)
    values: list[ast.AST] = field(default_factory=list)
    """For a variable, what is assigned to it and the statements that then modify it."""

    @property
    def qualified_name(self) -> str:
        """Its name, after those of its classes."""
        return f"{self.owner.qualified_name}.{self.name}" if self.owner else self.name

    @property
    def identity(self) -> str:
        """What names it in both revisions, unless it moved."""
        return f"{self.module.path}:{self.qualified_name}"

    @property
    def location(self) -> str:
        """Its `file:line`."""
        return f"{self.module.path}:{self.node.lineno}"


Target = Module | Symbol | str | None
"""What an expression names. A string is a dotted name from outside the repository."""


class Tree:
    """A copy of a repository."""

    def __init__(self, root: Path) -> None:
        self.root = root
        every = set(_files(root))
        self.files = {file for file in every if file.endswith(".py")}
        self.data = every - self.files
        self.unreadable: dict[str, int] = {}
        """The files that were needed and do not parse, with the line at fault."""
        self._modules: dict[str, Module] = {}
        self._lineages: dict[Symbol, list[Symbol]] = {}
        self._functions: dict[str, list[Symbol]] = {}
        self._by_name: dict[str, set[PurePosixPath]] = {}
        for file in self.files:
            path = PurePosixPath(file).with_suffix("")
            for one in (path, *path.parents):
                self._by_name.setdefault(one.name, set()).add(one)

    def source(self, path: str) -> bytes:
        """A file's content, which is empty if there is no such file."""
        return (self.root / path).read_bytes() if path in self.files else b""

    def module(self, path: str) -> Module:
        """The file at a path relative to the root."""
        if path not in self._modules:
            module = self._modules[path] = Module(path, self._parse(path))
            _bind(module, module.node.body, None)
            _bind_imports(module)
        return self._modules[path]

    def modules_matching(self, pattern: bytes, files: Iterable[str]) -> Iterator[Module]:
        """Those of the files that match, so that no other file is parsed."""
        return (
            self.module(path) for path in sorted(files) if re.search(pattern, self.source(path))
        )

    def functions_named(self, name: str) -> list[Symbol]:
        """In any file, class or function."""
        if name not in self._functions:
            modules = self.modules_matching(rb"def %s\b" % name.encode(), self.files)
            self._functions[name] = [s for m in modules for s in symbols_in(m) if s.name == name]
        return self._functions[name]

    def assigned(self, user: Symbol, node: ast.AST) -> list[tuple[Symbol, ast.AST]]:
        """The values that the source gives to a variable or attribute, with where each stands."""
        match node:
            case ast.Attribute(ast.Name("self" | "cls"), name) if user.owner:
                members = [m for cls in self.lineage(user.owner) for m in cls.members.values()]
                shared = [(m, value) for m in members if m.name == name for value in m.values]
                key = f"self.{name}"
                return shared + [(m, v) for m in members for v in _assignments(m.node).get(key, ())]
            case ast.Name(name) if name in _assignments(user.node):
                return [(user, value) for value in _assignments(user.node)[name]]
        found = self.resolve(user.module, node)
        return [(found, value) for value in found.values] if isinstance(found, Symbol) else []

    def resolve(self, module: Module, node: ast.AST, seen: tuple[object, ...] = ()) -> Target:
        """What a name or a chain of attributes refers to, through imports and aliases."""
        if isinstance(node, ast.Name):
            return self._global(module, node.id, seen) or node.id
        if isinstance(node, ast.Attribute):
            return self._attribute(self.resolve(module, node.value, seen), node.attr, seen)
        return None

    def constant(self, module: Module, node: ast.AST, depth: int = 10) -> object:
        """The value of a literal, or of a constant that holds one. Otherwise `...`."""
        match node:
            case ast.Constant(value):
                return value
            case ast.FormattedValue(part, -1, None):
                return self.constant(module, part, depth)
            case ast.JoinedStr(parts):
                return self._joined(module, parts, depth)
            case ast.BinOp(left, ast.Add(), right):
                return self._joined(module, [left, right], depth)
        if isinstance(node, ast.Attribute) and node.attr == "value":
            node = node.value
        found = self.resolve(module, node)
        if isinstance(found, Symbol) and len(found.values) == 1 and depth:
            return self.constant(found.module, found.values[0], depth - 1)
        return ...

    def bases(self, cls: Symbol) -> list[Target]:
        """A class's direct bases, without their type arguments."""
        written = cls.node.bases if isinstance(cls.node, ast.ClassDef) else []
        plain = (base.value if isinstance(base, ast.Subscript) else base for base in written)
        return [self.resolve(cls.module, base) for base in plain]

    def lineage(self, cls: Symbol) -> list[Symbol]:
        """A class and its ancestors in the repository, each before its own bases."""
        if cls not in self._lineages:
            self._lineages[cls] = [cls]  # A class may extend an import of its own name.
            bases = (base for base in self.bases(cls) if isinstance(base, Symbol))
            every = [cls, *(one for base in bases for one in self.lineage(base))]
            self._lineages[cls] = list(dict.fromkeys(every[::-1]))[::-1]
        return self._lineages[cls]

    def outside_bases(self, cls: Symbol) -> set[str]:
        """The dotted names of its ancestors from other packages."""
        return {b for one in self.lineage(cls) for b in self.bases(one) if isinstance(b, str)}

    def members(self, cls: Symbol) -> dict[str, Symbol]:
        """A class's members, with those that it inherits."""
        return {k: v for one in reversed(self.lineage(cls)) for k, v in one.members.items()}

    def _joined(self, module: Module, parts: list[ast.expr], depth: int) -> object:
        values = [self.constant(module, part, depth) for part in parts]
        texts = [value for value in values if isinstance(value, str)]
        return "".join(texts) if texts == values else ...

    def _parse(self, path: str) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.source(path))
        except (SyntaxError, ValueError, RecursionError) as error:
            self.unreadable[path] = getattr(error, "lineno", None) or 1
            return ast.Module([], [])

    def _global(self, module: Module, name: str, seen: tuple[object, ...]) -> Target:
        if (module, name) in seen:
            return None
        seen = (*seen, (module, name))
        if symbol := module.names.get(name):
            is_alias = len(symbol.values) == 1
            return (is_alias and self.resolve(module, symbol.values[0], seen)) or symbol
        if name in module.imports:
            return self._imported(module, module.imports[name], seen)
        starred = (self._imported(module, one, seen) for one in module.star_imports)
        found = (self._global(one, name, seen) for one in starred if isinstance(one, Module))
        return next(filter(None, found), None)

    def _attribute(self, of: Target, name: str, seen: tuple[object, ...]) -> Target:
        if isinstance(of, Module):
            path = PurePosixPath(of.path)
            is_package = path.stem == "__init__" and path.parent / name in self._named(name)
            return self._global(of, name, seen) or (
                self._module_at(path.parent / name) if is_package else None
            )
        if isinstance(of, Symbol):
            return self.members(of).get(name)
        return of and f"{of}.{name}"

    def _imported(self, module: Module, dotted: str, seen: tuple[object, ...]) -> Target:
        names = [name for name in dotted.split(".") if name]
        found: Target
        if level := len(dotted) - len(dotted.lstrip(".")):
            folders = PurePosixPath(module.path).parents
            found = self._module_at(folders[level - 1]) if level <= len(folders) else None
            return self._descend(found, names, seen)
        for place in self._places(module, names[0]):
            if found := self._descend(self._module_at(place), names[1:], seen):
                return found
        return dotted

    def _descend(self, found: Target, names: list[str], seen: tuple[object, ...]) -> Target:
        for name in names:
            found = self._attribute(found, name, seen)
        return found

    def _places(self, importer: Module, name: str) -> list[PurePosixPath]:
        """Where a top-level import may be, likeliest first, since the import path is unknown."""

        def rank(place: PurePosixPath) -> tuple[bool, bool, int, PurePosixPath]:
            is_inner = str(place.parent / "__init__.py") in self.files
            shared = set(place.parents) & set(PurePosixPath(importer.path).parents)
            return f"{place}.py" == importer.path, is_inner, -len(shared), place

        return [] if name in _NEVER_OURS else sorted(self._named(name), key=rank)

    def _named(self, name: str) -> set[PurePosixPath]:
        return self._by_name.get(name, set())

    def _module_at(self, place: PurePosixPath) -> Module:
        file = f"{place}.py"
        return self.module(file if file in self.files else str(place / "__init__.py"))


def statements_in(scope: ast.AST) -> list[ast.AST]:
    """At any depth, outermost first. It is several times quicker than `ast.walk`."""
    found = [scope]
    for node in found:
        found += (inner for name in BLOCKS for inner in getattr(node, name, ()))
    return found


def symbols_in(module: Module) -> Iterator[Symbol]:
    """All of a module's symbols, and the functions inside its functions."""
    known = list(module.names.values())
    for symbol in known:
        known += symbol.members.values()
    yield from known
    nodes = {symbol.node for symbol in known}
    for node in statements_in(module.node):
        if isinstance(node, Function) and node not in nodes:
            yield Symbol(module, node.name, node)


@functools.lru_cache(maxsize=1024)
def _assignments(function: ast.AST) -> dict[str, list[ast.AST]]:
    """By the text of their target. A parameter stands for its own value."""
    found: dict[str, list[ast.AST]] = {}
    for node in ast.walk(function) if isinstance(function, Function) else ():
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                found.setdefault(ast.unparse(target), []).append(value)
            case ast.arg(name):
                found.setdefault(name, []).append(node)
    return found


def _files(root: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        if "pyvenv.cfg" in names:
            folders.clear()
        folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
        files = (Path(folder, name) for name in names)
        yield from (file.relative_to(root).as_posix() for file in files if file.is_file())


def _bind(module: Module, body: list[ast.stmt], owner: Symbol | None) -> None:
    names = owner.members if owner else module.names
    for node in _in_scope(body):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                # A property's setter has its getter's name.
                name = f"{node.name}=" if _is_setter(node) else node.name
                symbol = names[name] = Symbol(module, name, node, owner)
                if isinstance(node, ast.ClassDef):
                    _bind(module, node.body, symbol)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) if name in names:
                names[name].values += [node] if names[name].values else []
            case ast.With(items):
                for item in items:
                    for name in _assigned(item.optional_vars) if item.optional_vars else ():
                        symbol = names.setdefault(name, Symbol(module, name, node, owner))
                        symbol.values.append(item.context_expr)
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    is_plain = isinstance(target, ast.Name) and not isinstance(node, ast.AugAssign)
                    value = node.value if is_plain else node
                    for name in _assigned(target):
                        if isinstance(target, ast.Subscript) and name not in names:
                            continue
                        symbol = names.setdefault(name, Symbol(module, name, node, owner))
                        symbol.values += [value] if value else []


def _is_setter(node: Function | ast.ClassDef) -> bool:
    return any(isinstance(d, ast.Attribute) and d.attr == "setter" for d in node.decorator_list)


def _assigned(target: ast.expr) -> list[str]:
    match target:
        case ast.Name(name) | ast.Subscript(ast.Name(name)):
            return [name]
        case ast.Tuple(parts) | ast.List(parts):
            return [name for part in parts for name in _assigned(part)]
    return []


def _in_scope(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements, with those under `if`, `try` and `with`, apart from a script's own."""
    for node in body:
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            continue
        if not isinstance(node, Function | ast.ClassDef):
            for part in ("body", "orelse", "finalbody"):
                yield from _in_scope(getattr(node, part, []))


def _bind_imports(module: Module) -> None:
    """Imports inside functions count as the module's, unless it has one of that name."""
    for node in statements_in(module.node):
        if isinstance(node, ast.Import):
            for alias in node.names:
                dotted = alias.name if alias.asname else alias.name.partition(".")[0]
                module.imports.setdefault(alias.asname or dotted, dotted)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            for alias in node.names:
                if alias.name == "*":
                    module.star_imports.append(prefix)
                else:
                    module.imports.setdefault(alias.asname or alias.name, prefix + alias.name)
