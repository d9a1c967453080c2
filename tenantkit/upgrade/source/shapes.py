"""The JSON that an annotation stands for, and whether another annotation still accepts it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, starmap

from tenantkit.upgrade.source.constraints import (
    constraints_in,
    keys_of,
    model_constraints,
    tightened,
)
from tenantkit.upgrade.source.tree import Module, Symbol, Tree

_SCALARS = {"str", "int", "float", "bool"}
_TEXTS = {"uuid.UUID", "datetime.datetime", "datetime.date"}
"""Sent as strings, and parsed from only some."""
_WIDER = {
    ("int", "float"),
    ("bool", "int"),
    ("bool", "float"),
    ("datetime.date", "datetime.datetime"),
}
_WIDER |= {(text, "str") for text in _TEXTS}
_ARRAYS = {"list", "set", "frozenset", "deque", "sequence", "iterable", "collection", "tuple"}
_WRAPPERS = {"Annotated", "Required", "NotRequired", "ReadOnly", "Final"}
_STANDARD = re.compile(r"(typing\.|typing_extensions\.|collections\.(abc\.)?|builtins\.)")
_RECORDS = {"pydantic.BaseModel", "TypedDict"}
_OWN_KEYS = re.compile(
    r"alias_generator|model_validator\(mode='(before|wrap)'|root_validator\(pre=True"
)
_OWN_VALUES = re.compile(r"mode='(before|wrap|plain)'|pre=True|(Before|Wrap|Plain)Validator")


@dataclass(frozen=True)
class Hint:
    """An annotation, with the place that gives its names their meaning."""

    tree: Tree
    module: Module
    node: ast.AST | None

    def __str__(self) -> str:
        return ast.unparse(self.node) if self.node else "Any"

    def at(self, node: ast.AST | None) -> Hint:
        """Another annotation in the same module."""
        return Hint(self.tree, self.module, node)

    def name(self) -> str:
        """The outside name that it starts with, without a standard module's."""
        node = self.node.value if isinstance(self.node, ast.Subscript) else self.node
        node = node.func if isinstance(node, ast.Call) else node
        found = self.tree.resolve(self.module, node) if node else None
        return _STANDARD.sub("", found) if isinstance(found, str) else ""


@dataclass(frozen=True)
class _Shape:
    """One alternative of a type. Its kind is `unknown` where reading cannot tell."""

    kind: str
    items: tuple[Hint, ...] = ()
    """The type of every item, or of each position of a tuple."""
    is_fixed: bool = False
    """Whether it has no more items than those."""
    key: Hint | None = None
    """The type of a mapping's keys."""
    record: Symbol | None = None
    values: frozenset[object] = frozenset()
    """The only ones allowed, for a literal or an enum."""


@dataclass(frozen=True)
class _Field:
    hint: Hint
    is_required: bool
    is_always_sent: bool
    has_alias: bool
    symbol: Symbol


def misfit(old: Hint, new: Hint, *, allow_none: bool = False, strict: bool = False) -> str | None:
    """Why some value of the old type is not one of the new type.

    The reason is certain, unless `strict` asks for pydantic's constraints and aliases too.
    """
    return _Fitting(old.tree, new.tree, strict=strict).hints(old, new, allow_none=allow_none)


def is_object(hint: Hint) -> bool:
    """Whether the SDK needs the annotation to make an object, since the JSON alone is a dict."""
    records = (shape.record for shape in _shapes(hint))
    return any(one and "TypedDict" not in _bases(hint.tree, one) for one in records)


