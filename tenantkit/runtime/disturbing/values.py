"""Comparing what a new run sends with what the recorded one did."""

from __future__ import annotations

import json
import re
from typing import Any

from tenantkit.checks.order.alike import scalars
from tenantkit.histories.plain import plain

# What a run makes up by itself: UUIDs and pieces of them, dates and times, and epoch seconds.
_MADE_UP = re.compile(
    r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?"
    r"|\d{10,}(?:\.\d+)?|(?<![0-9a-z])(?=\d*[a-f])[0-9a-f]{8,}(?![0-9a-z]))"
)


def text_of(values: Any) -> str:
    """Equal for equal values."""
    return json.dumps(plain(values), sort_keys=True, default=str)


def is_same(new: str, old: str, everything_old: str) -> bool:
    """Equal, but for ids and times that the recording has nowhere, which the new run made up."""
    parts, old_parts = _MADE_UP.split(new), _MADE_UP.split(old)
    return len(parts) == len(old_parts) and all(
        part == old_part or (n % 2 == 1 and part not in everything_old)
        for n, (part, old_part) in enumerate(zip(parts, old_parts, strict=True))
    )


def leaves_of(text: str) -> set[str]:
    """The texts and numbers in what `text_of` gave."""
    leaves = scalars(json.loads(text))
    return {str(one) for one in leaves if one not in (None, "") and not isinstance(one, bool)}
