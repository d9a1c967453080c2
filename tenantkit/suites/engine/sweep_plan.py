"""Which of a sweep's scenarios run."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from tenantkit.unpatched import time


@dataclass(kw_only=True)
class SweepPlan:
    """Made for one rule. By default every fault is tried."""

    seconds: float | None = None
    leave_out: Collection[str] = ()
    is_grouped: bool = True
    """False gives each fault a scenario of its own, which is what grouping is tested against."""
    show: Callable[[str], None] = lambda text: None
    """Replaces the line of progress."""
    untried: list[str] = field(default_factory=list)
    """The scenarios that the time did not reach."""
    _began: float = field(default_factory=time.monotonic)

    @property
    def is_partial(self) -> bool:
        """Whether a finding might lie in a scenario that is not run."""
        return self.seconds is not None

    @property
    def is_out_of_time(self) -> bool:
        """Whether the time budget is used up."""
        return self.seconds is not None and time.monotonic() - self._began >= self.seconds
