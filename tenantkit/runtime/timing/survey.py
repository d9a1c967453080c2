"""Taking snapshots of a scenario, and acting on the queues that they show to have no worker."""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta

from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.state.attempts import Attempt, AttemptState
from tenantkit.runtime.state.background import active
from tenantkit.runtime.state.diagnostics import unpolled_queue
from tenantkit.runtime.state.queues import Queues
from tenantkit.runtime.state.requests import Request
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.timing.history_poller import HistoryPoller, Refreshed
from tenantkit.runtime.timing.idle import Outlook, QueuedTask, assess
from tenantkit.runtime.timing.snapshot import AttemptView, RequestView, RunView, Snapshot
from tenantkit.runtime.workers.context import ScenarioContext


class Surveyor:
    """Joins the server's histories with what the workers in this process are doing."""

    def __init__(self, context: ScenarioContext, poller: HistoryPoller, margin: timedelta) -> None:
        self._context = context
        self._state = context.state
        self._poller = poller
        self._margin = margin
        self.reports_unpolled = True

    def is_plain(self) -> bool:
        """Whether all that is open is work for which the server waits by itself."""
        state, running = self._state, (AttemptState.STARTED, AttemptState.WORKING)
        return not (
            state.requests
            or state.dead_workers
            or any(a.state not in running or self._is_orphan(a) for a in state.attempts.live())
            or any(run.cancels_others or run.pending.operations for run in state.runs.open())
        )

    def is_test_at_work(self) -> bool:
        """Whether the test's own task will go on without anything from a workflow."""
        test, requests = self._state.alarm.owner, self._state.requests
        if test is not None and test.done() and not requests:
            return True  # It was a fixture's, and the test has yet to make a call.
        asks = any(r.task is test and r.kind in ("update", "query") for r in requests)
        return test is not None and not asks and bool(active({test}))

    async def survey(self, *, thorough: bool = False) -> tuple[Outlook, bool]:
        """Bring the state up to date and assess it, and start or report missing workers.

        Also gives whether the outlook is certain: all was fetched, and none of it was news.
        """
        refreshed = await self._poller.refresh(thorough=thorough)
        outlook = assess(self.snapshot(refreshed))
        for _, run_id in outlook.busy:
            if run := self._state.runs.by_id.get(run_id):
                run.touch()
        for task in outlook.unpolled:
            self._find_worker(task)
        return outlook, thorough and not refreshed.changed

    def snapshot(self, refreshed: Refreshed | None = None) -> Snapshot:
        """The state as it stands. This asks the server nothing, and changes nothing."""
        state, queues = self._state, self._context.pool.queues()
        return Snapshot(
            now=state.clock.now(),
            runs=[self._run(run, refreshed or Refreshed()) for run in state.runs.open()],
            attempts=[self._attempt(attempt) for attempt in state.attempts.live()],
            requests=[self._request(request, queues) for request in self._live_requests()],
            activating=list(state.runs.activating),
            queues=queues,
            endpoints=self._context.nexus.targets,
            dead_workers=frozenset(state.dead_workers),
            timeout_margin=self._margin,
            expires_retries=self._context.server.expires_retries,
        )

    def _run(self, run: LiveRun, refreshed: Refreshed) -> RunView:
        state, pending = self._state, run.pending
        attempts = (
            state.attempts.last(run.run_id, a.activity_id) for a in pending.activities.values()
        )
        awaited = [child.run_id for child in pending.children.values()]
        awaited += [operation.run_id for operation in pending.operations.values()]
        others = filter(None, map(state.runs.by_id.get, awaited))
        return RunView(
            namespace=run.namespace,
            workflow_id=run.workflow_id,
            run_id=run.run_id,
            workflow_type=run.workflow_type,
            pending=pending,
            timers=run.unread.timers_over(pending.timers),
            last_attempts={a.call.step_id: self._attempt(a) for a in attempts if a},
            described=refreshed.described.get(run, {}),
            finished=frozenset(other.run_id for other in others if other.latest.closed),
            is_cancelling=any(self._may_arrive(run, to) for to in pending.cancelling.values()),
        )

    def _may_arrive(self, run: LiveRun, workflow_id: str) -> bool:
        """Not every server answers a cancellation that finds no run to cancel."""
        target = self._state.runs.newest.get(WorkflowRef(run.namespace, workflow_id))
        is_open = target is not None and not target.closed and not target.pending.cancel_requested
        return is_open or self._has_just_changed(run)

    def _attempt(self, attempt: Attempt) -> AttemptView:
        call, is_orphan = attempt.call, self._is_orphan(attempt)
        completers = attempt.completers - {self._state.alarm.owner}
        return AttemptView(
            name=call.name,
            run_id=call.run_id,
            activity_id=call.step_id,
            state=attempt.state,
            number=call.attempt,
            is_local=call.kind == "local-activity",
            deadline=attempt.deadline,
            wakes=attempt.wakes(),
            has_completer=bool(completers and active(completers)),
            is_orphan=is_orphan,
            in_grace=is_orphan and self._has_just_changed(self._state.runs.by_id[call.run_id]),
            status=call.status,
            ended=call.ended,
            retry_delay=attempt.retry_delay,
        )

    def _live_requests(self) -> list[Request]:
        """A crash freezes an activity's code, so a call that it was making never ends."""
        dead = self._state.dead_workers
        return [r for r in self._state.requests if not (r.attempt and r.attempt.worker in dead)]

    def _request(self, request: Request, queues: Queues) -> RequestView:
        run = self._state.runs.newest.get(request.workflow)
        call = request.attempt and request.attempt.call
        queue = run.pending.queue if run else ""
        silent_for = self._state.stopwatch.since(max(request.began, run.changed_at if run else 0))
        return RequestView(
            kind=request.kind,
            name=request.name,
            run_id=run.run_id if run else "",
            update_id=request.update_id,
            workers_down=queues.state(request.namespace, queue, "workflow") == "down",
            is_overdue=silent_for > self._state.limits.patience,
            caller=call.use if call else None,
        )

    def _is_orphan(self, attempt: Attempt) -> bool:
        run = self._state.runs.by_id.get(attempt.call.run_id)
        return run is not None and run.closed

    def _has_just_changed(self, run: LiveRun) -> bool:
        return self._state.stopwatch.since(run.changed_at) < self._state.limits.grace

    def _find_worker(self, task: QueuedTask) -> None:
        pool, run = self._context.pool, self._state.runs.by_id[task.run_id]
        is_workflow = task.kind == "workflow"
        if task.kind != "nexus" and pool.stand_in(
            run.namespace, task.queue, task.name, is_workflow
        ):
            return
        # A test that is at work may be about to start a worker of its own.
        if self.reports_unpolled and not self.is_test_at_work():
            self.report(task)

    def report(self, task: QueuedTask) -> None:
        """End the scenario over a task that no worker takes."""
        run, polled = self._state.runs.by_id[task.run_id], self._context.pool.polled_queues()
        finding = unpolled_queue(run, task.event_id, task.name, task.queue, polled)
        self._state.alarm.fail(replace(finding, location=finding.location or run.started_at))
