"""Which of a sweep's scenarios run in this test, and where."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(kw_only=True)
class SweepPlan:
    """Made for one rule. By default all scenarios run, one after another, in this process."""

    shard: tuple[int, int] = (1, 1)
    seconds: float | None = None
    leave_out: Collection[str] = ()
    in_jobs: Callable[[Iterator[Any]], Generator[Any, None, None]] | None = None
    """Runs units in other processes, and yields their outcomes in the same order."""
    show: Callable[[str], None] = lambda text: None
    """Replaces the line of progress."""
    tried: int = 0
    elsewhere: int = 0
    """How many scenarios belong to other shards."""
    untried: list[str] = field(default_factory=list)
    """The scenarios that the time did not reach."""
    gaps: list[str] = field(default_factory=list)
    """What was left out or not tried, in words, once the rule has run."""
    _began: float = field(default_factory=time.monotonic)

    @property
    def is_partial(self) -> bool:
        """Whether a finding might lie in a scenario that is not run here."""
        return self.shard[1] > 1 or self.seconds is not None

    @property
    def is_out_of_time(self) -> bool:
        """False before the first scenario, so that a rule always has some evidence."""
        elapsed = time.monotonic() - self._began
        return self.seconds is not None and self.tried > 0 and elapsed > self.seconds

    def owns(self, name: str) -> bool:
        """Whether this shard runs it. Decided by name, since parallel steps start in any order."""
        return zlib.crc32(name.encode(errors="replace")) % self.shard[1] == self.shard[0] - 1
