"""Keeping the journal in step with the server's histories."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    GetWorkflowExecutionHistoryRequest,
)

from tenantkit.histories.runs import status_of
from tenantkit.model.trace import Call
from tenantkit.runtime.servers.local import RPC_TIMEOUT
from tenantkit.runtime.state.diagnostics import failed_task
from tenantkit.runtime.state.pending import Pending, after, earliest, read_pending
from tenantkit.runtime.state.recorder import Attempt, Journal, LiveRun
from tenantkit.runtime.workers.pool import WorkerPool

_FETCHES_AT_ONCE = 16


class HistoryPoller:
    """Fetches what has changed, and notes new runs, closed runs and lost tasks."""

    def __init__(self, journal: Journal, pool: WorkerPool, suffix: str) -> None:
        self._suffix = suffix
        self._journal = journal
        self._pool = pool
        self.outstanding: dict[LiveRun, Pending] = {}
        self._fetching = asyncio.Lock()
        self.orphans: dict[Attempt, float] = {}
        """Attempts that outlived their run, with the real time at which it closed."""
        self.leaked_locks = 0
        """Locks that the time-skipping server took for tasks and will never give back."""
        self.runs_ended = 0

    async def refresh(self, *, everything: bool = False) -> None:
        """Fetch the histories that may have changed, following children and successors."""
        async with self._fetching:
            for attempt in list(self._journal.live_attempts):
                if attempt.unanswered and attempt.call.run_id in self._journal.runs:
                    self._journal.runs[attempt.call.run_id].stale = True
            fetched: set[LiveRun] = set()
            while batch := [
                run
                for run in list(self._journal.open_runs.values())
                if run not in fetched and (everything or run.stale or self._is_external(run))
            ]:
                fetched.update(batch)
                for first in range(0, len(batch), _FETCHES_AT_ONCE):
                    await asyncio.gather(*map(self._fetch, batch[first : first + _FETCHES_AT_ONCE]))

    async def find_lost(self, run: LiveRun) -> None:
        """Find the tasks that a dying worker never got, or whose report died with it."""
        journal, outstanding = self._journal, self.outstanding.get(run, Pending())
        unaccounted = {
            scheduled.activity_id: scheduled
            for event in outstanding.activities.values()
            for scheduled in [event.activity_task_scheduled_event_attributes]
            if journal.last_attempt.get((run.run_id, scheduled.activity_id))
            not in journal.live_attempts
        }
        if not unaccounted:
            return
        service = self._pool.clients[run.namespace].workflow_service
        request = DescribeWorkflowExecutionRequest(
            namespace=run.namespace, execution=_execution(run)
        )
        description = await service.describe_workflow_execution(request, timeout=RPC_TIMEOUT)
        for pending in description.pending_activities:
            scheduled = unaccounted.get(pending.activity_id)
            is_started = pending.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            if not (scheduled and is_started and self._pool.is_dead(pending.last_worker_identity)):
                continue
            started = pending.last_started_time.ToDatetime(UTC)
            attempt = journal.last_attempt.get((run.run_id, pending.activity_id))
            if attempt is None or attempt.call.attempt < pending.attempt:
                call = Call(
                    name=scheduled.activity_type.name,
                    tenant=run.tenant,
                    namespace=run.namespace,
                    workflow_id=run.workflow_id,
                    run_id=run.run_id,
                    step_id=pending.activity_id,
                    task_queue=scheduled.task_queue.name,
                    attempt=pending.attempt,
                    started=started,
                    start_order=journal.tick(),
                    ran=False,
                )
                deadline = earliest(
                    after(started, scheduled.start_to_close_timeout),
                    after(started, scheduled.heartbeat_timeout),
                )
                attempt = Attempt(call=call, worker=pending.last_worker_identity, deadline=deadline)
                journal.begin_attempt(attempt)
            if attempt.call.status != "timed-out" and self._pool.is_dead(attempt.worker):
                attempt.call = replace(attempt.call, status="running", ended=None, end_order=None)
                attempt.unanswered = True
                journal.live_attempts[attempt] = None

    def _is_external(self, run: LiveRun) -> bool:
        outstanding = self.outstanding.get(run)
        return outstanding is not None and self._pool.is_external(outstanding.queue)

    async def _fetch(self, run: LiveRun) -> None:
        run.stale = False
        request = GetWorkflowExecutionHistoryRequest(
            namespace=run.namespace, execution=_execution(run)
        )
        service = self._pool.clients[run.namespace].workflow_service
        events: list[HistoryEvent] = []
        while True:
            page = await service.get_workflow_execution_history(
                request, retry=True, timeout=RPC_TIMEOUT
            )
            events += page.history.events
            request.next_page_token = page.next_page_token
            if not page.next_page_token:
                break
        if len(events) != len(run.events):
            run.events = _with_plain_queues(events, self._suffix)
            run.changed_at = time.monotonic()
            self.outstanding[run] = read_pending(events)
            await self._absorb(run, self.outstanding[run])
        if run in self.outstanding and self.outstanding[run].task is not None:
            run.stale = True  # A task's completion is recorded after its code has run.

    async def _absorb(self, run: LiveRun, outstanding: Pending) -> None:
        journal = self._journal
        if self._pool.is_external(outstanding.queue):
            journal.tick()
        for event in outstanding.failed_tasks:
            converter = self._pool.clients[run.namespace].data_converter
            if finding := await failed_task(run, event, converter, journal.faults):
                journal.fail(finding)
        for child in outstanding.children.values():
            started = child.workflow_execution
            journal.see_run(
                run.namespace,
                started.workflow_id,
                started.run_id,
                child.workflow_type.name,
                parent_run_id=run.run_id,
            )
        if outstanding.next_run_id:
            journal.see_run(
                run.namespace,
                run.workflow_id,
                outstanding.next_run_id,
                outstanding.next_type or run.workflow_type,
                previous_run_id=run.run_id,
            )
        if status_of(run.history()) != "running":
            run.closed = True
            self.runs_ended += not outstanding.next_run_id
            del journal.open_runs[run.run_id]
            for attempt in self.attempts_of(run, outstanding.activities.values()):
                self.orphans[attempt] = time.monotonic()
                self.leaked_locks += 1

    def attempts_of(self, run: LiveRun, scheduled: Iterable[HistoryEvent]) -> list[Attempt]:
        ids = (event.activity_task_scheduled_event_attributes.activity_id for event in scheduled)
        attempts = (self._journal.last_attempt.get((run.run_id, step_id)) for step_id in ids)
        return [a for a in attempts if a is not None and a in self._journal.live_attempts]


def _execution(run: LiveRun) -> WorkflowExecution:
    return WorkflowExecution(workflow_id=run.workflow_id, run_id=run.run_id)


def _with_plain_queues(events: list[HistoryEvent], suffix: str) -> list[HistoryEvent]:
    """Drop what made the queues this scenario's own, so that checks see the platform's names."""
    for event in events if suffix else ():
        queue = getattr(
            getattr(event, event.WhichOneof("attributes") or "version"), "task_queue", None
        )
        if queue is not None and queue.name:
            queue.name = queue.name.removesuffix(suffix)
            queue.normal_name = queue.normal_name.removesuffix(suffix)
    return events
