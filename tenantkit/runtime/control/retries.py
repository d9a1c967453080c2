"""Telling an activity that will stop being retried from one that will not."""

from __future__ import annotations

from datetime import timedelta

from temporalio import activity
from temporalio.api.common.v1 import RetryPolicy

from tenantkit.model.trace import Call
from tenantkit.runtime.state.pending import Backoff, never_gives_up
from tenantkit.runtime.workers.context import ScenarioContext

_MOST_ATTEMPTS_WORTH_WAITING_FOR = 500


def is_endless(context: ScenarioContext, call: Call, error: BaseException) -> bool:
    """Count a failure that the test did not ask for, and say whether to wait for no more."""
    info, is_local = activity.info(), call.kind == "local-activity"
    # Each attempt of a local activity may come under a new id.
    step = (call.run_id, call.name if is_local else call.step_id)
    failures = context.failures[step] = 1 if call.attempt == 1 else context.failures[step] + 1
    policy = _policy(context, info)
    backoff = Backoff.of(policy)
    timeout = None if is_local else info.schedule_to_close_timeout or None
    patience = backoff.after(64) * _MOST_ATTEMPTS_WORTH_WAITING_FOR
    is_retried = not getattr(error, "non_retryable", False)
    if not (is_retried and never_gives_up(policy.maximum_attempts, timeout, patience)):
        return False
    if not is_local:
        return failures >= context.max_attempts
    spent = sum(map(backoff.after, range(1, failures)), timedelta(0))
    too_slow = spent.total_seconds() > context.state.limits.local_backoff
    return too_slow or failures >= context.max_attempts


def _policy(context: ScenarioContext, info: activity.Info) -> RetryPolicy:
    """By preference the workflow's own word, since not every server passes the policy on."""
    run = context.state.runs.by_id.get(info.workflow_run_id or "")
    policy = run.retry_policies.get(info.activity_id) if run else None
    if policy is None:
        policy = RetryPolicy()
        if info.retry_policy is not None:
            info.retry_policy.apply_to_proto(policy)
    return policy
