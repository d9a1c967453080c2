"""What a pydantic model asks of a value beyond its type: bounds, aliases and validators."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tenantkit.upgrade.source.tree import Function, Module, Symbol, Tree

Constraint = tuple[str, object]
"""A name, and its value or the text of that."""

_LIBRARY = re.compile(r"(pydantic|annotated_types)\.(\w+\.)*(?P<name>\w+)")
_LOWER = re.compile(r"g[te]|min_\w+")
_UPPER = re.compile(r"l[te]|max_\w+|decimal_places")
_OTHER = re.compile(r"multiple_of|pattern|regex|strict|allow_inf_nan|discriminator")
_LENIENT = re.compile(
    r"Field|BaseModel|JsonValue|Skip\w+|Alias\w+|\w*(Serializ|Schema)\w*|(Before|Wrap)Validator"
)
_SETTING = re.compile(r"alias_generator|strict|(any)?str_m(in|ax)_length|m(in|ax)_anystr_length")
_BY_NAME = {"populate_by_name", "validate_by_name", "allow_population_by_field_name"}


def constraints_in(
    tree: Tree, module: Module, node: ast.AST | None, depth: int = 5
) -> set[Constraint]:
    """Those of an annotation or a field's declaration, through aliases of types."""
    found: set[Constraint] = set()
    for part in ast.walk(node) if node else ():
        target = tree.resolve(module, getattr(part, "func", part))
        if isinstance(target, Symbol) and not target.owner and depth:
            for value in target.values:
                found |= constraints_in(tree, target.module, value, depth - 1)
        elif isinstance(target, str) and (ours := _LIBRARY.fullmatch(target)):
            given = getattr(part, "args", ())
            if not _LENIENT.fullmatch(ours["name"]):
                found.add((ours["name"], ", ".join(str(_value(tree, module, a)) for a in given)))
            for one in getattr(part, "keywords", ()):
                if any(kind.fullmatch(one.arg or "") for kind in (_LOWER, _UPPER, _OTHER)):
                    found.add((one.arg, _value(tree, module, one.value)))
    return found


def tightened(old: set[Constraint], new: set[Constraint]) -> list[str]:
    """The new constraints that no old one implies."""
    added = (one for one in new - old if not any(_implies(was, one) for was in old))
    return sorted(name if value == "" else f"{name}={value}" for name, value in added)


def model_constraints(tree: Tree, model: Symbol) -> set[Constraint]:
    """Its settings, and the validators that see parsed values. Earlier ones adapt old input."""
    found = {one for one in _settings(tree, model) if _SETTING.fullmatch(one[0])}
    for member in tree.members(model).values():
        if isinstance(member.node, Function):
            marks = "".join(map(ast.unparse, member.node.decorator_list))
            if "validator" in marks and not re.search(r"'before'|'wrap'|pre=True", marks):
                body = member.node.body[bool(ast.get_docstring(member.node)) :]
                found.add(("a validator", _Code(marks + "".join(map(ast.unparse, body)))))
    return found


def keys_of(tree: Tree, model: Symbol, field: Symbol) -> tuple[set[object], set[object]]:
    """The keys under which a field may be sent, and those under which it is taken."""
    aliases: dict[str | None, set[object]] = {}
    for one in (one for one in ast.walk(field.node) if isinstance(one, ast.keyword)):
        choices = one.value.args if isinstance(one.value, ast.Call) else [one.value]
        aliases[one.arg] = {_value(tree, field.module, choice) for choice in choices}
    settings = dict(_settings(tree, model))
    name, alias = {field.name}, aliases.get("alias", set())
    taken = aliases.get("validation_alias", alias)
    if "alias_generator" in settings and not taken:
        taken = {f"the alias of {field.name}"}
    is_by_name = not taken or any(settings.get(one) is True for one in _BY_NAME)
    taken = taken | name if is_by_name else taken
    return (name | aliases.get("serialization_alias", alias)) & taken or taken, taken


class _Code(str):
    """Compared by its text, which is too long for a message."""

    def __format__(self, _: str) -> str:
        return "..."


def _settings(tree: Tree, model: Symbol) -> Iterator[Constraint]:
    for cls in reversed(tree.lineage(model)):
        written = [(cls, one) for one in getattr(cls.node, "keywords", ())]
        if config := cls.members.get("model_config"):
            for value in config.values:
                written += tree.assigned(config, value) or [(config, value)]
        for place, node in written:
            for part in ast.walk(node):
                if isinstance(part, ast.keyword):
                    yield str(part.arg), _value(tree, place.module, part.value)
                elif isinstance(part, ast.Dict):
                    for key, value in zip(part.keys, part.values, strict=True):
                        yield str(getattr(key, "value", "")), _value(tree, place.module, value)
        for one in cls.members["Config"].members.values() if "Config" in cls.members else ():
            yield from ((one.name, _value(tree, one.module, value)) for value in one.values)


def _implies(old: Constraint, new: Constraint) -> bool:
    (name, was), (other, now) = old, new
    is_alike = name == other or (name, other) in (("gt", "ge"), ("lt", "le"))
    if not (is_alike and isinstance(was, int | float) and isinstance(now, int | float)):
        return False
    return now <= was if _LOWER.fullmatch(name) else bool(_UPPER.fullmatch(name)) and now >= was


def _value(tree: Tree, module: Module, node: ast.AST) -> object:
    value = tree.constant(module, node)
    return ast.unparse(node) if value is ... else value
