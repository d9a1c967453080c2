"""The machine's clock, which time-machine can make show a scenario's virtual time."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from tenantkit.model.errors import UsageError


class MachineClock:
    """Tells the real time, whatever the rest of the process is shown."""

    def __init__(self) -> None:
        self._now: Callable[[Any], datetime] = datetime.now
        self._trip: Any = None
        self._traveller: Any = None

    def real_now(self) -> datetime:
        """The time of day."""
        return self._now(UTC)

    def show(self, moment: datetime) -> None:
        """While the clock is virtual, set it. It ticks on from there."""
        if traveller := self._traveller:
            traveller.move_to(moment.timestamp())  # A datetime would set the time zone too.
            time.time()  # It starts to tick when it is first read.

    @contextlib.contextmanager
    def virtual(self, moment: datetime) -> Iterator[None]:
        """Within, `time.time()` and `datetime.now()` follow `show`, in every thread."""
        import time_machine  # Few scenarios need it.

        if time_machine.escape_hatch.is_travelling():
            raise UsageError(
                "`virtual_clock` sets the whole process's clock, and another scenario or "
                "time_machine.travel() has it already: run them one after the other"
            )
        self._travel(moment.timestamp())
        try:
            yield
        finally:
            self._come_back()

    def _travel(self, timestamp: float) -> None:
        import time_machine

        self._trip = time_machine.travel(timestamp)
        self._traveller = self._trip.start()
        self._now = time_machine.escape_hatch.datetime.datetime.now

    def _come_back(self) -> None:
        self._now, self._traveller = datetime.now, None
        self._trip.stop()
