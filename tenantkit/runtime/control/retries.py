"""Telling a retry policy that gives up from one that does not."""

from __future__ import annotations

from temporalio import activity
from temporalio.common import RetryPolicy

from tenantkit.runtime.state.recorder import LiveRun
from tenantkit.runtime.state.source_lines import steps_begun

_MOST_ATTEMPTS_WORTH_WAITING_FOR = 500


def retries_end(info: activity.Info, run: LiveRun | None) -> bool:
    """Whether the server will stop retrying this activity soon enough to wait for it."""
    policy = _policy(info, run) or RetryPolicy()
    if policy.maximum_attempts:
        return True
    if info.is_local or not info.schedule_to_close_timeout:
        return False
    pause = policy.initial_interval
    if policy.backoff_coefficient > 1:
        pause = policy.maximum_interval or 100 * pause
    return info.schedule_to_close_timeout < pause * _MOST_ATTEMPTS_WORTH_WAITING_FOR


def _policy(info: activity.Info, run: LiveRun | None) -> RetryPolicy | None:
    """The test server does not pass the policy on, so it comes from the workflow's command."""
    for command in list(steps_begun(run).activities.values()) if run else ():
        if command.activity_id == info.activity_id and command.HasField("retry_policy"):
            return RetryPolicy.from_proto(command.retry_policy)
    return info.retry_policy
