"""Asking the server about a run's open activities and Nexus operations."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from temporalio.api.enums.v1 import PendingActivityState, PendingNexusOperationState
from temporalio.api.workflow.v1 import PendingActivityInfo, PendingNexusOperationInfo
from temporalio.service import RPCError

from tenantkit.model.trace import Call
from tenantkit.runtime.servers.base import is_unanswered
from tenantkit.runtime.state.attempts import Attempt, AttemptState
from tenantkit.runtime.state.clock import after, earliest
from tenantkit.runtime.state.diagnostics import endless_operation
from tenantkit.runtime.state.pending import PendingActivity
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.timing.snapshot import Described
from tenantkit.runtime.workers.context import ScenarioContext


async def describe(context: ScenarioContext, run: LiveRun) -> dict[int, Described]:
    """Their state by scheduling event. Attempts that the server has ended, or lost, are noted."""
    state = context.state
    try:
        description = await context.server.describe(run)
    except RPCError as error:
        if is_unanswered(error):
            raise
        run.touch()
        return {}
    described = {}
    infos = {info.activity_id: info for info in description.pending_activities}
    for activity in run.pending.activities.values():
        if info := infos.get(activity.activity_id):
            is_unbounded = info.attempt > 1 and not context.server.expires_retries
            known = replace(activity, end_by=None) if is_unbounded else activity
            described[activity.event_id] = _activity(state, run, known, info)
        else:
            run.touch()
    for operation in description.pending_nexus_operations:
        if operation.scheduled_event_id in run.pending.operations:
            described[operation.scheduled_event_id] = _operation(context, run, operation)
    return described


def _activity(
    state: ScenarioState, run: LiveRun, activity: PendingActivity, info: PendingActivityInfo
) -> Described:
    attempt = state.attempts.last(run.run_id, activity.activity_id)
    is_started = info.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    if previous_ended := _time(info, "last_attempt_complete_time"):
        state.clock.observe(previous_ended)
    if attempt is not None and attempt.call.attempt < info.attempt:
        if attempt.state.is_unreported:
            state.attempts.expire(attempt)
        attempt = None
    if is_started and info.last_worker_identity in state.dead_workers:
        attempt = attempt or _never_seen(state, run, activity, info)
        is_report_lost = attempt.state is AttemptState.ENDED and attempt.call.status != "timed-out"
        if is_report_lost and attempt.worker in state.dead_workers:
            state.attempts.lose(attempt)
    if attempt is not None and attempt.state.is_unreported and attempt.call.attempt == info.attempt:
        attempt.deadline = _deadline(activity, attempt.call.started, info)
        # Not every server times out an activity that it has been asked to cancel.
        if activity.cancelling and attempt.deadline and attempt.deadline <= state.clock.now():
            state.attempts.expire(attempt)
    retry_at = None
    if not is_started and previous_ended:
        by_policy = previous_ended + activity.backoff.after(info.attempt - 1)
        retry_at = _time(info, "next_attempt_schedule_time") or by_policy
    return Described(attempt=info.attempt, retry_at=retry_at)


def _never_seen(
    state: ScenarioState, run: LiveRun, activity: PendingActivity, info: PendingActivityInfo
) -> Attempt:
    """Record an attempt that the server gave to a worker as that worker died."""
    call = Call(
        name=activity.name,
        tenant=run.tenant,
        namespace=run.namespace,
        workflow_id=run.workflow_id,
        run_id=run.run_id,
        step_id=activity.activity_id,
        task_queue=activity.queue,
        attempt=info.attempt,
        started=info.last_started_time.ToDatetime(UTC),
        start_order=state.progress.tick(),
        ran=False,
    )
    attempt = Attempt(call=call, state=AttemptState.LOST, worker=info.last_worker_identity)
    state.attempts.begin(attempt)
    return attempt


def _deadline(
    activity: PendingActivity, started: datetime, info: PendingActivityInfo
) -> datetime | None:
    last_heartbeat = max(started, _time(info, "last_heartbeat_time") or started)
    return earliest(
        activity.end_by,
        after(started, activity.attempt_timeout),
        after(last_heartbeat, activity.heartbeat_timeout),
    )


def _operation(
    context: ScenarioContext, run: LiveRun, info: PendingNexusOperationInfo
) -> Described:
    operation = run.pending.operations[info.scheduled_event_id]
    if info.state != PendingNexusOperationState.PENDING_NEXUS_OPERATION_STATE_BACKING_OFF:
        return Described(attempt=info.attempt)
    if info.attempt > context.max_attempts and operation.end_by is None:
        failure = info.last_attempt_failure
        error = "\n".join(filter(None, (failure.message, failure.cause.message)))
        context.state.alarm.fail(endless_operation(run, operation.name, info.attempt - 1, error))
    return Described(attempt=info.attempt, retry_at=_time(info, "next_attempt_schedule_time"))


def _time(info: Any, name: str) -> datetime | None:
    return getattr(info, name).ToDatetime(UTC) if info.HasField(name) else None
