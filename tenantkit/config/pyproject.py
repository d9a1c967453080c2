"""Reading `[tool.tenantkit]`, and TOML files in any encoding."""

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

_KEYS: Mapping[str, Shape] = {
    "histories": "texts",
    "policy": "text",
    "workflows": "texts",
    "workers": "text",
    "worker-version": "text",
    "data-converter": "text",
    "interceptors": "texts",
    "plugins": "texts",
    "workflow-runner": "text",
    "passthrough-modules": "texts",
    "worker-options": "text",
    "namespace": "text",
    "fail-on-drift": "texts",
    "ignore-headers": "texts",
    "accept-drift": "tables",
    "accept-unreached": "texts",
    "jobs": "count",
    "timeout": "number",
    "watch": "text",
    "disturb": "flag",
    "observe": "flag",
    "external-queues": "texts",
    "server-limits": "table",
}
_ACCEPT_KEYS: Mapping[str, Shape] = dict.fromkeys(
    ("step", "kind", "reason", "workflow", "to", "path"), "text"
)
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


def load_config(start: Path | None = None) -> dict[str, Any]:
    """The nearest pyproject.toml's `[tool.tenantkit]`, checked. Empty if there is none.

    Its paths are made usable from the current folder.
    """
    start = (start or Path.cwd()).absolute()
    folder = next((f for f in (start, *start.parents) if (f / "pyproject.toml").is_file()), None)
    if folder is None:
        return {}
    return read_config(folder / "pyproject.toml", Path() if folder == Path.cwd() else folder)


def read_config(file: Path, base: Path | None = None) -> dict[str, Any]:
    """This file's `[tool.tenantkit]`, checked. Its paths are joined to `base`, or to its folder."""
    base = base or file.parent
    document = read_toml(file)
    tools = document.get("tool")
    _refuse_misplaced(document, file)
    where = f"{file}: [tool.tenantkit]"
    table = tools.get("tenantkit", {}) if isinstance(tools, dict) else {}
    if isinstance(table, dict) and isinstance(table.get("watch"), bool):
        table["watch"] = "fail" if table["watch"] else "off"
    config = checked(table, _KEYS, where)
    if config.get("watch", "off") not in ("fail", "report", "off"):
        raise UsageError(f'{where}: watch must be true, false or "report"')
    for number, accepted in enumerate(config.get("accept-drift", ()), 1):
        entry = f"{where} accept-drift entry {number}"
        checked(accepted, _ACCEPT_KEYS, entry)
        if missing := [key for key in ("step", "kind", "reason") if not accepted.get(key)]:
            raise UsageError(f"{entry} needs {' and '.join(missing)}")
    if "histories" in config:
        config["histories"] = [str(base / path) for path in config["histories"]]
    if "policy" in config:
        config["policy"] = str(base / config["policy"])
    return config


def _refuse_misplaced(document: Mapping[str, Any], file: Path) -> None:
    """Reject a misspelt heading, whose settings would be silently ignored."""
    tables = {name: value for name, value in document.items() if isinstance(value, dict)}
    for parent in ("tool", "tools"):
        tables |= {f"{parent}.{name}": value for name, value in tables.get(parent, {}).items()}
    for heading, table in tables.items() if "tool.tenantkit" not in tables else ():
        name = heading.rpartition(".")[2].lower()
        has_our_keys = isinstance(table, dict) and table.keys() & _KEYS.keys()
        if has_our_keys and difflib.get_close_matches(name, ["tenantkit"], cutoff=0.8):
            raise UsageError(f"{file} has [{heading}]; did you mean [tool.tenantkit]?")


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
        many = description.startswith("a list")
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
