"""Keeping an activity attempt waiting, or freezing it, without keeping the clock from moving."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Coroutine
from datetime import datetime, timedelta
from typing import Any, Protocol

from temporalio import activity
from temporalio.api.workflowservice.v1 import (
    RecordActivityTaskHeartbeatRequest,
    RespondActivityTaskCanceledRequest,
)
from temporalio.client import Client
from temporalio.service import RPCError

from tenantkit.runtime.state.attempts import Attempt, AttemptState, deadline_of
from tenantkit.runtime.state.clock import after, earliest
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.workers.stepping import Step, Stepped
from tenantkit.runtime.workers.worker import WorkerState
from tenantkit.unpatched import asyncio


class Abandoned(BaseException):
    """The attempt ends here without a word to the server."""


class AbandonedAsCancelled(Abandoned):
    """The server has already been told that the attempt was cancelled."""


class Wait(Protocol):
    """Parks the current attempt."""

    async def __call__(
        self, *, until: datetime | None = None, holding: Callable[[], bool] = ...
    ) -> None: ...


async def park(
    attempt: Attempt,
    state: ScenarioState,
    client: Client,
    *,
    until: datetime | None = None,
    holding: Callable[[], bool] = lambda: True,
) -> None:
    """Wait for a virtual time, or until no longer held, heartbeating as real work would."""
    info = activity.info()
    interval = info.heartbeat_timeout and not info.is_local and info.heartbeat_timeout / 2
    clock = state.clock
    heartbeat_at = clock.now() if interval else None

    def wakes() -> datetime | None:
        return earliest(until, heartbeat_at) if holding() else clock.now()

    with state.attempts.during(attempt, AttemptState.HELD, wakes):
        while holding() and (until is None or clock.now() < until):
            now, changed = clock.now(), clock.changed
            if attempt.deadline is not None and now >= attempt.deadline:
                raise Abandoned
            if interval and heartbeat_at and now >= heartbeat_at:
                await heartbeat(info, client, state.limits.rpc)
                heartbeat_at, attempt.deadline = now + interval, deadline_of(info, now)
                state.progress.tick()
                continue
            next_moment = earliest(wakes(), attempt.deadline)
            seconds = (next_moment - now).total_seconds() if next_moment else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await changed.wait()


def last_safe_moment(state: ScenarioState, extra_time: timedelta) -> datetime | None:
    """When to end a hold so that the attempt keeps half of its own time for its work."""
    info = activity.info()
    deadline = earliest(
        after(info.started_time, info.start_to_close_timeout),
        after(info.scheduled_time, info.schedule_to_close_timeout),
    )
    if deadline is None or info.is_local:
        return None
    left = deadline - state.clock.now()
    return deadline - (left - extra_time if left > extra_time else left) / 2


def awaiting_workflow(
    attempt: Attempt, run: LiveRun, state: ScenarioState
) -> contextlib.AbstractContextManager[None]:
    """Let time move while an activity only awaits a workflow's result."""
    info = activity.info() if activity.in_activity() else None
    # Its own heartbeats are spaced in real time, so a jump would time it out.
    if info is None or info.is_local or info.heartbeat_timeout or attempt.state.is_unreported:
        return contextlib.nullcontext()
    return state.attempts.during(
        attempt, AttemptState.AWAITING_WORKFLOW, lambda: state.clock.now() if run.closed else None
    )


async def heartbeat(info: activity.Info, client: Client, timeout: timedelta) -> None:
    """Straight to the server, since the SDK spaces heartbeats out in real time."""
    names: dict[str, Any] = {"namespace": client.namespace, "task_token": info.task_token}
    service = client.workflow_service
    try:
        response = await service.record_activity_task_heartbeat(
            RecordActivityTaskHeartbeatRequest(**names), timeout=timeout
        )
        if response.cancel_requested:
            await service.respond_activity_task_canceled(
                RespondActivityTaskCanceledRequest(**names), timeout=timeout
            )
            raise AbandonedAsCancelled
    except RPCError:
        raise Abandoned from None


def freezable(
    work: Coroutine[Any, Any, Any], worker: WorkerState, keep: list[Coroutine[Any, Any, Any]]
) -> Stepped:
    """The work, which is never resumed after a crash: no `except` or `finally` runs."""

    def take(step: Step) -> Any:
        if worker.frozen:
            keep.append(work)
            raise Abandoned
        return step()

    return Stepped(work, take)
