"""Attempts out of turn: two cases' at one step, or one that timed out and goes on regardless."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from datetime import timedelta
from typing import Any

from tenantkit.model.fault import Fault
from tenantkit.runtime.control.stub_dispatch import StubDispatcher
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.holds import last_safe_moment
from tenantkit.runtime.workers.meetings import Meeting, Member
from tenantkit.unpatched import asyncio

_SHORT_WAIT = timedelta(seconds=1)
_MOST_TURNS_TO_START = 100


def linger(
    context: ScenarioContext,
    attempt: Attempt,
    fault: Fault,
    work: Callable[[], Coroutine[Any, Any, Any]],
) -> None:
    """Keep an attempt's work for later, since a timeout does not stop any code."""
    variables = contextvars.copy_context()

    async def run(member: Member) -> None:
        # The server has given it up, so nobody hears how it ends.
        with contextlib.suppress(BaseException), _taking_part(member):
            member.has_started = True
            await work()
        attempt.leave()

    def start(meeting: Meeting) -> asyncio.Task[None] | None:
        if attempt.worker in context.state.dead_workers:
            return None
        context.faults.note_fired(fault, attempt.call)
        task = attempt.task = asyncio.create_task(run(meeting.join(attempt)), context=variables)
        return task

    is_late = fault.behaviour.lingers == "after-close"
    context.faults.note_fired(fault, attempt.call, has_fired=not is_late)
    (context.late if is_late else context.lingering)[attempt.call.use] = start


async def land_late_attempts(
    context: ScenarioContext, refresh: Callable[[], Awaitable[object]]
) -> None:
    """Run those whose workflows have closed. The last goes first, or it would cover the others."""
    state = context.state
    if context.late:
        await refresh()
    for use in reversed(list(context.late)):
        run = state.runs.by_id.get(use.run_id)
        if run is None or not run.latest.closed:
            continue
        if task := context.late.pop(use)(Meeting(state, lambda _: None)):
            await asyncio.wait([task], timeout=state.limits.short_patience)
            task.cancel()
        state.progress.tick()


@contextlib.asynccontextmanager
async def beside_others(
    context: ScenarioContext, attempt: Attempt, dispatcher: StubDispatcher
) -> AsyncIterator[None]:
    """Around an attempt's work: have it take turns with any others that a fault brings."""
    if start := context.lingering.pop(attempt.call.use, None):
        meeting = Meeting(context.state, lambda _: None)
        earlier = start(meeting)
        try:
            with _taking_part(member := meeting.join(attempt)):
                await _let_earlier_start(member)
                yield
        finally:
            if earlier:
                await asyncio.wait([earlier], timeout=context.state.limits.patience)
                earlier.cancel()
    elif fault := context.faults.interleaving(attempt.call):
        with _taking_part(member := _join(context, attempt, fault)):
            await _await_another_case(context, member, dispatcher)
            await _let_earlier_start(member)
            yield
    else:
        yield


@contextlib.contextmanager
def _taking_part(member: Member) -> Iterator[None]:
    member.attempt.gates.append(member)
    try:
        yield
    finally:
        member.has_ended = True


def _join(context: ScenarioContext, attempt: Attempt, fault: Fault) -> Member:
    call, faults = attempt.call, context.faults

    def record(kind: str, one: Attempt, attempted: str) -> None:
        run = context.state.runs.by_id.get(one.call.run_id)
        faults.record(kind, run, call=one.call, attempted=attempted)

    meeting = context.meetings.get(call.name)
    if meeting is None or meeting.has_begun or any(one.has_ended for one in meeting.members):
        meeting = context.meetings[call.name] = Meeting(
            context.state, lambda one: record("delay", one, "it was kept waiting by a pause")
        )
    had_met = _has_met(meeting)
    rank = (call.tenant != fault.tenant, call.tenant or "", call.workflow_id, call.step_id)
    member = meeting.join(attempt, rank)
    if _has_met(meeting):
        faults.note_fired(fault, call)
        for one in [member] if had_met else meeting.members:
            record(fault.kind, one.attempt, "it took turns with another case")
        context.state.clock.notify()
    return member


def _has_met(meeting: Meeting) -> bool:
    return len({member.attempt.call.workflow for member in meeting.members}) > 1


async def _await_another_case(
    context: ScenarioContext, member: Member, dispatcher: StubDispatcher
) -> None:
    """Until time is moved, which shows that none is on its way."""
    state, meeting = context.state, member.meeting
    jumps, began = state.progress.jumps, state.stopwatch.read()
    latest = last_safe_moment(state, timedelta(0))
    while (
        not (_has_met(meeting) or meeting.has_begun)
        and state.progress.jumps == jumps
        and state.stopwatch.since(began) < state.limits.patience
        and (latest is None or state.clock.now() + _SHORT_WAIT < latest)
    ):
        until = state.clock.now() + _SHORT_WAIT
        await dispatcher.wait(until=until, holding=lambda: not _has_met(meeting))
    meeting.has_begun |= not _has_met(meeting)


async def _let_earlier_start(member: Member) -> None:
    for _ in range(_MOST_TURNS_TO_START):
        if all(one.has_started or one.has_ended for one in member.earlier):
            break
        await asyncio.sleep(0)
    member.has_started = True
