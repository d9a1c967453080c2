"""The activities and workflows that a project defines, whether or not a test registers them."""

from __future__ import annotations

import ast
import functools
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

from tenantkit.model.source import is_test_module
from tenantkit.sdk.definitions import signature_of
from tenantkit.sdk.private import workflow_definition
from tenantkit.sdk.source_lines import is_projects

_MOST_FOLDERS = 5000


@dataclass
class Written:
    """What the source files define, of activities or of workflows."""

    names: set[str] = field(default_factory=set)
    outside_tests: set[str] = field(default_factory=set)
    may_have_any: bool = False
    """Whether there is a dynamic one, or one whose name cannot be read."""


class Definitions:
    """Looks at the project only when a step is not in the recording."""

    def __init__(self, workflows: Iterable[type], activities: Iterable[Any] = ()) -> None:
        workflows = list(workflows)
        self._registered = [*workflows, *activities]
        self.are_workflows_in_tests = all(map(_is_in_a_test, workflows))
        modules = (sys.modules.get(flow.__module__) for flow in workflows)
        files = (getattr(module, "__file__", None) or "<" for module in modules)
        self._roots = frozenset(_project_of(Path(file)) for file in files if is_projects(file))

    def loaded(self, name: str, *, workflow: bool) -> list[Any]:
        """The definitions under this name that are imported: the real ones, or else the mocks."""
        found = [
            one
            for one in (*self._registered, *self._imported)
            if (signature := signature_of(one))
            and (signature.name, signature.is_workflow) == (name, workflow)
        ]
        return [one for one in found if not _is_in_a_test(one)] or found

    def is_missing(self, name: str, *, workflow: bool) -> bool:
        """Whether nothing in the project can be this step."""
        signatures = filter(None, map(signature_of, self._registered))
        is_dynamic = any(s.name is None and s.is_workflow == workflow for s in signatures)
        if is_dynamic or not self._roots or self.loaded(name, workflow=workflow):
            return False
        written = self.written(workflow=workflow)
        return not written.may_have_any and name not in written.names

    def written(self, *, workflow: bool) -> Written:
        """What the project's files define."""
        return _written(self._roots)[workflow]

    @functools.cached_property
    def _imported(self) -> list[Any]:
        """Only functions and classes are asked anything, since a lazy object would wake."""
        spaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
        own = (space for space in spaces if is_projects(str(space.get("__file__") or "<")))
        values = [value for space in own for value in list(space.values())]
        classes = {id(value): value for value in values if issubclass(type(value), type)}
        values += [member for owner in classes.values() for member in vars(owner).values()]
        functions = {id(value): value for value in values if type(value) is FunctionType}
        return [one for one in (*classes.values(), *functions.values()) if signature_of(one)]


def count_problem(definition: Any, count: int) -> str | None:
    """Why a step cannot be called with this many arguments, if it cannot."""
    flow = workflow_definition(definition)
    # A decorator may pass arguments of its own to what it wraps.
    signature = inspect.signature(flow.run_fn if flow else definition, follow_wrapped=False)
    is_unbound = next(iter(signature.parameters), "") in ("self", "cls")
    try:
        signature.bind(*[None] * (count + is_unbound))
    except TypeError as error:
        return str(error)
    return None


def _is_in_a_test(definition: Any) -> bool:
    module = sys.modules.get(getattr(definition, "__module__", ""))
    return is_test_module(Path(getattr(module, "__file__", None) or "").stem)


def _project_of(file: Path) -> Path:
    """A repository may hold several packages, each with a worker of its own."""
    folders = file.absolute().parents
    around = [folder for folder in folders if (folder / ".git").exists()]
    around += [folder for folder in reversed(folders) if (folder / "pyproject.toml").is_file()]
    return next(iter(around), Path.cwd() if Path.cwd() in folders else folders[0])


@functools.cache
def _written(roots: frozenset[Path]) -> dict[bool, Written]:
    """For workflows, and for activities."""
    found = {True: Written(), False: Written()}
    texts: dict[str, set[str]] = {}
    indirect: list[tuple[Written, str]] = []
    try:
        files = {file: file.read_bytes() for root in roots for file in _files_in(root)}
    except OSError:
        return {True: Written(may_have_any=True), False: Written(may_have_any=True)}
    for file in (file for file, text in files.items() if b"defn" in text):
        for is_workflow, name in _defined_in(_parsed(files[file])):
            written = found[is_workflow]
            if isinstance(name, str):
                written.names.add(name)
                written.outside_tests |= set() if is_test_module(file.stem) else {name}
            elif isinstance(name, ast.Name | ast.Attribute):
                indirect.append((written, name.id if isinstance(name, ast.Name) else name.attr))
            else:
                written.may_have_any = True
    for written, constant in indirect:
        if constant not in texts:
            assignment = re.compile(rf"""\b{constant}\b[^=\n(]*=\s*["']([^"'\n]+)["']""".encode())
            matches = (match for text in files.values() for match in assignment.findall(text))
            texts[constant] = {match.decode(errors="replace") for match in matches}
        written.names |= texts[constant]
        written.outside_tests |= texts[constant]
        written.may_have_any |= not (texts[constant] and constant.isupper())
    return found


def _files_in(root: Path) -> Iterator[Path]:
    for count, (folder, folders, names) in enumerate(os.walk(root)):
        if count > _MOST_FOLDERS:
            raise OSError(f"{root} is too large to search")
        is_foreign = "pyvenv.cfg" in names or folder.endswith(("-packages", "node_modules"))
        folders[:] = [] if is_foreign else [f for f in folders if not f.startswith((".", "__"))]
        files = (Path(folder, name) for name in names if name.endswith(".py") and not is_foreign)
        yield from filter(Path.is_file, files)


def _parsed(text: bytes) -> ast.AST:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        # It may be for a newer Python, and define anything.
        return ast.parse("activity.defn(dynamic=True); workflow.defn(dynamic=True)")


def _defined_in(tree: ast.AST) -> Iterator[tuple[bool, object]]:
    """Whether each is a workflow, and its name, or the expression that gives that."""
    decorators = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for decorator in filter(_is_defn, node.decorator_list):
                decorators.add(decorator)
                yield isinstance(node, ast.ClassDef), _name_in(decorator, node.name)
        elif isinstance(node, ast.Call) and node not in decorators and _is_defn(node):
            yield "workflow" in ast.unparse(node.func), _name_in(node, None)
        elif isinstance(node, ast.alias) and node.name == "defn" and node.asname:
            yield from ((True, None), (False, None))


def _is_defn(node: ast.expr) -> bool:
    target = node.func if isinstance(node, ast.Call) else node
    return str(getattr(target, "attr", getattr(target, "id", ""))).endswith("defn")


def _name_in(decorator: ast.expr, default: str | None) -> object:
    options = {word.arg: word.value for word in getattr(decorator, "keywords", ())}
    if "dynamic" in options or None in options:
        return None
    name = options.get("name", default)
    return name.value if isinstance(name, ast.Constant) else name
