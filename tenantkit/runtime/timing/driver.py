"""Moving time: by jumps on the time-skipping server, by waiting on any other."""

from __future__ import annotations

import asyncio
import heapq
import inspect
import itertools
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from google.protobuf.duration_pb2 import Duration
from google.protobuf.empty_pb2 import Empty
from temporalio.api.testservice.v1 import SleepRequest
from temporalio.service import RPCError, RPCStatusCode, TestService

from tenantkit.model.errors import NeedsTimeSkipping, UsageError
from tenantkit.runtime.servers.local import RPC_TIMEOUT
from tenantkit.runtime.state.pending import earliest
from tenantkit.runtime.state.recorder import Journal, LiveRun, log
from tenantkit.runtime.timing.survey import Picture, Surveyor

_SHORTEST_PROBE = timedelta(milliseconds=40)
_LONGEST_PROBE = timedelta(milliseconds=640)
_PROBE_THAT_PROVES_A_LEAK = timedelta(milliseconds=160)
_CROWD = 50
# If a step is held in the middle of such a jump, this much at most passes in real time.
_CROWD_SPAN = timedelta(seconds=2)
_IMPATIENT_SECONDS = 1.0
_HOPELESS_SECONDS = 1.5
_LONGEST_LOCAL_HOLD = timedelta(seconds=5)
__tracebackhide__ = True

LONGEST_REAL_WAIT = timedelta(seconds=30)


class Clock:
    """Goes from one moment at which nothing can run to the next thing that falls due."""

    def __init__(self, journal: Journal, surveyor: Surveyor) -> None:
        self._journal = journal
        self._surveyor = surveyor
        self._turn = asyncio.Lock()
        self._callbacks: list[tuple[datetime, int, Callable[[], object]]] = []
        self._callback_order = itertools.count()

    @property
    def unfired(self) -> int:
        """How many callbacks still wait for their time."""
        return len(self._callbacks)

    def call_at(self, moment: datetime, callback: Callable[[], object]) -> None:
        """Run the callback when time is moved to or past this moment."""
        heapq.heappush(self._callbacks, (moment, next(self._callback_order), callback))

    async def settle(self, *, patient: bool = True) -> None:
        """Wait until nothing can run, or if not patient for a moment at most."""
        async with self._turn:
            await self._settle(lambda: not patient)

    async def advance(self, length: timedelta) -> None:
        """Settle, move time on by this much, and settle again."""
        target = None
        while True:
            await self._fire_callbacks()
            async with self._turn:
                await self._settle(lambda: False)
                if target is None:
                    target = self._journal.now() + length
                    self._check_reachable(target)
                if self._journal.now() >= target and not self._callback_is_due():
                    return
                picture = await self._surveyor.look()
                await self._jump(self._next_stop(picture, target), picture)

    async def run_until(
        self, done: Callable[[], bool], focus: LiveRun, *, settled: bool = False
    ) -> bool:
        """Move time only as far as it takes for `done`. False if no time would be enough.

        Once `focus` and its family have nothing due, other runs' timers may still free it,
        but they get only a short real time in which to end some run or to wake it.
        """
        hope, hopeful_at = None, time.monotonic()
        while not done():
            await self._fire_callbacks()
            async with self._turn:
                if done():
                    break
                await self._settle(done)
                picture = await self._surveyor.look()
                if done():
                    break
                family = set(focus.family())
                state = (self._surveyor.poller.runs_ended, [len(run.events) for run in family])
                own_due = self._callbacks or any(run in family for _, run in picture.due)
                if state != hope or own_due or picture.busy:
                    hope, hopeful_at = state, time.monotonic()
                elif time.monotonic() - hopeful_at > _HOPELESS_SECONDS:
                    return False
                if (due := self._next_due(picture)) is not None:
                    self._check_reachable(due if own_due else self._journal.now())
                    await self._jump(due, picture)
                    continue
            await asyncio.sleep(0.05)  # Only another task of the test can help now.
        if settled:
            await self.settle(patient=False)
        return True

    def _next_stop(self, picture: Picture, target: datetime) -> datetime:
        """A crowd of timers is passed in one jump, unless a blocked task needs exact stops."""
        first = earliest(target, self._next_due(picture)) or target
        if picture.blocked or len(picture.due) < _CROWD:
            return first
        callback = self._callbacks[0][0] if self._callbacks else None
        return earliest(first + _CROWD_SPAN, target, callback) or target

    def _next_due(self, picture: Picture) -> datetime | None:
        callback = self._callbacks[0][0] if self._callbacks else None
        return earliest(callback, *(moment for moment, _ in picture.due))

    def _callback_is_due(self) -> bool:
        return bool(self._callbacks) and self._callbacks[0][0] <= self._journal.now()

    async def _fire_callbacks(self) -> None:
        while self._callback_is_due():
            result = heapq.heappop(self._callbacks)[2]()
            if inspect.isawaitable(result):
                await result

    def _check_reachable(self, moment: datetime) -> None:
        """Refuse a moment that this clock cannot get to."""

    async def _settle(self, good_enough: Callable[[], bool]) -> None:
        raise NotImplementedError

    async def _jump(self, moment: datetime, picture: Picture) -> None:
        raise NotImplementedError


