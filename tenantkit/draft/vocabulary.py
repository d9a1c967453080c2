"""The words and numbers that the platform's own code turns on, and that are therefore no data."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator
from functools import cache

from tenantkit.draft.calls import is_test_file
from tenantkit.sdk.source_lines import project_modules, tree_of

_WORD = re.compile(r"[A-Za-z][A-Za-z_.-]{0,23}\d?")
_SQL = re.compile(r"\s*(SELECT|UPDATE|DELETE|WITH)\s", re.IGNORECASE)
_SMALL = 100_000


def vocabulary() -> frozenset[object]:
    """What any of the project's modules compares with, or looks up."""
    return frozenset(word for group in _groups() for word in group)


def listed_with(word: str) -> list[str]:
    """The others in a table that has this word, such as the tenants that a platform knows."""
    return [one for group in _groups() if word in group for one in group if isinstance(one, str)]


def is_spelt_out(text: str) -> bool:
    """Whether the project has it as a constant, and so did not compute it."""
    nodes = (node for file in project_modules().values() for node in ast.walk(_tree(file)))
    return any(isinstance(node, ast.Constant) and node.value == text for node in nodes)


def without_data(text: str) -> str:
    """A part of a key, with only those words that the platform's own code has."""
    files = (file for file in project_modules().values() if not is_test_file(file))
    source = "".join(line for file in files for line in linecache.getlines(file))
    words = set(re.findall(r"[^\W_]+", source))
    return re.sub(r"[^\W_]+", lambda word: word[0] if word[0] in words else "x", text)


def _groups() -> Iterator[tuple[object, ...]]:
    return (group for file in project_modules().values() for group in _groups_in(file))


def _tree(file: str) -> ast.Module:
    return tree_of(file) or ast.parse("")


@cache
def _groups_in(file: str) -> list[tuple[object, ...]]:
    tree = _tree(file)
    named = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }
    used = _telling(tree, has_tests=is_test_file(file))
    nodes = (named.get(node.id, node) if isinstance(node, ast.Name) else node for node in used)
    return [tuple(filter(_is_harmless, _constants(node))) for node in nodes]


def _telling(node: ast.AST, *, has_tests: bool) -> Iterator[ast.AST]:
    is_test = str(getattr(node, "name", "")).lower().startswith("test")
    if isinstance(node, ast.Assert) or (has_tests and is_test):
        return
    if isinstance(node, ast.Compare):
        yield from (node.left, *node.comparators)
    elif isinstance(node, ast.MatchValue):
        yield node.value
    elif isinstance(node, ast.Constant) and not has_tests and _SQL.match(str(node.value)):
        yield from map(ast.Constant, re.findall(r"'([^']*)'", str(node.value)))
    elif isinstance(node, ast.Subscript) and not (has_tests and isinstance(node.ctx, ast.Store)):
        # `Literal["a"]`, and `RATES[key]`.
        yield from (node.slice, node.value)
    elif isinstance(node, ast.Attribute) and node.attr == "get":
        yield node.value
    elif isinstance(node, ast.Dict) and not has_tests:
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _telling(child, has_tests=has_tests)


def _constants(node: ast.AST | None) -> Iterator[object]:
    if isinstance(node, ast.Constant):
        yield node.value
    elif isinstance(node, ast.Tuple | ast.List | ast.Set | ast.Dict):
        for item in node.keys if isinstance(node, ast.Dict) else node.elts:
            yield from _constants(item)


def _is_harmless(word: object) -> bool:
    if isinstance(word, str):
        return bool(_WORD.fullmatch(word))
    return isinstance(word, int | float) and abs(word) < _SMALL
