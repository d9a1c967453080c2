"""Reading what users save and type: text in any encoding, TOML tables, and options' values."""

from __future__ import annotations

import difflib
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tenantkit.model.errors import UsageError

Shape = Literal["text", "texts", "ids", "count", "number", "flag", "table", "tables"]

_SHAPES: Mapping[Shape, tuple[str, tuple[type, ...]]] = {
    "text": ("a string", (str,)),
    "texts": ("a list of strings", (str,)),
    "ids": ("a list of strings or integers", (str, int)),
    "count": ("an integer", (int,)),
    "number": ("a number", (int, float)),
    "flag": ("true or false", (bool,)),
    "table": ("a table", (dict,)),
    "tables": ("a list of tables", (dict,)),
}


def checked(table: object, shapes: Mapping[str, Shape], where: str) -> dict[str, Any]:
    """Validate a table's keys and types. A single value is accepted in place of a list."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table")
    result = {}
    for key, value in table.items():
        if key not in shapes:
            close = difflib.get_close_matches(key.lower(), shapes, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(shapes)}"
            raise UsageError(f"{where} has the unknown key {key!r}; {hint}")
        description, types = _SHAPES[shapes[key]]
        many = shapes[key] in ("texts", "ids", "tables")
        items = value if many and isinstance(value, list) else [value]
        if not all(type(item) in types for item in items):
            raise UsageError(f"{where}: {key} must be {description}")
        result[key] = items if many else value
    return result


def read_toml(file: Path) -> dict[str, Any]:
    """A TOML file's contents, whatever its encoding and line ends."""
    try:
        text = decode_text(file.read_bytes())
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None


def decode_text(data: bytes) -> str:
    """Text in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or in Windows-1252."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        cut_off = error.end == len(data)
        legacy = encoding == "utf-8" and not cut_off
        text = data.decode("cp1252" if legacy else encoding, "replace")
    return text.lstrip("\ufeff").rstrip("\x1a")


def parse_shard(given: str, option: str) -> tuple[int, int]:
    """The two numbers of an option's `I/N`."""
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", given)
    if found is None or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"{option} takes I/N with I from 1 to N, such as 2/5, not {given!r}")
    return int(found[1]), int(found[2])