class SkippingClock(Clock):
    """The server skips only while nothing holds its lock, and each pending task holds one.

    The lock is a counter. One timed unlock lifts the server's own hold; one more is needed for
    each task that is blocked on purpose, and for each lock that the server has leaked. Every
    unlock re-locks by itself, so even a wrong count cannot let time run away.
    """

    def __init__(self, journal: Journal, surveyor: Surveyor, service: TestService) -> None:
        super().__init__(journal, surveyor)
        self._service = service

    async def _settle(self, good_enough: Callable[[], bool]) -> None:
        """A short sleep that takes less real time than it asked for proves that all was idle."""
        journal, surveyor = self._journal, self._surveyor
        probe, stalled, began = _SHORTEST_PROBE, False, time.monotonic()
        while True:
            progress = journal.progress
            needs_look = stalled or surveyor.waits_on_harness()
            picture = await surveyor.look(stalled=stalled) if needs_look else Picture()
            horizon = journal.now() + probe
            lasting = [until for until in picture.blocked if until is None or until > horizon]
            real_start = time.monotonic()
            await self._sleep(probe, len(lasting))
            skipped = time.monotonic() - real_start < probe.total_seconds() * 0.95
            await self._read_time()
            if journal.progress != progress or journal.activations:
                probe, stalled = _SHORTEST_PROBE, False
            elif skipped and not picture.unlocked:
                return
            elif len(lasting) < len(picture.blocked):
                probe = _SHORTEST_PROBE  # A timeout is about to fire, in real time.
            elif stalled and not picture.busy and probe >= _PROBE_THAT_PROVES_A_LEAK:
                surveyor.poller.leaked_locks += 1
                log("the server leaked a lock", total=surveyor.poller.leaked_locks)
            elif skipped:
                await asyncio.sleep(0.002)
            else:
                probe, stalled = min(probe * 2, _LONGEST_PROBE), True
            if time.monotonic() - began > _IMPATIENT_SECONDS and good_enough():
                return

    async def _jump(self, moment: datetime, picture: Picture) -> None:
        length = moment - self._journal.now()
        if picture.held_local and length > _LONGEST_LOCAL_HOLD:
            raise UsageError(
                f"time cannot jump by {length} while the local activity {picture.held_local} is "
                "held or takes time: its workflow task would time out. Release it first."
            )
        if length > timedelta(0) and not picture.busy:
            await self._sleep(length + timedelta(milliseconds=1), len(picture.blocked))
            await self._read_time()
            self._journal.last_progress = time.monotonic()
        for due, run in picture.due:
            if run is not None and due <= self._journal.now():
                run.stale = True  # A timeout closes a run without any worker seeing it.

    async def _sleep(self, length: timedelta, blocked: int) -> None:
        duration = Duration()
        duration.FromTimedelta(length)
        unlocks = 1 + blocked + self._surveyor.poller.leaked_locks
        await asyncio.gather(*(self._unlock_for(duration) for _ in range(unlocks)))

    async def _unlock_for(self, duration: Duration) -> None:
        try:
            await self._service.unlock_time_skipping_with_sleep(
                SleepRequest(duration=duration), retry=False, timeout=timedelta(hours=1)
            )
        except RPCError as error:
            # One unlock too many. Its re-lock still happens, and is then found as a leak.
            if error.status != RPCStatusCode.UNKNOWN:
                raise

    async def _read_time(self) -> None:
        response = await self._service.get_current_time(Empty(), retry=True, timeout=RPC_TIMEOUT)
        self._journal.saw_time(response.time.ToDatetime(UTC))
        self._journal.time_moved()


class RealClock(Clock):
    """Time cannot be skipped, so short waits are waited out and long ones are refused."""

    def _check_reachable(self, moment: datetime) -> None:
        wait = moment - self._journal.now()
        if wait > LONGEST_REAL_WAIT:
            raise NeedsTimeSkipping(
                f"this test waits {timedelta(seconds=round(wait.total_seconds()))}, and this "
                f"server runs on real time; it runs here with deadlines under {LONGEST_REAL_WAIT}"
            )

    async def _settle(self, good_enough: Callable[[], bool]) -> None:
        """Idle twice running, with nothing in between."""
        idle_at, began = None, time.monotonic()
        while True:
            progress = self._journal.progress
            # Every history is fetched only to confirm what looks like rest, or after a stall.
            is_quiet = idle_at is not None or time.monotonic() - self._journal.last_progress > 0.25
            picture = await self._surveyor.look(stalled=is_quiet)
            if not picture.busy and idle_at == self._journal.progress:
                return
            idle_at = None if picture.busy else progress
            if time.monotonic() - began > _IMPATIENT_SECONDS and good_enough():
                return
            await asyncio.sleep(0.02)

    async def _jump(self, moment: datetime, picture: Picture) -> None:
        await asyncio.sleep(min(max((moment - self._journal.now()).total_seconds(), 0.02), 0.25))
        self._journal.last_progress = time.monotonic()
