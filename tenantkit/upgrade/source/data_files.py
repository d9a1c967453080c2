"""The changed files, other than Python's, that a workflow's code names and may read."""

from __future__ import annotations

import contextlib
import json
import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from tenantkit.upgrade.source.reach import Reach
from tenantkit.upgrade.source.tree import Tree

_READS = re.compile(r"(\b|_)(open|read|load|get_data)")
_OPENS = re.compile(r"(.*\.)?(open|read_text|read_bytes)")


def changed_data(old: Tree, new: Tree, reach: Reach) -> list[str]:
    """Constants stand in the tokens by their definitions, so this finds reads at import too."""
    written = [step.tokens for one in reach.functions.values() for step in one.steps]
    written += [value for values in reach.defaults.values() for value in values]
    tokens = {token for one in written for token in one if isinstance(token, str)}
    literals = {token for token in tokens if token.startswith(("'", '"'))}
    if not any(map(_READS.search, tokens - literals)):
        return []
    parts = {part for literal in literals for part in literal[1:-1].split("/")}
    # What a glob, or an f-string such as f"{name}.json", leaves of a name.
    patterns = [f"*{part}" for part in parts if re.fullmatch(r".*\*.*|[._-][\w.-]*\w", part)]
    folders = {PurePosixPath(one.module.path).parent for one in reach.symbols}

    paths = list(map(PurePosixPath, old.data | new.data))
    near = [one for one in paths if one.parent in folders or (one.parent.name or None) in parts]
    named = {one for one in paths if one.name in parts}
    named |= {one for one in near if any(fnmatchcase(one.name, p) for p in patterns)}
    if not named and any(map(_OPENS.fullmatch, tokens - literals)):
        named = set(near)  # The whole name is computed.
    return sorted(file for file in map(str, named) if _content(old, file) != _content(new, file))


def _content(tree: Tree, file: str) -> bytes | str | None:
    if file not in tree.data:
        return None
    content = (tree.root / file).read_bytes()
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(content))  # Its layout is no change.
    return content
