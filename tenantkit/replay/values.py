"""Where two decoded payloads differ."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any


class _Absent:
    def __repr__(self) -> str:
        return "absent"


ABSENT = _Absent()
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]{0,40}\d{0,2}")


def differences(was: Any, now: Any, path: str, *, lossy: bool) -> Iterator[tuple[str, Any, Any]]:
    """Each differing spot, with both values. Key order and `1` against `1.0` do not count."""
    if isinstance(was, dict) and isinstance(now, dict):
        for key in sorted(was.keys() | now.keys()):
            # A key such as an address or an account number is data, and stays out of the path.
            below = f"{path}.{key if _FIELD_NAME.fullmatch(key) else '*'}"
            yield from differences(was.get(key, ABSENT), now.get(key, ABSENT), below, lossy=lossy)
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        before, after = list(map(repr, was)), list(map(repr, now))
        if before != after and sorted(before) == sorted(after):
            yield f"{path} (order only)", was, now
            return
        for position, (old, new) in enumerate(zip(was, now, strict=True)):
            yield from differences(old, new, f"{path}.{position}", lossy=lossy)
    elif not _same(was, now, lossy):
        yield path, was, now


def _same(was: Any, now: Any, lossy: bool) -> bool:
    if isinstance(was, bool) != isinstance(now, bool):
        return False
    if was == now or all(isinstance(x, float) and math.isnan(x) for x in (was, now)):
        return True
    # A readable export has been through JavaScript, where every number is a double. The code may
    # have written such a number into a text.
    both = all(isinstance(x, str) for x in (was, now)) or all(
        isinstance(x, int | float) for x in (was, now)
    )
    return lossy and both and _rounded(was) == _rounded(now)


def _rounded(value: object) -> str:
    return _NUMBER.sub(lambda number: f"{float(number[0]):.14g}", str(value))
