"""A workflow run's history as plain, decoded data."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from tenantkit.model.refs import OfWorkflow, WorkflowRef

Role = Literal[
    "input", "result", "header", "memo", "search-attribute", "failure", "heartbeat", "detail"
]
RunStatus = Literal[
    "running", "completed", "failed", "cancelled", "terminated", "timed-out", "continued"
]
BEGINS_A_STEP = ("ActivityTaskScheduled", "StartChildWorkflowExecutionInitiated")
UNREAD = "tenantkit/unread"
"""In plain data, `{UNREAD: its type}` stands for an object whose contents could not be read."""


@dataclass(frozen=True, slots=True)
class Value:
    """One decoded payload, or one piece of text that travelled with a step."""

    role: Role
    key: str
    """An argument's position, or the name of a header, memo field or search attribute."""
    data: Any = None
    """Plain JSON data. Binary payloads are Latin-1 text, so that they can be searched."""
    unreadable: str | None = None
    """Why the payload could not be decoded, or None."""
    sealed: tuple[tuple[str, str], ...] | None = field(default=None, compare=False)
    """The encoded payload's metadata, if a codec wrote it. Empty for external storage."""
    size: int | None = None
    """Set for what went outside Temporal or into a log. `data` then holds only its canaries."""
    digest: str = ""
    """With `size`, a keyed hash. Equal values have equal hashes within one test process."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """One history event, reduced to what checks and reports need."""

    id: int
    time: datetime
    kind: str
    """Temporal's event type in Pascal case, such as `ActivityTaskScheduled`."""
    name: str = ""
    """The activity, workflow type, signal, update or marker. A step's later events repeat it."""
    task_queue: str = ""
    """The task queue. A sticky queue is reported as its normal queue."""
    namespace: str = ""
    """The namespace of the child or external workflow, if the event names one."""
    workflow_id: str = ""
    """The child or external workflow that the event concerns."""
    step_id: str = ""
    """An activity's id, equal to `Call.step_id`."""
    begun_by: int | None = None
    """The id of the event that scheduled or initiated this event's step."""
    attempt: int = 0
    seconds: float | None = None
    """A timer's duration."""
    local: bool = False
    """Whether this marker records a local activity, which `name` then names."""
    values: tuple[Value, ...] = ()
    fairness_key: str = ""
    """The fairness key set on the run or step. A step without one inherits its run's."""


@dataclass(frozen=True, kw_only=True)
class Run(OfWorkflow):
    """One run of a workflow. Children and continue-as-new are runs of their own."""

    workflow_id: str
    run_id: str
    workflow_type: str
    namespace: str = ""
    """Empty if the export does not record it."""
    task_queue: str = ""
    tenant: str | None = None
    """The tenant that the scenario started it for. If None, the policy's locators decide."""
    parent_workflow_id: str = ""
    parent_run_id: str = ""
    previous_run_id: str = ""
    """The run that this one continues or retries."""
    status: RunStatus = "running"
    stubbed: bool = False
    source: str = ""
    """The file that it was read from, if any."""
    events: tuple[Event, ...] = ()

    def target_of(self, event: Event) -> WorkflowRef:
        """The child or external workflow that one of its events concerns."""
        return WorkflowRef(event.namespace or self.namespace, event.workflow_id)
