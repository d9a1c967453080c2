"""Attempts that run at once, and take turns at their outside calls.

They make their nth calls in a fixed order, and none goes on until all have their answers. So each
does its check before any does its write, and sets a shared value before any reads it again.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType

from tenantkit.runtime.state.attempts import Attempt, AttemptState
from tenantkit.runtime.state.outgoing import Outgoing
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import awaited_frames
from tenantkit.sdk.threads import thread_stacks

_ENTERS_WITH = dis.opmap.get("BEFORE_WITH")
_TAKES_LOCK = re.compile(r"\s*BEGIN\s+(IMMEDIATE|EXCLUSIVE)", re.IGNORECASE)
_LOOKS_AT_A_LOCK = 3
_POLLS_BETWEEN_LOOKS = 5


class Meeting:
    """It lasts until its members have ended, or one has kept another waiting for too long."""

    def __init__(self, state: ScenarioState, blocked: Callable[[Attempt], None]) -> None:
        self.members: list[Member] = []
        """In the order of their turns."""
        self.has_begun = False
        self.is_over = False
        self.state = state
        self._blocked = blocked

    def join(self, attempt: Attempt, rank: tuple[object, ...] = ()) -> Member:
        """Add a member. Those of equal rank keep the order in which they came."""
        member = Member(self, attempt, rank)
        self.members = sorted([*self.members, member], key=lambda one: one.rank)
        return member

    def break_up(self) -> None:
        """A pause has got in the way, so what follows from it is not the platform's fault."""
        if not self.is_over:
            self.is_over = True
            for member in self.members:
                self._blocked(member.attempt)


@dataclass(eq=False)
class Member:
    """One attempt's place in a meeting. Its methods run in the attempt's own tasks and threads."""

    meeting: Meeting
    attempt: Attempt
    rank: tuple[object, ...]
    has_started: bool = False
    has_ended: bool = False
    answers: int = 0
    _locks: list[Callable[[], bool]] = field(default_factory=list)

    def __call__(self, outgoing: Outgoing) -> None:
        """Have a call that is about to be made wait for its turn."""
        if (outgoing.number and outgoing.kind != "file") or _TAKES_LOCK.match(outgoing.statement):
            self.meeting.has_begun, outgoing.turn = True, self

    @property
    def earlier(self) -> list[Member]:
        """Those whose turns come first."""
        return self.meeting.members[: self.meeting.members.index(self)]

    def before(self, outgoing: Outgoing) -> Iterator[None]:
        """Yield for as long as the call must wait to be made."""
        if not outgoing.number:  # It is about to take a lock, under which it cannot be paused.
            yield from self._until_answered(self.meeting.members, self.answers)
        yield from self._until_answered(self.earlier, outgoing.number or self.answers + 1)

    def answered(self, outgoing: Outgoing) -> None:
        """Note that the call has its answer, or its error."""
        self.answers = max(self.answers, outgoing.number)
        if outgoing.holds_lock:
            self._locks.append(outgoing.holds_lock)
        if outgoing.kind == "sql" and outgoing.error in ("OperationalError", "LockNotAvailable"):
            self.meeting.break_up()

    def after(self, outgoing: Outgoing) -> Iterator[None]:
        """Yield for as long as the code after the call must wait."""
        return self._until_answered(self.meeting.members, outgoing.number)

    def _until_answered(self, members: list[Member], number: int) -> Iterator[None]:
        state, polls = self.meeting.state, 0
        began, patience = state.stopwatch.read(), self._patience()
        looks: list[set[tuple[int, int]]] = []
        self._locks = [is_held for is_held in self._locks if is_held()]
        while not (self.meeting.is_over or self._locks):
            awaited = [one for one in members if one.answers < number and one._is_going()]
            if not awaited:
                return
            if (polls := polls + 1) % _POLLS_BETWEEN_LOOKS == 0:
                looks = [*looks, _at_locks(awaited)][-_LOOKS_AT_A_LOCK:]
                if len(looks) == _LOOKS_AT_A_LOCK and set.intersection(*looks):
                    return  # The lock that it waits for is most likely ours.
                if state.stopwatch.since(began) > patience:
                    self.meeting.break_up()
            yield

    def _is_going(self) -> bool:
        wakes = self.attempt.wakes()
        is_due = wakes is not None and wakes <= self.meeting.state.clock.now()
        is_held = self.attempt.state in (AttemptState.HELD, AttemptState.AWAITING_WORKFLOW)
        return not self.has_ended and (is_due or not is_held)

    def _patience(self) -> float:
        """A pause must not use up a step's timeout."""
        state = self.meeting.state
        ends = (one.attempt.deadline for one in self.meeting.members)
        left = ((end - state.clock.now()).total_seconds() for end in ends if end)
        return min([state.limits.grace, *(seconds / 4 for seconds in left if seconds > 0)])


def _at_locks(members: list[Member]) -> set[tuple[int, int]]:
    """The frames that stand at a lock. Which threads work for the members is not known."""
    tasks = filter(None, (member.attempt.task for member in members))
    frames = [frame for task in tasks for frame in awaited_frames(task)]
    found = [frame for frame in frames if frame.f_code.co_name == "acquire"]
    found += (stack[0][0] for stack in thread_stacks().values() if stack and _enters(stack[0][0]))
    return {(id(frame), frame.f_lasti) for frame in found}


def _enters(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] == _ENTERS_WITH
