"""What each finding code means, and what to do about it."""

from __future__ import annotations

import tomllib
from importlib.resources import files
from typing import Any


def topics() -> dict[str, dict[str, Any]]:
    """By topic, each code's `meaning` and `fix`. A topic may also have an `intro`."""
    return tomllib.loads((files("tenantkit.report") / "codes.toml").read_text(encoding="utf-8"))


def codes() -> dict[str, dict[str, str]]:
    """Each code's `meaning` and `fix`."""
    return {code: told for t in topics().values() for code, told in t.items() if code != "intro"}
