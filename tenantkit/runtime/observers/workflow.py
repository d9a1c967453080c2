"""Recording every activation of a workflow, whatever runner or sandbox the user chose."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from datetime import UTC
from typing import Any

from temporalio.converter import WorkflowSerializationContext
from temporalio.worker import WorkflowInstanceDetails

from tenantkit.model.locator import Envelope
from tenantkit.runtime.observers.protocol import activating
from tenantkit.runtime.observers.runners import Create
from tenantkit.runtime.observers.source_lines import Locating
from tenantkit.runtime.state.attempts import AttemptState
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.activating import Activating, sparing_the_starved
from tenantkit.sdk.handlers import Handlers
from tenantkit.sdk.private import (
    DEADLOCK_SECONDS,
    FAILED_TASK_EVICTIONS,
    STALLS_IN_A_ROW,
    Activation,
    Completion,
    eviction_in,
    is_live,
    start_in,
    variants,
)

_CANCEL_A_RUN = ("cancel_child_workflow_execution", "request_cancel_external_workflow_execution")


class ObservedInstance:
    """Stands between the worker and one instance of a workflow."""

    def __init__(
        self, details: WorkflowInstanceDetails, create: Create, state: ScenarioState, namespace: str
    ) -> None:
        info = details.info
        self._state = state
        self._activity_ids: dict[int, str] = {}
        self._task = 0
        self._run = run = state.runs.see(
            namespace,
            info.workflow_id,
            info.run_id,
            info.workflow_type,
            parent_run_id=info.parent.run_id if info.parent else "",
            previous_run_id=info.continued_run_id or "",
        )
        state.conditions.follow(details.defn.cls)
        locating: Any = functools.partial(Locating, run=run)
        self._handlers = run.handlers = Handlers(details.defn)
        counting: Any = self._handlers.interceptor
        interceptors = [counting, *details.interceptor_classes, locating]
        self._inner: Any = create(dataclasses.replace(details, interceptor_classes=interceptors))
        self._running: Activating | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    @property
    def get_thread_id(self) -> Callable[[], int | None]:
        return sparing_the_starved(self._inner.get_thread_id, lambda: self._running)

    def activate(self, activation: Activation) -> Any:
        state, run = self._state, self._run
        if eviction := eviction_in(activation):
            if eviction.reason in FAILED_TASK_EVICTIONS:
                run.touch()
                state.alarm.suspect()
            return self._evict(activation)
        current = Activating(state.stopwatch.read())
        state.runs.activating[run.run_id] = self._running = current
        try:
            if start := start_in(activation):
                self._find_tenant(start)
            if is_live(activation):
                activating.run = run
                state.clock.observe(activation.timestamp.ToDatetime(UTC))
            with state.conditions.activating(run.run_id, is_live(activation)):
                completion = self._inner.activate(activation)
            self._note(activation, completion)
            self._handlers.note(activation, completion)
            return completion
        finally:
            activating.run = self._running = None
            self._count_stall(current, activation)
            state.progress.tick()
            state.runs.activating.pop(run.run_id, None)

    def _count_stall(self, ended: Activating, activation: Activation) -> None:
        runs, run, cpu = self._state.runs, self._run, ended.own_cpu()
        took, is_at_fault = self._state.stopwatch.since(ended.began), ended.is_at_fault(cpu)
        # The stopwatch misses the time in which native code keeps every other thread waiting.
        if max(took, cpu) > DEADLOCK_SECONDS * 0.75:
            run.proven_stalls += is_at_fault
        elif is_live(activation):
            run.proven_stalls = 0
            runs.unyielding.discard(run.run_id)
        # A starved spin takes so long to prove that the test has no time for three.
        is_late = cpu > DEADLOCK_SECONDS and took > self._state.limits.patience
        if run.proven_stalls >= STALLS_IN_A_ROW or is_late:
            runs.unyielding.add(run.run_id)

    def _evict(self, activation: Activation) -> Any:
        """The SDK's interruption of a spin can break the instance, and then no retry ever runs."""
        try:
            return self._inner.activate(activation)
        except Exception:
            if self._run.proven_stalls:
                self._state.runs.unyielding.add(self._run.run_id)
            raise

    def _note(self, activation: Activation, completion: Completion) -> None:
        state, run = self._state, self._run
        for kind, command in variants(completion.successful.commands):
            if kind in ("schedule_activity", "schedule_local_activity"):
                self._activity_ids[command.seq] = command.activity_id
                # A reference would keep the whole completion in memory.
                run.retry_policies[command.activity_id] = copy.deepcopy(command.retry_policy)
            run.cancels_others |= kind in _CANCEL_A_RUN
        for kind, job in variants(activation.jobs):
            if kind == "resolve_activity" and job.seq in self._activity_ids:
                activity_id = self._activity_ids.pop(job.seq)
                run.retry_policies.pop(activity_id, None)
                if is_live(activation) and job.result.HasField("cancelled"):
                    state.alarm.soon(self._stop_waiting_for, activity_id)
        if is_live(activation):
            state.progress.workflow_tasks += activation.history_length != self._task
            self._task = activation.history_length
            run.unread.note(activation, completion, run.pending.timers, state.clock.now())
        if completion.HasField("failed"):
            run.touch()
            state.alarm.suspect()

    def _stop_waiting_for(self, activity_id: str) -> None:
        """An activity that its workflow gave up gets a moment to end, and then counts no longer."""
        state = self._state

        def leave_behind() -> None:
            attempt = state.attempts.last(self._run.run_id, activity_id)
            if attempt is not None and attempt.state is AttemptState.WORKING:
                state.attempts.move(attempt, AttemptState.GIVEN_UP)

        state.alarm.loop.call_later(state.limits.grace, leave_behind)

    def _find_tenant(self, start: Any) -> None:
        run, policy = self._run, self._state.policy
        if run.tenant is not None or run.workflow_type in policy.shared:
            return
        context = WorkflowSerializationContext(namespace=run.namespace, workflow_id=run.workflow_id)
        decode = self._state.decoder(run.namespace, context).unencrypted
        values = [decode("input", str(i), p) for i, p in enumerate(start.arguments)]
        values += [decode("header", key, p) for key, p in start.headers.items()]
        values += [decode("memo", key, p) for key, p in start.memo.fields.items()]
        indexed = start.search_attributes.indexed_fields
        values += [decode("search-attribute", key, p) for key, p in indexed.items()]
        envelope = Envelope(
            name=run.workflow_type,
            values=values,
            workflow_id=run.workflow_id,
            namespace=run.namespace,
        )
        named = policy.named_by(envelope)
        run.tenant = named.name if named else None
