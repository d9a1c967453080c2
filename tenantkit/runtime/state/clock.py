"""The scenario's virtual time."""

from __future__ import annotations

import asyncio
from datetime import datetime, timedelta

from google.protobuf.duration_pb2 import Duration

from tenantkit.runtime.state.machine_clock import MachineClock

# The time-skipping server fills in ten years where a timeout is not set.
_UNSET = timedelta(days=9 * 365)


class Clock:
    """The server's time as it is known here: never ahead of the server, and never going back."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        """Set, and replaced, whenever those that wait on virtual time should look again."""
        self.machine = MachineClock()
        self._offset = timedelta(0)

    def now(self) -> datetime:
        """The time, which ticks on in real time between jumps."""
        return self.machine.real_now() + self._offset

    def observe(self, moment: datetime) -> None:
        """Note a time that the server has reached. Any thread may call this."""
        offset = moment - self.machine.real_now()
        if offset > self._offset:
            self._offset = offset
            self.machine.show(self.now())

    def notify(self) -> None:
        """Wake everything that waits on `changed`."""
        self.changed.set()
        self.changed = asyncio.Event()


def after(start: datetime, timeout: Duration | timedelta | None) -> datetime | None:
    """When a timeout falls due, if it is set."""
    length = timeout.ToTimedelta() if isinstance(timeout, Duration) else timeout
    return start + length if length and length < _UNSET else None


def earliest(*moments: datetime | None) -> datetime | None:
    """The first of those that are set."""
    return min(filter(None, moments), default=None)
