"""Counting what happens in a scenario."""

from __future__ import annotations

import itertools
import logging

_logger = logging.getLogger("tenantkit")


class Progress:
    """Counters that only go up. A reader compares two readings to see whether anything moved."""

    def __init__(self) -> None:
        self.events = 0
        """Anything at all, such as a query or an activation that replays."""
        self.workflow_tasks = 0
        self.attempts_ended = 0
        self.jumps = 0
        self.heartbeats = 0
        """Counted only in watched tests, where an activity's real time cannot be stubbed."""
        self._order = itertools.count(1)

    @property
    def steps(self) -> int:
        """The things that bring a run nearer to its end."""
        return self.workflow_tasks + self.attempts_ended + self.jumps + self.heartbeats

    def tick(self) -> int:
        """Note that something happened, and give its place in the order. Any thread may call."""
        self.events = order = next(self._order)
        return order


class Pulse:
    """Signs that a test is getting on, from any scenario, for a deadline on the whole test."""

    beats = 0

    def beat(self) -> None:
        """Note one."""
        self.beats += 1


PULSE = Pulse()


def log(event: str, **facts: object) -> None:
    """Add to the harness's event log. `pytest --log-level=DEBUG` shows it beside a failure."""
    if _logger.isEnabledFor(logging.DEBUG):
        import structlog  # Slow to import, and few runs ask for this log.

        renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
        structlog.wrap_logger(_logger, processors=[renderer]).debug(event, **facts)
