"""The workflow types whose runs stay on the old version, going by the workers outside tests."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tenantkit.upgrade.source.definitions import Definition, Definitions, successors
from tenantkit.upgrade.source.tree import Function, Symbol, Tree

_PINNED = "temporalio.common.VersioningBehavior.PINNED"


def staying_behind(old_copy: Path, new_copy: Path) -> dict[str, str | None]:
    """Those that every old worker pins, to versions that no new worker is known to have.

    Each has None, or the location of a new worker if a computed build id leaves that in doubt.
    """
    tree = Tree(old_copy)
    if not any(b"deployment_config" in tree.source(path) for path in tree.files):
        return {}
    old = Definitions(old_copy)
    new = Definitions(new_copy, like=old)
    before, after = list(_workers(old)), list(_workers(new))
    staying: dict[str, str | None] = {}
    meeting: set[str] = set()
    for workflow in old.workflows:
        was = [one for one in before if one.may_host(workflow)]
        heirs = successors(workflow, new.workflows)
        now = [one for one in after if any(map(one.may_host, heirs))]
        is_pinned = was and all(one.pins(old, workflow) for one in was)
        taken = {None, *(one.version for one in was)} - {...}
        if is_pinned and now and taken.isdisjoint(one.version for one in now):
            is_known = all(one.version is not ... for one in (*was, *now))
            doubt = None if is_known else now[0].location
            staying[workflow.name] = staying.get(workflow.name) or doubt
        else:
            meeting.add(workflow.name)
    return {name: doubt for name, doubt in staying.items() if name not in meeting}


@dataclass(frozen=True)
class _Worker:
    workflows: list[str | None]
    """Their Python names. None stands for any."""
    version: object
    """Its build id, or `...` if that is computed. None unless it is seen to use versioning."""
    pins_by_default: bool
    location: str

    def may_host(self, workflow: Definition) -> bool:
        return None in self.workflows or workflow.symbol.name in self.workflows

    def pins(self, code: Definitions, workflow: Definition) -> bool:
        module = workflow.symbol.module
        marks = getattr(workflow.symbol.node, "decorator_list", ())
        options = (one for mark in marks for one in getattr(mark, "keywords", ()))
        own = [one.value for one in options if one.arg in ("versioning_behavior", None)]
        is_pinned = all(code.tree.resolve(module, one) == _PINNED for one in own)
        is_plain = any(code.is_temporals(module, mark) for mark in marks)
        return bool(self.version) and (is_pinned if own else is_plain and self.pins_by_default)


@dataclass(frozen=True)
class _Value:
    tree: Tree
    place: Symbol
    node: ast.AST

    def followed(self, depth: int = 5) -> _Value:
        """Through variables that are set once, and functions without parameters."""
        origins = self.tree.assigned(self.place, self.node)
        called = self.tree.resolve(self.place.module, getattr(self.node, "func", self.node))
        if isinstance(called, Symbol) and isinstance(called.node, Function):
            results = [n.value or n for n in ast.walk(called.node) if isinstance(n, ast.Return)]
            origins = [] if ast.unparse(called.node.args) else [(called, one) for one in results]
        is_known = depth and len(origins) == 1
        return _Value(self.tree, *origins[0]).followed(depth - 1) if is_known else self

    def argument(self, name: str, position: int) -> _Value:
        """Of a call of one of the SDK's classes. Anything else gives `...`."""
        given: list[ast.expr] = []
        if isinstance(call := self.node, ast.Call):
            given = [one.value for one in call.keywords if one.arg == name] or call.args[position:]
            is_sdks = str(self.tree.resolve(self.place.module, call.func)).startswith("temporalio.")
            given = given if is_sdks else []
        return _Value(self.tree, self.place, given[0] if given else ast.Constant(...)).followed()

    def constant(self) -> object:
        return self.tree.constant(self.place.module, self.node)


def _workers(code: Definitions) -> Iterator[_Worker]:
    for place, call in code.worker_calls():
        config = _Value(code.tree, place, call).argument("deployment_config", len(call.args))
        build = config.argument("version", 0).argument("build_id", 1).constant()
        is_on = config.argument("use_worker_versioning", 1).constant() is True
        default = config.argument("default_versioning_behavior", 2)
        lists = [one.value for one in call.keywords if one.arg in ("workflows", None)]
        yield _Worker(
            [name for one in lists for name in code.listed(place.module, one)],
            build if is_on else None,
            code.tree.resolve(default.place.module, default.node) == _PINNED,
            f"{place.module.path}:{call.lineno}",
        )
