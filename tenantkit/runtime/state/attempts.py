"""The activity attempts of a scenario, each in one explicit state."""

from __future__ import annotations

import contextlib
import enum
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from temporalio import activity

from tenantkit.model.history import Value
from tenantkit.model.refs import StepUse
from tenantkit.model.trace import Call, CallStatus
from tenantkit.runtime.state.background import Background
from tenantkit.runtime.state.clock import Clock, after, earliest
from tenantkit.runtime.state.progress import Progress, log
from tenantkit.unpatched import asyncio


class AttemptState(enum.Enum):
    """Where an attempt is. Only the first two count as work that will move on by itself."""

    STARTED = "a worker has it, and neither its code nor its stub's is running"
    WORKING = "its code, or its stub's, is running"
    HELD = "it waits on the harness, for a release or for a virtual time"
    AWAITING_WORKFLOW = "its code only awaits a workflow's result"
    GIVEN_UP = "its code runs on, though its workflow has stopped waiting for it"
    HANDED_OFF = "it was left for asynchronous completion"
    LOST = "its worker will never report it"
    ENDED = "its record is closed"

    @property
    def is_unreported(self) -> bool:
        """Whether it is the server, and not the worker, that will end the attempt."""
        return self.name in ("AWAITING_WORKFLOW", "GIVEN_UP", "HANDED_OFF", "LOST")


@dataclass(eq=False, kw_only=True)
class Attempt:
    """An attempt at an activity. Its state changes through `Attempts`."""

    call: Call
    state: AttemptState = AttemptState.STARTED
    function: Callable[..., Any] | None = None
    worker: str = ""
    token: bytes = b""
    threaded: bool = False
    has_heartbeat: bool = False
    """Whether its own code has sent one."""
    values: list[Value] = field(default_factory=list)
    task: asyncio.Task[Any] | None = None
    """Set while code of the attempt still runs in this process."""
    deadline: datetime | None = None
    """When the server will time it out."""
    wakes: Callable[[], datetime | None] = lambda: None
    """While it is held or awaits a workflow: the virtual time at which it next acts."""
    completers: frozenset[Background] = frozenset()
    """Once it is handed off: the tasks and threads that it may have set going."""
    retry_delay: timedelta | None = None
    passwords: set[str] = field(default_factory=set, repr=False)
    """Those that it gave a database."""
    helpers: dict[Any, bool] = field(default_factory=dict)
    """Its tasks and threads that were observed, and whether each had ended when its code did."""
    call_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    gates: list[Callable[[Any], None]] = field(default_factory=list)
    """Each sees its outside calls before they are made."""

    def leave(self) -> None:
        """Note that its code has ended."""
        self.task = None
        for one in list(self.helpers):
            self.helpers[one] = one.done() if isinstance(one, asyncio.Task) else not one.is_alive()


@dataclass(frozen=True)
class Actor:
    """On whose behalf the current code runs."""

    tenant: str | None
    probe: bool = False
    attempt: Attempt | None = None


acting: ContextVar[Actor | None] = ContextVar("tenantkit_acting", default=None)


def current_attempt() -> Attempt | None:
    """The attempt that the running code belongs to."""
    actor = acting.get()
    return actor.attempt if actor else None


def deadline_of(info: activity.Info, last_heartbeat: datetime) -> datetime | None:
    """When the server gives the attempt up. A local activity's timeouts run on real time."""
    if info.is_local:
        return None
    return earliest(
        after(info.started_time, info.start_to_close_timeout),
        after(info.scheduled_time, info.schedule_to_close_timeout),
        after(last_heartbeat, info.heartbeat_timeout),
    )


class Attempts:
    """Every attempt so far, in order."""

    def __init__(self, clock: Clock, progress: Progress) -> None:
        self.all: list[Attempt] = []
        self._live: dict[Attempt, None] = {}
        self._last: dict[StepUse, Attempt] = {}
        self._clock = clock
        self._progress = progress

    def live(self) -> list[Attempt]:
        """Those that have not ended."""
        return list(self._live)

    def last(self, run_id: str, activity_id: str) -> Attempt | None:
        """The newest attempt at one step."""
        return self._last.get(StepUse(run_id, activity_id))

    def begin(self, attempt: Attempt) -> None:
        """Add an attempt. The server has given up on any earlier one of its step."""
        earlier = self._last.get(attempt.call.use)
        if earlier is not None and earlier.state.is_unreported:
            self.expire(earlier)
        self.all.append(attempt)
        self._live[attempt] = None
        self._last[attempt.call.use] = attempt

    def move(self, attempt: Attempt, state: AttemptState) -> None:
        """Change the state of an attempt, unless it has ended."""
        if attempt.state is not AttemptState.ENDED:
            attempt.state = state
            self._progress.tick()

    @contextlib.contextmanager
    def during(
        self,
        attempt: Attempt,
        state: AttemptState,
        wakes: Callable[[], datetime | None] = lambda: None,
    ) -> Iterator[None]:
        """Set an attempt's state temporarily. A change made elsewhere meanwhile is kept."""
        before, attempt.wakes = (attempt.state, attempt.wakes), wakes
        self.move(attempt, state)
        try:
            yield
        finally:
            attempt.wakes = before[1]
            if attempt.state is state:
                self.move(attempt, before[0])

    def end(self, attempt: Attempt, status: CallStatus, **changes: Any) -> None:
        """Close an attempt's record, unless it is closed."""
        if attempt.state is AttemptState.ENDED:
            return
        changes.setdefault("ended", self._clock.now())
        order = self._progress.tick()
        attempt.call = replace(attempt.call, end_order=order, status=status, **changes)
        attempt.state, attempt.completers = AttemptState.ENDED, frozenset()
        del self._live[attempt]
        self._progress.attempts_ended += 1
        log("attempt", name=attempt.call.name, number=attempt.call.attempt, status=status)

    def expire(self, attempt: Attempt) -> None:
        """End an unreported attempt that the server no longer awaits."""
        ended = earliest(attempt.deadline, self._clock.now())
        was_completed = attempt.state is AttemptState.HANDED_OFF and ended != attempt.deadline
        self.end(attempt, "handed-off" if was_completed else "timed-out", ended=ended)

    def lose(self, attempt: Attempt) -> None:
        """Open a record again, since the attempt's report died with its worker."""
        attempt.call = replace(attempt.call, status="running", ended=None, end_order=None)
        attempt.state = AttemptState.LOST
        self._live[attempt] = None
        self._progress.tick()
