"""Moving the time-skipping server's clock, in bounded steps.

The server skips only while its lock count is zero. It holds one lock itself, and each pending task
holds one. A timed unlock lifts one lock and takes it back when its time is up. So a step needs one
for the server, one for each task that is blocked on purpose, and one for each lock that has leaked.

The count cannot be read, so it is inferred from short probes. A slow machine can keep a probe from
proving anything, and then it is repeated. It cannot make a probe prove what is not so.
A lock can still arrive between a probe and a jump, so a jump that stands still is withdrawn.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.empty_pb2 import Empty
from temporalio.api.testservice.v1 import (
    LockTimeSkippingRequest,
    SleepRequest,
    UnlockTimeSkippingRequest,
)
from temporalio.service import RPCError, RPCStatusCode, TestService

from tenantkit.runtime.servers.base import Timekeeper
from tenantkit.runtime.state.progress import log
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.unpatched import asyncio, time

_SHORTEST_PROBE = timedelta(milliseconds=40)
_LONGEST_PROBE = timedelta(milliseconds=640)
_PROOFS_OF_A_LEAK = 2


class _Proof(enum.Enum):
    SKIPPED = "the probe took less real time than it asked for, so the count reached zero"
    LOCKED = "the server's own time stood inside the probe, so the count was above zero"
    TOO_MANY = "the server's time moved by two probes, so one unlock was not needed"
    NOTHING = "the machine was too slow to tell"


class SkippingTimekeeper(Timekeeper):
    """The server's lock makes it a barrier: time skips only when nothing can run."""

    is_barrier = True
    # A lock leaks if a jump crosses the timeout of a task that holds one.
    timeout_margin = _SHORTEST_PROBE

    def __init__(self, state: ScenarioState, service: TestService) -> None:
        super().__init__(state)
        self._service = service
        self._leaked = 0
        self._probe = _SHORTEST_PROBE
        self._proofs = 0
        self._withdrawn: list[asyncio.Task[None]] = []

    async def confirm_idle(self, blocked: Sequence[datetime | None], *, certain: bool) -> bool:
        progress = self._state.progress.events
        horizon = self._state.clock.now() + self._probe
        lasting = sum(until is None or until > horizon for until in blocked)
        proof = await self._send_probe(lasting)
        proofs, self._proofs = self._proofs, 0
        if proof is _Proof.TOO_MANY:
            self._change_leaks(-1)
        elif (
            proof is _Proof.SKIPPED
            or lasting < len(blocked)  # A timeout is about to fire, in real time.
            or progress != self._state.progress.events
        ):
            self._probe = _SHORTEST_PROBE
        else:
            self._probe = min(self._probe * 2, _LONGEST_PROBE)
            self._proofs = proofs + (proof is _Proof.LOCKED) if certain else 0
            if self._proofs == _PROOFS_OF_A_LEAK:
                self._change_leaks(+1)
        return proof is _Proof.SKIPPED

    def check_reachable(self, moment: datetime) -> None:
        """Any moment is."""

    async def move_towards(self, moment: datetime, blocked: int) -> None:
        length = moment - self._state.clock.now()
        if length <= timedelta(0):
            return
        unlocks = self._start_unlocks(length + timedelta(milliseconds=1), blocked)
        try:
            await self._await_while_moving(unlocks)
            while stalled := next((one for one in unlocks if not one.done()), None):
                await self._withdraw(stalled)
                unlocks.remove(stalled)
            await asyncio.gather(*unlocks)
        finally:
            for unlock in unlocks:
                _drop(unlock)
        await self._read_time()

    def note_orphan(self) -> None:
        """The server never gives back the lock of an activity whose run has closed."""
        self._change_leaks(+1)

    def close(self) -> None:
        for task in self._withdrawn:
            _drop(task)

    async def _await_while_moving(self, unlocks: Sequence[asyncio.Task[float]]) -> None:
        state, steps = self._state, None
        while steps != state.progress.steps and not all(one.done() for one in unlocks):
            steps = state.progress.steps
            await asyncio.wait(unlocks, timeout=state.limits.grace)

    async def _withdraw(self, unlock: asyncio.Task[float]) -> None:
        """The server cannot cancel a timed unlock, so offset it with a lock while it lasts."""
        service, timeout = self._service, self._state.limits.rpc

        async def give_back() -> None:
            await unlock
            with _unless_one_too_many():
                await service.unlock_time_skipping(UnlockTimeSkippingRequest(), timeout=timeout)

        log("stalled jump")
        await service.lock_time_skipping(LockTimeSkippingRequest(), timeout=timeout)
        self._withdrawn.append(asyncio.create_task(give_back()))

    def _change_leaks(self, by: int) -> None:
        self._leaked += by
        self._probe, self._proofs = _SHORTEST_PROBE, 0
        log("leaked locks", total=self._leaked)

    async def _send_probe(self, blocked: int) -> _Proof:
        length, start = self._probe, self._state.clock.now()
        # On Windows `time.monotonic` moves in steps that are a third of the shortest probe.
        sent = time.perf_counter()
        unlocks = self._start_unlocks(length, blocked)
        try:
            _, unfinished = await asyncio.wait(unlocks, timeout=length.total_seconds() / 2)
            halfway = await self._read_time() if unfinished else None
            first_back = min(await asyncio.gather(*unlocks))
        finally:
            for unlock in unlocks:
                _drop(unlock)
        end = await self._read_time()
        took = timedelta(seconds=first_back - sent)
        if self._leaked and took < length * 0.4 and end - start > length * 1.9:
            return _Proof.TOO_MANY
        if took < length * 0.9:
            return _Proof.SKIPPED
        # By `end - length` every unlock had arrived, and none was over before `start + length`.
        if halfway is not None and end - length < halfway < start + length:
            return _Proof.LOCKED
        return _Proof.NOTHING

    def _start_unlocks(self, length: timedelta, blocked: int) -> list[asyncio.Task[float]]:
        """Each gives the real time at which it was over."""
        duration = Duration()
        duration.FromTimedelta(length)
        count = 1 + blocked + self._leaked
        return [asyncio.create_task(self._unlock_for(duration)) for _ in range(count)]

    async def _unlock_for(self, duration: Duration) -> float:
        # The re-lock of one too many still happens, and so adds a lock.
        with _unless_one_too_many():
            await self._service.unlock_time_skipping_with_sleep(
                SleepRequest(duration=duration), retry=False, timeout=timedelta(hours=1)
            )
        return time.perf_counter()

    async def _read_time(self) -> datetime:
        timeout = self._state.limits.rpc
        response = await self._service.get_current_time(Empty(), retry=True, timeout=timeout)
        moment = response.time.ToDatetime(UTC)
        self._state.clock.observe(moment)
        self._state.clock.notify()
        return moment


@contextlib.contextmanager
def _unless_one_too_many() -> Iterator[None]:
    """The server refuses an unlock while its count is zero."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.UNKNOWN:
            raise


def _drop(call: asyncio.Task[Any]) -> None:
    if not call.cancel() and not call.cancelled():
        call.exception()  # A server that dies fails every call, and one error will do.
