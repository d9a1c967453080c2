"""The workflow runs of a scenario."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from temporalio.api.common.v1 import RetryPolicy
from temporalio.api.history.v1 import HistoryEvent

from tenantkit.histories.history import History
from tenantkit.model.policy import Policy
from tenantkit.model.refs import OfWorkflow, WorkflowRef
from tenantkit.model.verdict import Finding
from tenantkit.runtime.state.pending import Pending
from tenantkit.runtime.state.progress import log
from tenantkit.runtime.state.unread import Unread
from tenantkit.sdk.activating import Activating
from tenantkit.sdk.handlers import Handlers
from tenantkit.sdk.source_lines import Line, format_line

CONTINUING = "(continue-as-new)"
"""In a run's `lines`, the name of the line that continued it as new."""
# What a schedule adds to the id of each workflow that it starts.
_SCHEDULED_AT = re.compile(r"-\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")


@dataclass(eq=False, kw_only=True)
class LiveRun(OfWorkflow):
    """A run, with its history as last fetched."""

    namespace: str
    workflow_id: str
    run_id: str
    workflow_type: str
    tenant: str | None
    parent: LiveRun | None = None
    successor: LiveRun | None = None
    started_at: str | None = None
    """The user's `file:line` at which a client started it."""
    continued_at: Line | None = None
    """The user's line that continued the previous run as this one."""
    children: list[LiveRun] = field(default_factory=list)
    """Its child workflows, and the workflows that its Nexus operations started."""
    events: list[HistoryEvent] = field(default_factory=list)
    pending: Pending = field(default_factory=Pending)
    """What `events` leave open."""
    unread: Unread = field(default_factory=lambda: Unread(needs_history=True))
    """What has happened since `events` were fetched."""
    changed_at: float = 0.0
    """The stopwatch's reading when new events were last fetched."""
    closed: bool = False
    stubbed: bool = False
    tasks: list[int] = field(default_factory=list)
    """The history's length at each workflow task that a worker here ran."""
    asked_at: set[int] = field(default_factory=set)
    """The history's length each time that its code asked if continue-as-new is suggested."""
    suggested_from: int | None = None
    """The history's length at which a fault began to suggest continue-as-new."""
    cancels_others: bool = False
    """Whether its code has asked another run to cancel."""
    stall: Finding | None = None
    """How to report the last workflow task that the SDK took for deadlocked."""
    stalls: int = 0
    """How often in a row that has happened."""
    proven_stalls: int = 0
    """Since its last quick activation, the long ones in which its code spun or blocked."""
    lines: dict[str, Line | None] = field(default_factory=dict)
    """By step name, the user's line that last began it. The empty name is the run method's."""
    lines_of_uses: dict[tuple[str, str], Line | None] = field(default_factory=dict)
    """By an activity's name and id, the line that began it."""
    handlers: Handlers | None = None
    """What became of its signals and updates, as its newest instance saw it."""
    replay_on: str | None = None
    """The worker whose code should replay it, where that is not its queue's newest."""
    retry_policies: dict[str, RetryPolicy] = field(default_factory=dict)
    """By activity id, the policy that its code gave each activity that it still awaits."""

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

    def touch(self) -> None:
        """Note that the history may have changed. Any thread may call this."""
        self.unread.needs_history = True

    def is_suggested_at(self, length: int) -> bool:
        """Whether a fault suggests continue-as-new when the history is this long."""
        return self.suggested_from is not None and length >= self.suggested_from

    def history(self) -> History:
        """The events fetched so far. They show a fault's suggestion, which a replay needs."""
        for event in self.events[self.suggested_from - 1 :] if self.suggested_from else ():
            if event.HasField("workflow_task_started_event_attributes"):
                event.workflow_task_started_event_attributes.suggest_continue_as_new = True
        return History(
            events=self.events,
            source=self.workflow_id,
            workflow_id=self.workflow_id,
            run_id=self.run_id,
            namespace=self.namespace,
        )


def line_of_step(run: LiveRun | None, name: str) -> str | None:
    """The `file:line` at which the run last began this step."""
    return format_line(run.lines.get(name)) if run else None


class Runs:
    """Every run seen so far. Only the event loop adds to it."""

    def __init__(self, policy: Policy) -> None:
        self.by_id: dict[str, LiveRun] = {}
        self.newest: dict[WorkflowRef, LiveRun] = {}
        """The last run seen of each workflow."""
        self.starters: dict[WorkflowRef, str | None] = {}
        """The tenant for whom a client asked to start each workflow."""
        self.start_lines: dict[WorkflowRef, str] = {}
        """And the user's `file:line` that asked."""
        self.stand_ins: dict[WorkflowRef, LiveRun] = {}
        """For each workflow that answers a stubbed Nexus operation, the run that called it."""
        self.unyielding: set[str] = set()
        """Those whose code has spun or blocked on each retry, or so that no retry can run."""
        self.activating: dict[str, Activating] = {}
        """The runs whose workflow code is executing."""
        self.chains_ended = 0
        self._open: dict[str, LiveRun] = {}
        self._policy = policy

    def open(self) -> list[LiveRun]:
        """The runs that are not known to have closed."""
        return list(self._open.values())

    def see(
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
        if run_id in self.by_id:
            return self.by_id[run_id]
        workflow = WorkflowRef(namespace, workflow_id)
        caller = self.stand_ins.get(workflow)
        previous, parent = self.by_id.get(previous_run_id), self.by_id.get(parent_run_id, caller)
        origin = previous or parent
        tenant = origin.tenant if origin else self._starter(workflow)
        run = LiveRun(
            namespace=namespace,
            workflow_id=workflow_id,
            run_id=run_id,
            workflow_type=workflow_type,
            tenant=None if workflow_type in self._policy.shared else tenant,
            parent=parent,
            started_at=self.start_lines.get(workflow),
            stubbed=caller is not None,
        )
        self.by_id[run_id] = self._open[run_id] = self.newest[workflow] = run
        if previous is not None:
            previous.successor, run.continued_at = run, previous.lines.get(CONTINUING)
        elif parent is not None:
            parent.children.append(run)
        log("run", workflow_id=workflow_id, type=workflow_type, tenant=run.tenant)
        return run

    def _starter(self, workflow: WorkflowRef) -> str | None:
        scheduled = self.starters.get(
            WorkflowRef(workflow.namespace, _SCHEDULED_AT.sub("", workflow.id))
        )
        return self.starters.get(workflow, scheduled)

    def close(self, run: LiveRun) -> None:
        """Note that a run's history has ended."""
        run.closed = True
        self.chains_ended += run.successor is None
        del self._open[run.run_id]
