"""Whether the new code still has every name that the base has, and takes what it could send."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tenantkit.model.verdict import Finding
from tenantkit.upgrade.changes import UNREACHED
from tenantkit.upgrade.source.definitions import (
    DYNAMIC,
    Definition,
    Definitions,
    kept_beside_tests,
    successors,
)
from tenantkit.upgrade.source.reach import Reach, Reader
from tenantkit.upgrade.source.shapes import Hint, is_object, misfit
from tenantkit.upgrade.source.tree import Function, Symbol, symbols_in

_CODE = "upgrade/signature"


def compare_signatures(old: Path, new: Path, *, unaffected: Collection[str] = ()) -> list[Finding]:
    """The violations and doubts, given the workflow types whose runs never meet the new code."""
    before = Definitions(old)
    comparison = _Comparison(before, Definitions(new, like=before), unaffected)
    return list(dict.fromkeys(comparison.findings()))


class _Comparison:
    def __init__(self, old: Definitions, new: Definitions, unaffected: Collection[str]) -> None:
        self._old, self._new, self._unaffected = old, new, unaffected
        self._affected = [one for one in old.workflows if one.name not in unaffected]
        self._pinned = [one for one in old.workflows if one.name in unaffected]
        kept = [one for was in self._affected for one in successors(was, new.workflows)]
        self._awaited = {one.symbol for reach in _reaches(new, kept) for one in reach.named}
        """Those whose results a replay decodes by their annotation. A call by name does not."""

    def findings(self) -> Iterator[Finding]:
        for workflow in self._affected:
            yield from self._workflow(workflow, self._new.workflows)
        for old, new in kept_beside_tests(self._old, self._new):
            if old.name not in self._unaffected:
                yield from map(_doubted, self._workflow(old, [new]))
        for activity in self._activities():
            label = f"the activity {activity.name}"
            yield from self._compare(label, activity, self._new.activities)

    def _activities(self) -> list[Definition]:
        """Without those that only unaffected workflows call."""
        if not self._pinned:
            return self._old.activities
        pinned, others = (self._tokens_in(one) for one in (self._pinned, self._affected))
        spared = pinned - others
        return [a for a in self._old.activities if self._affected and ascii(a.name) not in spared]

    def _tokens_in(self, workflows: list[Definition]) -> set[object]:
        reaches = _reaches(self._old, workflows)
        steps = (step for one in reaches for f in one.functions.values() for step in f.steps)
        return {token for step in steps for token in step.tokens}

    def _workflow(self, old: Definition, among: Sequence[Definition]) -> Iterator[Finding]:
        label = f"the workflow {old.name}"
        yield from self._compare(label, old, among)
        for new in successors(old, among)[:1]:
            methods = self._new.methods(new)
            bases = self._new.tree.outside_bases(new.symbol)
            may_inherit = bases - self._old.tree.outside_bases(old.symbol) - {"abc.ABC", "object"}
            for method in self._old.methods(old):
                if method.kind == "init" or (may_inherit and not successors(method, methods)):
                    continue
                own = f"the {method.kind} {method.name} of {old.name}"
                yield from self._compare(label if method.kind == "run" else own, method, methods)

    def _compare(
        self, label: str, old: Definition, among: Sequence[Definition]
    ) -> Iterator[Finding]:
        found = successors(old, among)
        if not found and self._is_gone(old, among):
            yield Finding(_CODE, f"{label} was removed or renamed", location=old.symbol.location)
        elif _may_be_renamed(old, found, among):
            message = f"{label} has a computed name, which may be gone"
            yield _doubted(Finding(_CODE, message, location=old.symbol.location))
        if misfitting := self._misfitting(label, old, found, strict=False):
            yield misfitting
        elif found and self._is_unregistered(old, found):
            message = f"{label} was removed from the workers that the project builds"
            yield Finding(_CODE, message, location=found[0].symbol.location)
        elif misfitting := self._misfitting(label, old, found, strict=True):
            yield _doubted(misfitting)

    def _misfitting(
        self, label: str, old: Definition, found: Sequence[Definition], *, strict: bool
    ) -> Finding | None:
        reasons = [next(self._misfits(old.function, new.function, strict), None) for new in found]
        if not (reasons and all(reasons)):
            return None
        return Finding(_CODE, f"{label} {reasons[0]}", location=found[0].function.location)

    def _is_unregistered(self, old: Definition, found: Sequence[Definition]) -> bool:
        """Tests build workers of their own, so no replay shows it."""
        was, now = self._old.registered, self._new.registered
        if old.kind not in ("workflow", "activity") or was is None or now is None:
            return False
        return old.symbol.name in was and now.isdisjoint(one.symbol.name for one in found)

    def _is_gone(self, old: Definition, among: Sequence[Definition]) -> bool:
        """Whether it is certain that nothing answers to its name."""
        path = old.symbol.module.path
        if not old.is_name_known or path in self._new.tree.unreadable:
            return False
        for new in (one for one in among if one.kind == old.kind):
            is_near = new.symbol.name == old.symbol.name or new.symbol.module.path == path
            if new.name == DYNAMIC or (is_near and not new.is_name_known):
                return False
        return not self._has_own_decorator(old.symbol)

    def _has_own_decorator(self, old: Symbol) -> bool:
        """Whether it now has a decorator of the project's that may apply Temporal's, unread."""
        module = self._new.tree.module(old.module.path)
        namesakes = (
            s.node for s in symbols_in(module) if s.name == old.name and not self._new.of(s)
        )
        marks = (mark for node in namesakes for mark in getattr(node, "decorator_list", ()))
        found = (self._new.tree.resolve(module, getattr(mark, "func", mark)) for mark in marks)
        return any(isinstance(one, Symbol) and "defn" in ast.unparse(one.node) for one in found)

    def _misfits(self, old: Symbol, new: Symbol, strict: bool) -> Iterator[str]:
        if not isinstance(old.node, Function) or not isinstance(new.node, Function):
            return
        was, now = Hint(self._old.tree, old.module, None), Hint(self._new.tree, new.module, None)
        sent, taken = _parameters(old.node), _parameters(new.node)
        least = max(len(sent) - len(old.node.args.defaults), 0)
        if len(taken) - len(new.node.args.defaults) > least and not old.node.args.vararg:
            yield f"now requires the argument {taken[least].arg}, which the base may not send"
        if len(sent) > len(taken) and not new.node.args.vararg:
            yield f"takes fewer arguments than the base may send: {len(taken)}, not {len(sent)}"
        for name in sorted(_required_keywords(new.node) - _required_keywords(old.node)):
            yield f"now requires the keyword argument {name}, which Temporal never sends"
        definition = self._new.of(new)
        is_dynamic = definition and definition.name == DYNAMIC
        if old.node.args.vararg and not (new.node.args.vararg or is_dynamic):
            yield f"no longer takes *{old.node.args.vararg.arg}"
        for a, b in zip(sent, taken, strict=False):
            if a.arg != b.arg and a.arg in (one.arg for one in taken):
                yield f"would get as {b.arg} what the base sends as {a.arg}, by its position"
            if reason := misfit(was.at(a.annotation), now.at(b.annotation), strict=strict):
                yield f"no longer takes what the base may send as {b.arg}: {reason}"
            is_decoded = is_object(was.at(a.annotation)) and is_object(now.at(b.annotation))
            if len(sent) < len(taken) and is_decoded and _reads_attribute(new.node, b.arg):
                yield (
                    f"would get {b.arg} as a dict: the SDK ignores annotations when it is sent "
                    "fewer arguments than there are parameters. Add a field with a default instead"
                )
        is_step = definition and definition.kind in ("activity", "run")
        if is_step and not self._awaited.isdisjoint([new, new.owner]):
            # The SDK decodes a result of None whatever the annotation says.
            results = was.at(old.node.returns), now.at(new.node.returns)
            if reason := misfit(*results, allow_none=True, strict=strict):
                yield f"has a result type that recorded results no longer fit: {reason}"


def _doubted(finding: Finding) -> Finding:
    return replace(
        finding,
        code=UNREACHED,
        severity="inconclusive",
        message=f"reading cannot tell whether this breaks a run: {finding.message}",
        likely="keep taking what the base sends. If no open run can be affected, give "
        f"--accept-unreached {finding.location}",
    )


def _may_be_renamed(
    old: Definition, found: Sequence[Definition], among: Sequence[Definition]
) -> bool:
    """Whether nothing computes its name in the same way any more."""
    if old.is_name_known or old.kind not in ("activity", "workflow"):
        return False
    is_kept = any(one.spelling == old.spelling for one in found)
    return not is_kept and all(one.name != DYNAMIC for one in among)


def _parameters(function: Function) -> list[ast.arg]:
    """Those that Temporal fills, by position."""
    every = [*function.args.posonlyargs, *function.args.args]
    return every[1:] if every and every[0].arg in ("self", "cls") else every


def _required_keywords(function: Function) -> set[str]:
    pairs = zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)
    return {parameter.arg for parameter, default in pairs if not default}


def _reads_attribute(function: Function, parameter: str) -> bool:
    """Whether it uses a parameter as an object, without checking or replacing it."""
    source = ast.unparse(function)
    is_guarded = re.search(rf"isinstance\({parameter},|\n *{parameter} = ", source)
    nodes = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    return not is_guarded and any(ast.unparse(node.value) == parameter for node in nodes)


def _reaches(code: Definitions, workflows: list[Definition]) -> Iterator[Reach]:
    reader = Reader(code)
    for workflow in workflows:
        yield Reach(reader, [workflow.symbol], [one.symbol for one in reader.entries(workflow)], {})
