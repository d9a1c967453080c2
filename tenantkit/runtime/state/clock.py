"""The scenario's virtual time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from tenantkit.model.errors import UsageError
from tenantkit.unpatched import EPOCH, asyncio, time

# The time-skipping server fills in ten years where a timeout is not set.
UNSET = timedelta(days=9 * 365)


class MachineClock:
    """Tells the real time, whatever the rest of the process is shown."""

    def __init__(self) -> None:
        self._traveller: Any = None

    def real_now(self) -> datetime:
        """The time of day."""
        return datetime.fromtimestamp(EPOCH + time.perf_counter(), UTC)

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
        with time_machine.travel(moment.timestamp()) as self._traveller:
            try:
                yield
            finally:
                self._traveller = None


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


@contextlib.contextmanager
def real_loop_time() -> Iterator[None]:
    """Keep the event loop's timers going while a test freezes the clock."""
    own = getattr(asyncio.get_running_loop(), "__dict__", {})
    is_first = "time" not in own
    own.setdefault("time", time.monotonic)
    try:
        yield
    finally:
        if is_first:
            del own["time"]


def after(start: datetime, timeout: Duration | timedelta | None) -> datetime | None:
    """When a timeout falls due, if it is set."""
    length = timeout.ToTimedelta() if isinstance(timeout, Duration) else timeout
    return start + length if length and length < UNSET else None


def earliest(*moments: datetime | None) -> datetime | None:
    """The first of those that are set."""
    return min(filter(None, moments), default=None)
