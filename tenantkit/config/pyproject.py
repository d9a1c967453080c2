"""Reading `[tool.tenantkit]`."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenantkit.config.reading import Shape, checked, read_toml
from tenantkit.model.errors import UsageError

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