class _Fitting:
    def __init__(self, old: Tree, new: Tree, *, strict: bool) -> None:
        self._old, self._new, self._is_strict = old, new, strict
        self._records: dict[tuple[Symbol, Symbol], str | None] = {}
        self._open: set[tuple[Hint, Hint]] = set()

    def hints(self, old: Hint, new: Hint, *, allow_none: bool = False) -> str | None:
        if (old, new) in self._open:  # An alias may contain itself.
            return None
        self._open.add((old, new))
        reason = next(self._reasons(old, new, allow_none), None)
        self._open.remove((old, new))
        return reason

    def _reasons(self, old: Hint, new: Hint, allow_none: bool) -> Iterator[str]:
        if self._is_strict:
            was, now = (constraints_in(one.tree, one.module, one.node) for one in (old, new))
            yield from (f"it now has to satisfy {one}" for one in tightened(was, now))
        accepted = list(_shapes(new))
        if any(shape.kind == "unknown" for shape in accepted):
            return
        for sent in _shapes(old):
            if sent.kind == "unknown" or (sent.kind == "None" and allow_none):
                continue
            alike = [s for s in accepted if s.kind == sent.kind or (sent.kind, s.kind) in _WIDER]
            if not alike or (not sent.values and all(shape.values for shape in alike)):
                yield f"{old} became {new}"
            elif all(shape.values for shape in alike):
                lost = sent.values.difference(*(shape.values for shape in alike))
                yield from (f"{new} no longer has the value {v!r}" for v in sorted(lost, key=repr))
            elif all(reasons := [self._contents(sent, shape) for shape in alike]):
                yield from filter(None, reasons)

    def _contents(self, old: _Shape, new: _Shape) -> str | None:
        if old.is_fixed and new.is_fixed and len(old.items) > len(new.items):
            return f"a tuple of {len(old.items)} items became one of {len(new.items)}"
        if old.key and new.key and _parses_keys(new.key) and (why := self.hints(old.key, new.key)):
            return f"in its keys, {why}"
        if old.items and new.items:
            pairs = zip(old.items, new.items, strict=False)
            every = pairs if old.is_fixed and new.is_fixed else product(old.items, new.items)
            return next(filter(None, starmap(self.hints, every)), None)
        if not old.record or not new.record:
            return None
        pair = old.record, new.record
        if pair not in self._records:
            self._records[pair] = None  # A record may contain itself.
            self._records[pair] = next(self._fields(*pair), None)
        return self._records[pair]

    def _fields(self, old: Symbol, new: Symbol) -> Iterator[str]:
        if self._is_strict:
            yield from self._doubts(old, new)
        source = "".join(ast.unparse(one.node) for one in self._new.lineage(new))
        if _OWN_KEYS.search(source):
            return
        was, now = _fields_of(self._old, old), _fields_of(self._new, new)
        for (before, a), (after, b) in zip(was.items(), now.items(), strict=False):
            is_renamed = before not in now and after not in was and str(a.hint) == str(b.hint)
            if is_renamed and not b.has_alias:
                yield f"the field {before} of {new.name} became {after}, so its value is lost"
        for name, field in now.items():
            if field.has_alias and name not in was:
                continue
            if field.is_required and not (name in was and was[name].is_always_sent):
                yield f"{new.name} now requires the field {name}"
            elif name in was and not _OWN_VALUES.search(source):
                reason = self.hints(was[name].hint, field.hint)
                yield from [f"in {new.name}.{name}, {reason}"] if reason else []
        is_closed = re.search(r"extra ?= ?'forbid'|'extra': 'forbid'", source)
        if is_closed and not any(field.has_alias for field in now.values()):
            yield from (f"{new.name} now refuses the field {n}" for n in was if n not in now)

    def _doubts(self, old: Symbol, new: Symbol) -> Iterator[str]:
        added = tightened(model_constraints(self._old, old), model_constraints(self._new, new))
        yield from (f"{new.name} now has {one}" for one in added)
        was = _fields_of(self._old, old)
        keys = {name: keys_of(self._old, old, field.symbol) for name, field in was.items()}
        for name, field in _fields_of(self._new, new).items():
            taken = keys_of(self._new, new, field.symbol)[1]
            origin = next((one for one in was if keys[one][0] <= taken), None)
            if origin is None:
                if name in was or (field.has_alias and field.is_required):
                    yield f"{new.name}.{name} is now read under another key"
                continue
            a, b = was[origin].symbol, field.symbol
            before = constraints_in(self._old, a.module, a.node)
            for one in tightened(before, constraints_in(self._new, b.module, b.node)):
                yield f"{new.name}.{name} now has to satisfy {one}"


def _parses_keys(key: Hint) -> bool:
    """Keys of every type are sent as text, so a plain `str` takes them all."""
    return all(shape.kind != "str" or shape.values for shape in _shapes(key))


