"""Where two decoded payloads differ."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tenantkit.model.withholding import stands_for


class _Absent:
    def __repr__(self) -> str:
        return "absent"


ABSENT = _Absent()
_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Spot:
    """One difference."""

    parts: tuple[str | int, ...]
    """The payload, such as `input 0`, and then each dict's key and each list's position."""
    was: Any
    now: Any
    is_order_only: bool = False

    @property
    def path(self) -> str:
        """Such as `input 0.tags (order only)`."""
        return self.masked(lambda key: True)

    def masked(self, may_show: Callable[[str], bool]) -> str:
        """The path, with `*` for each key that may be data, such as a user's name."""
        first, *keys = self.parts
        shown = (key if isinstance(key, int) or may_show(key) else "*" for key in keys)
        path = ".".join(map(str, (first, *shown)))
        return f"{path} (order only)" if self.is_order_only else path


def differences(was: Any, now: Any, *parts: str | int, lossy: bool) -> Iterator[Spot]:
    """Each differing spot. Key order and `1` against `1.0` do not count."""
    if isinstance(was, dict) and isinstance(now, dict):
        for key in sorted(was.keys() | now.keys()):
            old, new = was.get(key, ABSENT), now.get(key, ABSENT)
            yield from differences(old, new, *parts, key, lossy=lossy)
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        before, after = list(map(repr, was)), list(map(repr, now))
        if before != after and sorted(before) == sorted(after):
            yield Spot(parts, was, now, is_order_only=True)
            return
        for position, (old, new) in enumerate(zip(was, now, strict=True)):
            yield from differences(old, new, *parts, position, lossy=lossy)
    elif not _same(was, now, lossy):
        yield Spot(parts, was, now)


def _same(was: Any, now: Any, lossy: bool) -> bool:
    if isinstance(was, bool) != isinstance(now, bool):
        return False
    if was == now or stands_for(was, now):
        return True
    if all(isinstance(x, float) and math.isnan(x) for x in (was, now)):
        return True
    # A readable export has been through JavaScript, where every number is a double. The code may
    # have written such a number into a text.
    both = all(isinstance(x, str) for x in (was, now)) or all(
        isinstance(x, int | float) for x in (was, now)
    )
    return lossy and both and _rounded(was) == _rounded(now)


def _rounded(value: object) -> str:
    return _NUMBER.sub(lambda number: f"{float(number[0]):.14g}", str(value))
