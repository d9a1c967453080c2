"""What each finding code means, and what to do about it."""

from __future__ import annotations

import tomllib
from functools import cache
from pathlib import Path
from typing import Any


def topics() -> dict[str, dict[str, Any]]:
    """By topic, each code's `meaning` and `fix`. A topic may also have an `intro`."""
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def codes() -> dict[str, dict[str, str]]:
    """Each code's `meaning` and `fix`."""
    return {code: told for t in topics().values() for code, told in t.items() if code != "intro"}


def advice_for(code: str) -> str:
    """The code's fix, as a phrase. A user's own code has none."""
    fix = codes().get(code, {}).get("fix", "")
    return fix[:1].lower() + fix[1:].removesuffix(".")
