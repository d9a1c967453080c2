"""All that decides whether a scenario is idle, at one moment, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tenantkit.model.refs import StepUse
from tenantkit.model.trace import CallStatus
from tenantkit.runtime.state.attempts import AttemptState
from tenantkit.runtime.state.pending import Pending
from tenantkit.runtime.state.queues import Queues


@dataclass(frozen=True, kw_only=True)
class AttemptView:
    """An activity attempt."""

    name: str
    run_id: str
    activity_id: str
    state: AttemptState
    number: int = 1
    is_local: bool = False
    deadline: datetime | None = None
    wakes: datetime | None = None
    has_completer: bool = False
    """Whether a task or thread that it left behind is at work."""
    is_orphan: bool = False
    """Whether its run has closed."""
    in_grace: bool = False
    """Whether that was only a moment ago."""
    status: CallStatus = "running"
    ended: datetime | None = None
    retry_delay: timedelta | None = None


@dataclass(frozen=True, kw_only=True)
class Described:
    """What the server has just said of an activity or a Nexus operation."""

    attempt: int
    retry_at: datetime | None = None
    """Set while it is between attempts."""


@dataclass(frozen=True, kw_only=True)
class RunView:
    """An open run."""

    namespace: str
    workflow_id: str
    run_id: str
    workflow_type: str
    pending: Pending
    timers: Sequence[datetime] = ()
    last_attempts: Mapping[str, AttemptView] = field(default_factory=dict)
    """By activity id."""
    described: Mapping[int, Described] = field(default_factory=dict)
    """By the id of the event that scheduled it."""
    finished: frozenset[str] = frozenset()
    """The run ids of its children, and its operations' workflows, that have ended."""
    is_cancelling: bool = False
    """Whether a cancellation that it asked for may still be on its way."""


@dataclass(frozen=True, kw_only=True)
class RequestView:
    """A client call in flight."""

    kind: str
    name: str
    run_id: str = ""
    update_id: str = ""
    workers_down: bool = False
    is_overdue: bool = False
    """Whether it and its run have been silent so long that the server may have dropped it."""
    caller: StepUse | None = None
    """The run id and activity id of the attempt that made it."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The input of `assess`."""

    now: datetime
    runs: Sequence[RunView] = ()
    attempts: Sequence[AttemptView] = ()
    """Those that have not ended."""
    requests: Sequence[RequestView] = ()
    activating: Sequence[str] = ()
    """The runs whose workflow code is executing."""
    queues: Queues = field(default_factory=Queues)
    endpoints: Mapping[str, tuple[str, str] | None] = field(default_factory=dict)
    dead_workers: frozenset[str] = frozenset()
    timeout_margin: timedelta = timedelta(0)
    expires_retries: bool = True