def _shapes(hint: Hint, depth: int = 20) -> Iterator[_Shape]:
    name, node = hint.name(), hint.node
    given = node.slice if isinstance(node, ast.Subscript) else None
    arguments = given.elts if isinstance(given, ast.Tuple) else [given] if given else []
    parts: list[Hint] = []
    match node:
        case ast.Constant(None):
            yield _Shape("None")
        case ast.Constant(str(text)):
            parts = [hint.at(_parsed(text))]
        case ast.BinOp(left, ast.BitOr(), right):
            parts = [hint.at(left), hint.at(right)]
        case _ if name in ("Optional", "Union") and arguments:
            parts = [hint.at(one) for one in arguments]
            yield from [_Shape("None")] if name == "Optional" else []
        case _ if name in _WRAPPERS and arguments:
            parts = [hint.at(arguments[0])]
        case _ if name == "Literal":
            yield from _literals([hint.tree.constant(hint.module, one) for one in arguments])
        case ast.Call(_, [_, underlying]) if name == "NewType":
            parts = [hint.at(underlying)]
        case _ if name in (*_SCALARS, *_TEXTS, "bytes"):
            yield _Shape(name)
        case _ if name.lower() == "tuple" and arguments and ast.unparse(arguments[-1]) != "...":
            yield _Shape("array", tuple(map(hint.at, arguments)), is_fixed=True)
        case _ if name.lower() in _ARRAYS:
            yield _Shape("array", tuple(map(hint.at, arguments[:1])))
        case _ if name.lower() in ("dict", "mapping"):
            key = hint.at(arguments[0]) if arguments else None
            yield _Shape("object", tuple(map(hint.at, arguments[-1:])), key=key)
        case _:
            found = hint.tree.resolve(hint.module, node) if node else None
            if isinstance(found, Symbol) and len(found.values) == 1:
                parts = [Hint(hint.tree, found.module, found.values[0])]
            elif isinstance(found, Symbol):
                yield from _class_shapes(hint.tree, found)
            else:
                yield _Shape("unknown")
    for part in parts:
        yield from _shapes(part, depth - 1) if depth else [_Shape("unknown")]


def _class_shapes(tree: Tree, cls: Symbol) -> Iterator[_Shape]:
    bases = _bases(tree, cls)
    marks = (Hint(tree, cls.module, one).name() for one in getattr(cls.node, "decorator_list", ()))
    is_dataclass = any(mark.endswith("dataclasses.dataclass") for mark in marks)
    if any(base.startswith("enum.") for base in bases) and "_missing_" not in tree.members(cls):
        members = (one for one in cls.members.values() if one.values and one.name[0] != "_")
        yield from _literals([_value_of(tree, one, "enum.StrEnum" in bases) for one in members])
    elif bases <= _RECORDS and (bases or is_dataclass):
        yield _Shape("object", record=cls)
    else:
        yield _Shape("unknown")


def _value_of(tree: Tree, member: Symbol, is_text: bool) -> object:
    written = Hint(tree, member.module, member.values[0])
    if is_text and written.name() == "enum.auto":
        return member.name.lower()
    return tree.constant(member.module, member.values[0])


def _bases(tree: Tree, cls: Symbol) -> set[str]:
    return {_STANDARD.sub("", base) for base in tree.outside_bases(cls)} - {"Generic", "object"}


def _literals(values: list[object]) -> Iterator[_Shape]:
    for value in values or [...]:
        kind = "None" if value is None else type(value).__name__
        yield _Shape(kind if kind in {*_SCALARS, "None"} else "unknown", values=frozenset([value]))


def _fields_of(tree: Tree, record: Symbol) -> dict[str, _Field]:
    is_dict = "TypedDict" in _bases(tree, record)
    fields = {}
    for name, member in tree.members(record).items():
        if not isinstance(member.node, ast.AnnAssign) or not member.owner or name[0] == "_":
            continue
        hint = Hint(tree, member.module, member.node.annotation)
        if hint.name() == "ClassVar":
            continue
        if is_dict:
            is_total = "total=False" not in map(ast.unparse, vars(member.owner.node)["keywords"])
            is_required = hint.name() == "Required" or (is_total and hint.name() != "NotRequired")
        else:
            is_required = not _has_default(hint.at(member.node.value)) and "default" not in str(
                hint
            )
        has_alias = "alias=" in ast.unparse(member.node)
        fields[name] = _Field(hint, is_required, is_required or not is_dict, has_alias, member)
    return fields


def _has_default(value: Hint) -> bool:
    if isinstance(value.node, ast.Call) and value.name().lower().endswith(".field"):
        options = {one.arg: one.value for one in value.node.keywords}
        given = [*value.node.args, *map(options.get, ("default", "default_factory", "init"))]
        return any(one and ast.unparse(one) != "..." for one in given)
    return value.node is not None


def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return None
