"""Which runs replay skips, and the workflow task that an open run will get next."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from temporalio.api.enums.v1 import EventType, VersioningBehavior
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.history import History
from tenantkit.histories.reader import read_histories
from tenantkit.histories.runs import attributes_of, status_of
from tenantkit.histories.sources import Paths
from tenantkit.replay.pairing import ABORTS_TASK, replayable
from tenantkit.replay.rules import ReplayRules

_PINNED = VersioningBehavior.VERSIONING_BEHAVIOR_PINNED
_STARTED = EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED
_SCHEDULED = EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED


def why_set_aside(history: History, rules: ReplayRules) -> tuple[str, str, str] | None:
    """The finding code, reason and remedy if the run is skipped, or None."""
    version = pinned_version(history.events)
    if version is not None and not fnmatchcase(version, rules.worker_version or "\0"):
        return (
            "pinned",
            f"the run is pinned to the worker version {version or 'that it began on'}",
            "keep that version's workers running. To replay it here, give --worker-version",
        )
    if not replayable(history.events) and not is_failing(history):
        return (
            "nothing-to-replay",
            "the run has no completed workflow task, so no code has acted on it yet",
            "a cron or delayed run; it will begin on whatever code is deployed by then",
        )
    return None


def any_replayable(paths: Paths, rules: ReplayRules) -> bool:
    """Whether any history under the paths would be replayed."""
    histories = (one for one in read_histories(paths) if isinstance(one, History))
    return any(why_set_aside(history, rules) is None for history in histories)


def is_failing(history: History) -> bool:
    """Whether the run is open, and its newest workflow task has failed."""
    return any(
        event.event_type in ABORTS_TASK
        and not event.workflow_task_failed_event_attributes.new_run_id
        for event in _unseen(history)
    )


def has_unseen_signal(history: History) -> bool:
    """Whether the run is open, with a signal that no workflow task has dealt with."""
    return any(e.HasField("workflow_execution_signaled_event_attributes") for e in _unseen(history))


def with_next_task(events: Sequence[HistoryEvent]) -> list[HistoryEvent]:
    """An open run's events, up to the start of the task that a worker would get next."""
    events = list(events)
    tasks = [event for event in events if event.event_type in (_SCHEDULED, _STARTED, *ABORTS_TASK)]
    if events[-1].event_type == _STARTED:
        return events
    if not tasks or tasks[-1].event_type != _SCHEDULED:
        tasks.append(_following(events[-1], _SCHEDULED))
        tasks[-1].workflow_task_scheduled_event_attributes.SetInParent()
        events.append(tasks[-1])
    started = _following(events[-1], _STARTED)
    started.workflow_task_started_event_attributes.scheduled_event_id = tasks[-1].event_id
    return [*events, started]


def at_last_wait(history: History) -> list[HistoryEvent]:
    """A closed run's events as they were when its last workflow task had just started."""
    events = history.events
    ends = [
        n for n, e in enumerate(events) if e.HasField("workflow_task_completed_event_attributes")
    ]
    return list(events[: ends[-1]])


def _unseen(history: History) -> Sequence[HistoryEvent]:
    is_open = status_of(history) == "running"
    return history.events[len(replayable(history.events)) :] if is_open else ()


def _following(event: HistoryEvent, kind: EventType.ValueType) -> HistoryEvent:
    return HistoryEvent(event_id=event.event_id + 1, event_time=event.event_time, event_type=kind)


def pinned_version(events: Sequence[HistoryEvent]) -> str | None:
    """The run's pinned version. An operator's override wins over the workflow's own setting."""
    declared: str | None = None
    override: Any = None
    for event in events:
        if event.HasField("workflow_task_completed_event_attributes"):
            task = event.workflow_task_completed_event_attributes
            is_pinned = task.versioning_behavior == _PINNED
            version = _name(task.deployment_version) or task.worker_deployment_version
            declared = version if is_pinned else None
        elif event.event_id == 1 or event.HasField(
            "workflow_execution_options_updated_event_attributes"
        ):
            options = attributes_of(event)
            if options.HasField("versioning_override"):
                override = options.versioning_override
            elif getattr(options, "unset_versioning_override", False):
                override = None
    if override is None or not override.ByteSize():
        return declared
    is_pinned = override.HasField("pinned") or override.behavior == _PINNED
    return (_name(override.pinned.version) or override.pinned_version) if is_pinned else None


def _name(version: Any) -> str:
    return f"{version.deployment_name}.{version.build_id}" if version.build_id else ""
