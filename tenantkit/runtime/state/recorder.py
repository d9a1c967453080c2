"""What the harness has seen of a scenario so far. It becomes the trace at the end."""

from __future__ import annotations

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.history import History
from tenantkit.model.errors import Stuck
from tenantkit.model.history import Value
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Call, CallStatus, Checkpoint, DecisionRecord, FaultRecord, Message
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.report.text import format_finding

_logger = logging.getLogger("tenantkit")


def log(event: str, **facts: object) -> None:
    """Add to the harness's event log. `pytest --log-level=DEBUG` shows it beside a failure."""
    if _logger.isEnabledFor(logging.DEBUG):
        import structlog  # Slow to import, and few runs ask for this log.

        renderer = structlog.processors.KeyValueRenderer(key_order=["event"])
        structlog.wrap_logger(_logger, processors=[renderer]).debug(event, **facts)


@dataclass(eq=False, kw_only=True)
class LiveRun:
    """A run, with its history as last fetched."""

    namespace: str
    workflow_id: str
    run_id: str
    workflow_type: str
    tenant: str | None
    parent: LiveRun | None = None
    successor: LiveRun | None = None
    children: list[LiveRun] = field(default_factory=list)
    events: list[HistoryEvent] = field(default_factory=list)
    stale: bool = True
    changed_at: float = 0.0
    """The real time at which new events were last fetched."""
    closed: bool = False
    stubbed: bool = False
    tasks: list[int] = field(default_factory=list)
    """The history's length at each workflow task that a worker here ran."""
    cancelled_steps: set[str] = field(default_factory=set)
    """The ids of the activities that its code has cancelled, on the time-skipping server."""
    cancels_others: bool = False
    """Whether its code has asked another run to cancel."""

    @property
    def latest(self) -> LiveRun:
        """The last run of the chain that continue-as-new and retries made."""
        run = self
        while run.successor is not None:
            run = run.successor
        return run

    def family(self) -> list[LiveRun]:
        """This run, its successors and all their descendants."""
        members = [self]
        for member in members:
            members += member.children + ([member.successor] if member.successor else [])
        return members

    def history(self) -> History:
        """The events fetched so far."""
        return History(
            events=self.events,
            source=self.workflow_id,
            workflow_id=self.workflow_id,
            run_id=self.run_id,
            namespace=self.namespace,
        )


@dataclass(eq=False, kw_only=True)
class Attempt:
    """An attempt at an activity while it lasts."""

    call: Call
    worker: str
    working: bool = False
    """Whether the activity's own code, or its stub's, is running."""
    threaded: bool = False
    values: list[Value] = field(default_factory=list)
    task: asyncio.Task[Any] | None = None
    """Set while code of the attempt still runs in this process."""
    deadline: datetime | None = None
    """When the server will time it out."""
    wakes: Callable[[], datetime | None] | None = None
    """Set while it waits on the harness: gives the virtual time at which it next acts."""
    unanswered: bool = False
    """Whether it left this process without a report, so that the server still waits."""
    retry_delay: timedelta | None = None


@dataclass(frozen=True)
class Actor:
    """On whose behalf the current code runs."""

    tenant: str | None
    probe: bool = False
    attempt: Attempt | None = None


acting: ContextVar[Actor | None] = ContextVar("tenantkit_acting", default=None)
given_headers: ContextVar[dict[str, Payload] | None] = ContextVar("tenantkit_headers", default=None)
"""Headers for client calls to carry, which the SDK lets only an interceptor set."""


