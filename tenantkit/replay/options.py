"""Comparing a command's options with the recorded ones, which the server has filled in."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tenantkit.model.durations import format_duration

Change = tuple[str, str, str]
"""An option's name, its recorded value and its current one."""

# The time-skipping server writes ten years where a real one writes no limit.
UNLIMITED = 10 * 365 * 86_400.0
_DEFAULT_TASK_TIMEOUT = 10.0
_SHORTEST_RUN = 1.0
_LONGEST_OPERATION = 60 * 86_400.0
"""Temporal Cloud's cap on a Nexus operation, which it also writes where none is set."""
_LONGEST_TASK_TIMEOUTS = (60.0, 120.0)


def seconds(duration: Any) -> float:
    """A protobuf duration, to the millisecond that every server keeps."""
    return float(duration.seconds + duration.nanos // 1_000_000 / 1000)


def seconds_text(total: float) -> str:
    """An option's duration, where zero means that it is not set."""
    return format_duration(total) if total else "none"


def _limit(duration: Any) -> float:
    value = seconds(duration)
    return 0 if value >= UNLIMITED else value


def _timeout(name: str, was: Any, now: Any, *, unset: float, caps: list[float]) -> Iterator[Change]:
    """Servers differ in whether they write a default or apply a cap, so each outcome is fine."""
    recorded, asked = _limit(getattr(was, name)), _limit(getattr(now, name))
    effective = asked or unset
    capped = (min(effective, cap) for cap in caps if cap)
    if recorded not in (asked, effective, *capped):
        yield name, seconds_text(recorded), seconds_text(asked)


def activity_timeouts(was: Any, now: Any, start: Any) -> Iterator[Change]:
    """An activity's four timeouts."""
    run = _limit(start.workflow_run_timeout)
    overall = _limit(now.schedule_to_close_timeout) or run
    attempt = _limit(now.start_to_close_timeout)
    caps = [run, overall]
    yield from _timeout("schedule_to_close_timeout", was, now, unset=run, caps=[run])
    yield from _timeout("schedule_to_start_timeout", was, now, unset=overall, caps=caps)
    yield from _timeout("start_to_close_timeout", was, now, unset=overall, caps=caps)
    yield from _timeout("heartbeat_timeout", was, now, unset=0, caps=[*caps, attempt])


def child_timeouts(was: Any, now: Any, start: Any) -> Iterator[Change]:
    """A child workflow's three timeouts."""
    overall = _limit(now.workflow_execution_timeout)
    caps = [overall, _limit(now.workflow_run_timeout), *_LONGEST_TASK_TIMEOUTS]
    yield from _timeout("workflow_execution_timeout", was, now, unset=0, caps=[])
    yield from _timeout("workflow_run_timeout", was, now, unset=overall, caps=[overall])
    # The time-skipping server gives a child its parent's task timeout.
    inherits = was.workflow_task_timeout == start.workflow_task_timeout
    task = _limit(start.workflow_task_timeout) if inherits else _DEFAULT_TASK_TIMEOUT
    yield from _timeout("workflow_task_timeout", was, now, unset=task, caps=caps)


def continued_timeouts(was: Any, now: Any, start: Any) -> Iterator[Change]:
    """The next run's timeouts, which default to this run's."""
    overall = _limit(start.workflow_execution_timeout)
    run, task = _limit(start.workflow_run_timeout), _limit(start.workflow_task_timeout)
    caps = [overall, _limit(now.workflow_run_timeout), *_LONGEST_TASK_TIMEOUTS]
    yield from _timeout("workflow_run_timeout", was, now, unset=run, caps=[overall])
    yield from _timeout("workflow_task_timeout", was, now, unset=task, caps=caps)


def nexus_timeouts(was: Any, now: Any, start: Any) -> Iterator[Change]:
    """A Nexus operation's timeouts. Older SDKs have only the overall one."""
    run = _limit(start.workflow_run_timeout)
    overall = _limit(now.schedule_to_close_timeout) or run
    caps = [run, _LONGEST_OPERATION]
    if (
        _limit(was.schedule_to_close_timeout) != _LONGEST_OPERATION
        or 0 < overall < _LONGEST_OPERATION
    ):
        yield from _timeout("schedule_to_close_timeout", was, now, unset=run, caps=caps)
    for name in ("schedule_to_start_timeout", "start_to_close_timeout"):
        if hasattr(was, name) and hasattr(now, name):
            yield from _timeout(name, was, now, unset=0, caps=[*caps, overall])


def continued_options(was: Any, now: Any, start: Any) -> Iterator[Change]:
    """How long the next run waits before it starts, and on which worker version."""
    if hasattr(now, "backoff_start_interval") and not start.cron_schedule:
        recorded, asked = seconds(was.backoff_start_interval), seconds(now.backoff_start_interval)
        # The server holds back a run that would follow its predecessor's start within a second.
        if recorded != asked and not asked <= recorded <= _SHORTEST_RUN:
            yield "backoff_start_interval", seconds_text(recorded), seconds_text(asked)
    behaviours = [getattr(side, "initial_versioning_behavior", 0) for side in (was, now)]
    if behaviours[0] != behaviours[1]:
        yield "initial_versioning_behavior", str(behaviours[0]), str(behaviours[1])


def versioning_override(was: Any, now: Any) -> Iterator[Change]:
    """The worker version on which a child is made to run. Older SDKs cannot set it."""
    recorded, asked = (_override(getattr(side, "versioning_override", None)) for side in (was, now))
    if recorded != asked:
        yield "versioning_override", recorded, asked


def _override(override: Any) -> str:
    if override is None or not (kind := override.WhichOneof("override")):
        return "none"
    choice = getattr(override, kind)
    version = getattr(choice, "version", getattr(choice, "target_deployment_version", None))
    return f"{kind} {version.deployment_name}.{version.build_id}" if version else str(kind)


def retry_policy(was: Any, now: Any, *, retries_by_default: bool) -> Iterator[Change]:
    """Activities retry unless told otherwise; child workflows only if given a policy."""
    had, has = was.HasField("retry_policy"), now.HasField("retry_policy")
    if not retries_by_default and had != has:
        yield "retry_policy", "set" if had else "none", "set" if has else "none"
    elif was.retry_policy != now.retry_policy:
        recorded, asked = _retry_values(was.retry_policy), _retry_values(now.retry_policy)
        for name, value, new in zip(_RETRY_FIELDS, recorded, asked, strict=True):
            if value != new:
                show = seconds_text if name.endswith("interval") else str
                yield name, show(value), show(new)


_RETRY_FIELDS = (
    "initial_interval",
    "maximum_interval",
    "backoff_coefficient",
    "maximum_attempts",
    "non_retryable_error_types",
)


def _retry_values(policy: Any) -> tuple[Any, ...]:
    initial = seconds(policy.initial_interval) or 1.0
    return (
        initial,
        seconds(policy.maximum_interval) or round(100 * initial, 3),
        policy.backoff_coefficient or 2.0,
        policy.maximum_attempts or "unlimited",
        sorted(set(policy.non_retryable_error_types)),
    )


def priority(was: Any, now: Any, inherited: Any) -> Iterator[Change]:
    """An unset field is inherited from the workflow, so naming the same value changes nothing."""
    if was == now:
        return
    for name in ("priority_key", "fairness_key", "fairness_weight"):
        recorded = getattr(was, name) or getattr(inherited, name)
        asked = getattr(now, name) or getattr(inherited, name)
        if recorded != asked:
            yield name, str(recorded or "none"), str(asked or "none")


def child_options(was: Any, now: Any) -> Iterator[Change]:
    """What happens to a child when its parent closes, when its id is taken, and its schedule."""
    for name in ("parent_close_policy", "workflow_id_reuse_policy"):
        # The first value of each is the default.
        recorded, asked = getattr(was, name) or 1, getattr(now, name) or 1
        if recorded != asked:
            values = was.DESCRIPTOR.fields_by_name[name].enum_type.values_by_number
            before, after = (
                values[n].name.removeprefix(f"{name.upper()}_") if n in values else str(n)
                for n in (recorded, asked)
            )
            yield name, before, after
    if was.cron_schedule != now.cron_schedule:
        yield "cron_schedule", was.cron_schedule or "none", now.cron_schedule or "none"
