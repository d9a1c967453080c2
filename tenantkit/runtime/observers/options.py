"""Recording the options of steps and schedules."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.api.enums.v1 import ScheduleOverlapPolicy

from tenantkit.model.options import ScheduleOptions, StepOptions
from tenantkit.runtime.state.clock import UNSET
from tenantkit.runtime.state.diagnostics import caller
from tenantkit.runtime.state.pending import Backoff

SETS_A_SCHEDULE = ("create_schedule", "update_schedule")
_SKIPPING = (
    ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_UNSPECIFIED,
    ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_SKIP,
)


def step_options(info: workflow.Info, command: Any) -> StepOptions:
    """From the command, since a history has the server's defaults, and caps each at the run's."""
    attempts = max(command.retry_policy.maximum_attempts, 0)
    return StepOptions(
        run_id=info.run_id,
        step=command.activity_type,
        attempts=attempts,
        attempt_timeout=_shortest(command.start_to_close_timeout.ToTimedelta()),
        total_timeout=_shortest(command.schedule_to_close_timeout.ToTimedelta()),
        pauses=Backoff.of(command.retry_policy).seconds_before(attempts),
        run_timeout=_shortest(info.run_timeout, info.execution_timeout),
    )


def schedule_options(request: Any) -> ScheduleOptions:
    """From a request that creates or updates a schedule."""
    schedule = request.schedule
    spec, start = schedule.spec, schedule.action.start_workflow
    timeouts = start.workflow_run_timeout, start.workflow_execution_timeout
    has_times = spec.interval or spec.structured_calendar or spec.calendar or spec.cron_string
    is_last = schedule.state.limited_actions and schedule.state.remaining_actions <= 1
    return ScheduleOptions(
        id=request.schedule_id,
        workflow_type=start.workflow_type.name,
        repeats=bool(has_times) and not is_last,
        skips_overlaps=schedule.policies.overlap_policy in _SKIPPING,
        has_timeout=any(timeout.ToTimedelta() for timeout in timeouts),
        location=caller() or None,
    )


def _shortest(*timeouts: timedelta | None) -> float:
    return min((t.total_seconds() for t in timeouts if t and t < UNSET), default=0)