class Journal:
    """Workflow threads write here too, so every change is one atomic operation."""

    def __init__(self, policy: Policy, rerun: str) -> None:
        self.policy = policy
        self.runs: dict[str, LiveRun] = {}
        self.open_runs: dict[str, LiveRun] = {}
        self.newest: dict[tuple[str, str], LiveRun] = {}
        """The last run seen of each namespace and workflow id."""
        self.starters: dict[tuple[str, str], str | None] = {}
        self.attempts: list[Attempt] = []
        self.live_attempts: dict[Attempt, None] = {}
        self.last_attempt: dict[tuple[str, str], Attempt] = {}
        """By run id and activity id."""
        self.messages: list[Message] = []
        self.faults: list[FaultRecord] = []
        self.decisions: list[DecisionRecord] = []
        self.checkpoints: list[Checkpoint] = []
        self.pools: dict[str, str | None] = {}
        """By run id, the pool in which a case's review was seen."""
        self.stalled: set[str] = set()
        """The run ids of cases that no passing of time would end."""
        self.activations: set[str] = set()
        """The runs whose workflow code is running at this instant."""
        self.requests: dict[object, tuple[float, Message, Attempt | None]] = {}
        """Client calls in flight, with the real time at which each began."""
        self.problem: BaseException | None = None
        self.alarm = asyncio.Event()
        self.nudge = asyncio.Event()
        self.suspicious = False
        self.progress = 0
        self.last_progress = time.monotonic()
        self._rerun = rerun
        self._failures: dict[tuple[str, str], tuple[int, float]] = {}
        self._loop = asyncio.get_running_loop()
        self._order = itertools.count(1)
        self._offset = timedelta(0)

    def now(self) -> datetime:
        """The server's time, which ticks on in real time between jumps."""
        return datetime.now(UTC) + self._offset

    def saw_time(self, moment: datetime) -> None:
        """Note a time that the server has reached."""
        self._offset = max(self._offset, moment - datetime.now(UTC))

    def time_moved(self) -> None:
        """Wake the attempts that wait on the harness, to see whether their time has come."""
        self.nudge.set()
        self.nudge = asyncio.Event()

    def tick(self) -> int:
        """Note that something happened, and give it its place in the order."""
        self.last_progress = time.monotonic()
        self.progress = order = next(self._order)
        return order

    def see_run(
        self,
        namespace: str,
        workflow_id: str,
        run_id: str,
        workflow_type: str,
        *,
        parent_run_id: str = "",
        previous_run_id: str = "",
    ) -> LiveRun:
        """The run with this id, which is added if it is new."""
        if run_id in self.runs:
            return self.runs[run_id]
        previous, parent = self.runs.get(previous_run_id), self.runs.get(parent_run_id)
        origin = previous or parent
        tenant = origin.tenant if origin else self.starters.get((namespace, workflow_id))
        new = LiveRun(
            namespace=namespace,
            workflow_id=workflow_id,
            run_id=run_id,
            workflow_type=workflow_type,
            tenant=None if workflow_type in self.policy.shared else tenant,
            parent=parent,
        )
        run = self.runs.setdefault(run_id, new)
        if run is new:
            self.open_runs[run_id] = self.newest[namespace, workflow_id] = run
            if previous is not None:
                previous.successor = run
            elif parent is not None:
                parent.children.append(run)
            log("run", workflow_id=workflow_id, type=workflow_type, tenant=run.tenant)
        return run

    def begin_attempt(self, attempt: Attempt) -> None:
        """Open an attempt's record. The server has given up on any earlier one of its step."""
        key = (attempt.call.run_id, attempt.call.step_id)
        earlier = self.last_attempt.get(key)
        if earlier is not None and earlier.unanswered and earlier in self.live_attempts:
            self.end_attempt(earlier, "timed-out", ended=earlier.deadline or self.now())
        self.attempts.append(attempt)
        self.live_attempts[attempt] = None
        self.last_attempt[key] = attempt
        if run := self.runs.get(attempt.call.run_id):
            run.stale = True

    def count_failure(self, call: Call) -> tuple[int, float]:
        """How often this step has failed without the test asking, and for how many seconds."""
        # Each attempt of a local activity may come under a new id.
        key = (call.run_id, call.name if call.kind == "local-activity" else call.step_id)
        count, since = self._failures.get(key, (0, 0.0))
        if count == 0 or call.attempt == 1:
            count, since = 0, time.monotonic()
        self._failures[key] = (count + 1, since)
        return count + 1, time.monotonic() - since

    def end_attempt(self, attempt: Attempt, status: CallStatus, **changes: Any) -> None:
        """Close an attempt's record."""
        changes.setdefault("ended", self.now())
        attempt.call = replace(attempt.call, end_order=self.tick(), status=status, **changes)
        self.live_attempts.pop(attempt, None)
        log("attempt", name=attempt.call.name, number=attempt.call.attempt, status=status)

    def stuck(self, finding: Finding) -> Stuck:
        """The error for a scenario that cannot go on."""
        return Stuck(format_finding(finding, rerun=self._rerun), [Verdict("progress", (finding,))])

    def fail(self, problem: BaseException | Finding) -> None:
        """End the scenario with its first problem. Any thread may call this."""
        if self.problem is None:
            self.problem = self.stuck(problem) if isinstance(problem, Finding) else problem
            self.soon(self.alarm.set)

    def suspect(self) -> None:
        """Ask the watchdog to look at the histories now. Any thread may call this."""
        self.suspicious = True
        self.soon(self.alarm.set)

    def soon(self, function: Callable[..., object], *args: Any) -> None:
        """Run a function on the scenario's event loop. Any thread may call this."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(function, *args)
