"""Keeping the scenario's state in step with the server's histories."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryRequest

from tenantkit.histories.runs import attributes_of, status_of
from tenantkit.runtime.servers.base import Timekeeper
from tenantkit.runtime.state.attempts import Attempt, AttemptState
from tenantkit.runtime.state.diagnostics import failed_task
from tenantkit.runtime.state.pending import Pending, time_of
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.unread import Unread
from tenantkit.runtime.timing.descriptions import describe
from tenantkit.runtime.timing.snapshot import Described
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.unpatched import asyncio

_CALLS_AT_ONCE = 16


@dataclass
class Refreshed:
    """What one refresh found."""

    changed: bool = False
    described: dict[LiveRun, Mapping[int, Described]] = field(default_factory=dict)


class HistoryPoller:
    """Fetches what has changed, and notes new runs, closed runs and attempts that are over."""

    def __init__(self, context: ScenarioContext, timekeeper: Timekeeper) -> None:
        self._context = context
        self._state = context.state
        self._timekeeper = timekeeper
        self._turn = asyncio.Lock()

    async def refresh(self, *, thorough: bool = False) -> Refreshed:
        """Fetch the histories that may have changed, or if thorough all the open ones."""
        found = Refreshed()

        async def describe_one(run: LiveRun) -> None:
            found.described[run] = await describe(self._context, run)

        async with self._turn:
            await self._fetch_all(found, lambda run: thorough or self._is_out_of_date(run))
            unclear = [run for run in self._state.runs.open() if self._is_unclear(run, thorough)]
            await _in_batches(describe_one, unclear)
            described = set(unclear)
            await self._fetch_all(found, lambda r: r in described and r.unread.needs_history)
            self._expire_strays()
        return found

    def _is_out_of_date(self, run: LiveRun) -> bool:
        # A timeout closes a run without any worker seeing it.
        now = self._state.clock.now()
        return (
            not run.unread.is_enough
            or any(due <= now for due in run.unread.timers_over(run.pending.timers))
            or self._context.pool.is_external(run.pending.queue)
        )

    def _is_unclear(self, run: LiveRun, thorough: bool) -> bool:
        """A history shows neither retries, nor heartbeats, nor which worker has an activity."""
        for activity in run.pending.activities.values():
            last = self._state.attempts.last(run.run_id, activity.activity_id)
            is_live = last is not None and last.state is not AttemptState.ENDED
            if (last and last.state.is_unreported) or (thorough and not is_live):
                return True
        return any(not op.started or op.cancelling for op in run.pending.operations.values())

    async def _fetch_all(self, found: Refreshed, wanted: Callable[[LiveRun], bool]) -> None:
        """Also fetches the children and successors that turn up on the way."""
        runs, fetched = self._state.runs, set()
        attempts: defaultdict[str, list[Attempt]] = defaultdict(list)
        for attempt in self._state.attempts.live():
            if attempt.call.kind != "local-activity":
                attempts[attempt.call.run_id].append(attempt)

        async def fetch(run: LiveRun) -> None:
            changed = await self._fetch(run)
            found.changed |= changed
            self._end_attempts(run, attempts[run.run_id])

        while batch := [r for r in runs.open() if r not in fetched and (wanted(r) or not r.events)]:
            fetched.update(batch)
            await _in_batches(fetch, batch)

    async def _fetch(self, run: LiveRun) -> bool:
        """Gives whether there were new events."""
        run.unread = Unread()
        try:
            events = await self._history(run)
        except BaseException:
            run.touch()
            raise
        known = len(run.events)
        # A real server shows a task that it may yet take back, as when an update is rejected.
        if known and (len(events) < known or self._plain(events[known - 1]) != run.events[-1]):
            run.pending, known = Pending(), 0
        new = [self._plain(event) for event in events[known:]]
        if new:
            # Each event keeps its whole page in memory, so only copies are kept.
            run.events = run.events[:known] + [_copy(event) for event in new]
            run.changed_at = self._state.stopwatch.read()
            self._state.clock.observe(time_of(new[-1]))
            run.pending.read(new)
            self._absorb(run)
            await self._report_failed_tasks(run, new)
        if run.pending.task is not None:
            run.touch()  # A task's completion is recorded after its code has run.
        return bool(new)

    async def _history(self, run: LiveRun) -> list[HistoryEvent]:
        execution = WorkflowExecution(workflow_id=run.workflow_id, run_id=run.run_id)
        request = GetWorkflowExecutionHistoryRequest(namespace=run.namespace, execution=execution)
        service = self._context.server.clients[run.namespace].workflow_service
        events: list[HistoryEvent] = []
        while True:
            page = await service.get_workflow_execution_history(
                request, retry=True, timeout=self._state.limits.rpc
            )
            events += page.history.events
            request.next_page_token = page.next_page_token
            if not page.next_page_token:
                return events

    def _plain(self, event: HistoryEvent) -> HistoryEvent:
        """Put back the platform's own names, where the harness has changed them."""
        self._context.nexus.restore(event)
        attributes = attributes_of(event)
        queue, suffix = getattr(attributes, "task_queue", None), self._context.server.suffix
        if suffix and queue is not None and queue.name:
            queue.name = queue.name.removesuffix(suffix)
            queue.normal_name = queue.normal_name.removesuffix(suffix)
        return event

    def _absorb(self, run: LiveRun) -> None:
        state, pending = self._state, run.pending
        if self._context.pool.is_external(pending.queue):
            state.progress.workflow_tasks += 1  # No worker here has counted them.
            state.progress.tick()
        for child in pending.children.values():
            names = (child.workflow_id, child.run_id, child.workflow_type)
            state.runs.see(run.namespace, *names, parent_run_id=run.run_id)
        for operation in pending.operations.values():
            backing = state.runs.by_id.get(operation.run_id)
            if backing is not None and backing not in run.children:
                run.children.append(backing)
        if pending.next_run_id:
            names = (run.workflow_id, pending.next_run_id, pending.next_type or run.workflow_type)
            state.runs.see(run.namespace, *names, previous_run_id=run.run_id)
        if status_of(run.history()) != "running":
            state.runs.close(run)
            state.clock.notify()
            for activity in pending.activities.values():
                last = state.attempts.last(run.run_id, activity.activity_id)
                if last is not None and last.state is not AttemptState.ENDED:
                    self._timekeeper.note_orphan()

    async def _report_failed_tasks(self, run: LiveRun, events: Sequence[HistoryEvent]) -> None:
        state = self._state
        for event in events:
            has_failed = event.HasField("workflow_task_failed_event_attributes")
            if has_failed and not self._context.nexus.is_server_lag(event):
                converter = state.converter(run.namespace, run.workflow_id)
                failed = await failed_task(run, event, converter, state.recorder.faults)
                # A starved machine looks like a deadlock too, so the server's retry gets its turn.
                is_ours = not self._context.pool.is_external(run.pending.queue)
                if failed and failed.is_deadlock and is_ours:
                    run.stall = run.stall or failed.finding
                elif failed:
                    state.alarm.fail(failed.finding)

    def _end_attempts(self, run: LiveRun, attempts: Sequence[Attempt]) -> None:
        """These began before the history was fetched, so one that it has not open is over."""
        open_ids = {activity.activity_id for activity in run.pending.activities.values()}
        for attempt in attempts:
            if attempt.state.is_unreported and attempt.call.step_id not in open_ids:
                self._state.attempts.expire(attempt)

    def _expire_strays(self) -> None:
        """Only its deadline tells the end of an attempt whose workflow is not known here."""
        state = self._state
        for attempt in state.attempts.live():
            is_stray = attempt.state.is_unreported and attempt.call.run_id not in state.runs.by_id
            if is_stray and attempt.deadline and attempt.deadline <= state.clock.now():
                state.attempts.expire(attempt)


def _copy(event: HistoryEvent) -> HistoryEvent:
    copy = HistoryEvent()
    copy.CopyFrom(event)
    return copy


async def _in_batches(call: Callable[[LiveRun], Awaitable[None]], runs: Sequence[LiveRun]) -> None:
    for first in range(0, len(runs), _CALLS_AT_ONCE):
        await asyncio.gather(*map(call, runs[first : first + _CALLS_AT_ONCE]))
