"""Keeping an activity attempt waiting, or freezing it, without keeping the clock from moving."""

from __future__ import annotations

import asyncio
import contextlib
import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from datetime import datetime
from typing import Any

from temporalio import activity
from temporalio.api.workflowservice.v1 import (
    RecordActivityTaskHeartbeatRequest,
    RespondActivityTaskCanceledRequest,
)
from temporalio.client import Client
from temporalio.service import RPCError

from tenantkit.runtime.servers.local import RPC_TIMEOUT
from tenantkit.runtime.state.pending import after, earliest
from tenantkit.runtime.state.recorder import Attempt, Journal, LiveRun
from tenantkit.runtime.workers.pool import WorkerState


class Abandoned(BaseException):
    """The attempt ends here without a word to the server."""


def deadline_of(info: activity.Info, last_heartbeat: datetime) -> datetime | None:
    """When the server gives the attempt up. A local activity's timeouts run on real time."""
    if info.is_local:
        return None
    return earliest(
        after(info.started_time, info.start_to_close_timeout),
        after(info.scheduled_time, info.schedule_to_close_timeout),
        after(last_heartbeat, info.heartbeat_timeout),
    )


async def park(
    attempt: Attempt,
    journal: Journal,
    client: Client,
    *,
    until: datetime | None = None,
    holding: Callable[[], bool] = lambda: True,
) -> None:
    """Wait for a virtual time, or until no longer held, heartbeating as real work would."""
    info = activity.info()
    interval = info.heartbeat_timeout and not info.is_local and info.heartbeat_timeout / 2
    heartbeat_at = journal.now() if interval else None

    def wakes() -> datetime | None:
        return earliest(until, heartbeat_at) if holding() else journal.now()

    try:
        while holding() and (until is None or journal.now() < until):
            now, nudge = journal.now(), journal.nudge
            if attempt.deadline is not None and now >= attempt.deadline:
                raise Abandoned
            if interval and heartbeat_at and now >= heartbeat_at:
                attempt.wakes = None
                await _heartbeat(info, client)
                heartbeat_at, attempt.deadline = now + interval, deadline_of(info, now)
                continue
            if attempt.wakes is None:
                attempt.wakes = wakes
                journal.tick()
            next_moment = earliest(wakes(), attempt.deadline)
            seconds = (next_moment - now).total_seconds() if next_moment else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await nudge.wait()
    finally:
        attempt.wakes = None
        journal.tick()


@contextlib.contextmanager
def waiting_for_run(attempt: Attempt, run: LiveRun, journal: Journal) -> Iterator[None]:
    """Let time move while an activity only awaits a workflow's result."""
    info = activity.info() if activity.in_activity() else None
    # Its own heartbeats are spaced in real time, so a jump would time it out.
    if info is None or info.is_local or info.heartbeat_timeout or attempt.unanswered:
        yield
        return
    attempt.unanswered, attempt.wakes = True, lambda: journal.now() if run.closed else None
    journal.tick()
    try:
        yield
    finally:
        attempt.unanswered, attempt.wakes = False, None
        journal.tick()


async def _heartbeat(info: activity.Info, client: Client) -> None:
    """Straight to the server, since the SDK spaces heartbeats out in real time."""
    names: dict[str, Any] = {"namespace": client.namespace, "task_token": info.task_token}
    service = client.workflow_service
    try:
        response = await service.record_activity_task_heartbeat(
            RecordActivityTaskHeartbeatRequest(**names), timeout=RPC_TIMEOUT
        )
        if response.cancel_requested:
            await service.respond_activity_task_canceled(
                RespondActivityTaskCanceledRequest(**names), timeout=RPC_TIMEOUT
            )
            raise Abandoned("cancelled")
    except RPCError:
        raise Abandoned from None


@types.coroutine
def freezable(
    frozen_work: Coroutine[Any, Any, Any], life: WorkerState, keep: list[Coroutine[Any, Any, Any]]
) -> Generator[Any, Any, Any]:
    """Await a coroutine, but never resume it after a crash: no `except` or `finally` runs."""
    resume: Callable[[Any], Any] = frozen_work.send
    given: Any = None
    while True:
        try:
            awaited = resume(given)
        except StopIteration as finished:
            return finished.value
        try:
            resume, given = frozen_work.send, (yield awaited)
        except BaseException as error:
            resume, given = frozen_work.throw, error
        if life.frozen:
            keep.append(frozen_work)
            raise Abandoned
