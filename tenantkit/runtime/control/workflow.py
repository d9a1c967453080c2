"""Around every activation of a workflow: stubbing it, applying faults, and checking its task."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, WorkflowInstanceDetails

from tenantkit.model.errors import UsageError
from tenantkit.model.fault import INJECTED, Fault
from tenantkit.model.verdict import Place
from tenantkit.runtime.control.arguments import argument_problem
from tenantkit.runtime.control.heeding import Heeding
from tenantkit.runtime.observers.runners import Create
from tenantkit.runtime.servers.base import DroppedTask, TaskCheck
from tenantkit.runtime.state.diagnostics import repeated_stalls, unregistered
from tenantkit.runtime.workers.catch_all import CHILD_QUEUE, any_workflow, is_catch_all
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.external_workflows import OutsideWorkflow
from tenantkit.runtime.workers.worker import WorkerState
from tenantkit.sdk.private import (
    DEADLOCK,
    DEADLOCK_SECONDS,
    FAILED_TASK_EVICTIONS,
    REFUSED_TASK,
    Activation,
    Completion,
    empty_completion,
    eviction_in,
    is_live,
    on_asking_to_continue,
    start_in,
    variants,
    why_evicted,
    withhold_patches,
    workflow_definition,
)
from tenantkit.unpatched import asyncio, time

# The SDK's own limit on an activation bounds this one, so no option can raise it.
_LONGEST_PAUSE_SECONDS = 0.75 * DEADLOCK_SECONDS


class ControlledInstance:
    """Stands between the observer and one instance of a workflow."""

    def __init__(
        self,
        details: WorkflowInstanceDetails,
        create: Create,
        context: ScenarioContext,
        worker: WorkerState,
    ) -> None:
        if context.server.suffix:
            info = dataclasses.replace(details.info, task_queue=worker.queue)
            details = dataclasses.replace(details, info=info)
        self._details = details
        self._context = context
        self._state = context.state
        self._worker = worker
        self._run = context.state.runs.by_id[details.info.run_id]
        self._loop_thread = threading.current_thread()
        self._is_active = False
        self._began = 0.0
        self._stalled = False
        self._task = 0
        self._commands: list[str] = []
        self._failure: Failure | None = None
        self._stand_in = self._prepare_stand_in()
        hooks: list[Any] = [
            self._note_asking,
            *([self._withhold_patches] * bool(context.unpatched)),
        ]
        if context.order_faults.is_used:
            hooks.append(functools.partial(Heeding, heeded=context.untimely.heeded))
        classes = [*details.interceptor_classes, *hooks]
        details = dataclasses.replace(details, interceptor_classes=classes)
        self._inner: Any = create(details)
        context.pool.cached.add(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def evict(self) -> bool:
        if self._is_active:
            return False
        activation = Activation(run_id=self._run.run_id)
        activation.jobs.add().remove_from_cache.message = "the scenario is over"
        self.activate(activation)
        return self not in self._context.pool.cached

    def activate(self, activation: Activation) -> Any:
        # The SDK may send a query while an activation that it gave up on is still running.
        self._is_active, self._began = True, (began := time.perf_counter())
        try:
            if eviction := eviction_in(activation):
                self._note_eviction(eviction)
                return self._evict(activation)
            if start := start_in(activation):
                self._context.workarounds.complete_start(self._run, start)
                self._choose_code(start.arguments)
            live = is_live(activation)
            completion = self._activate_live(activation) if live else self._activate(activation)
            # With the cache off, the eviction does not say that a replay failed.
            if completion.HasField("failed") and (live or self._pause_left()):
                self._failure = Failure.FromString(completion.failed.failure.SerializeToString())
            return completion
        finally:
            self._is_active = False
            self._stalled = time.perf_counter() - began > _LONGEST_PAUSE_SECONDS

    def _evict(self, activation: Activation) -> Any:
        try:
            completion = self._inner.activate(activation)
        except Exception:
            # The SDK's interruption of a stall can break an instance.
            if not (self._worker.dead or self._stalled):
                raise
            # The SDK would retry without end, and meanwhile take no other task of the run's.
            return empty_completion(activation)
        self._context.pool.cached.discard(self)
        return completion

    def _withhold_patches(self, next_interceptor: Any) -> Any:
        """Poses as an interceptor class, which is the one hook that runs inside the instance."""
        unpatched = self._context.unpatched

        def is_withheld(patch: str) -> bool:
            if patch in unpatched:
                unpatched[patch] = True
            return patch in unpatched

        withhold_patches(is_withheld)
        return next_interceptor

    def _note_asking(self, next_interceptor: Any) -> Any:
        """Poses as an interceptor class too."""
        run = self._run
        on_asking_to_continue(run.asked_at.add)
        return next_interceptor

    def _prepare_stand_in(self) -> Any:
        """Only the first activation says if it is wanted, but only this thread can make one."""
        run = self._run
        may_be_stubbed = self._details.info.parent and self._context.stubs.named(run.workflow_type)
        if not (run.stubbed or may_be_stubbed) or self._details.defn.cls is OutsideWorkflow:
            return None
        defn = workflow_definition(any_workflow(versioned=self._worker.version is not None))
        details = dataclasses.replace(self._details, defn=defn, interceptor_classes=[])
        return UnsandboxedWorkflowRunner().create_instance(details)

    def _choose_code(self, arguments: Sequence[Payload]) -> None:
        run, pool = self._run, self._context.pool
        if not run.tasks and not run.stubbed and self._stand_in is not None:
            run.stubbed = self._is_stubbed(arguments)
        if run.stubbed and self._stand_in is not None:
            self._inner = self._stand_in
            self._state.alarm.soon(
                pool.stand_in, run.namespace, CHILD_QUEUE, run.workflow_type, False
            )
        elif is_catch_all(self._details.defn.cls):
            at = Place("found", run.workflow_id, run.run_id, 1, run.workflow_type)
            known, queue = pool.registered(workflows=True), self._worker.queue
            self._state.alarm.fail(
                unregistered("workflow", run.workflow_type, queue, known, at, run.parent)
            )

    def _is_stubbed(self, payloads: Sequence[Payload]) -> bool:
        run, context = self._run, self._context
        signature = context.signature(run.workflow_type, "", True)
        converter = self._state.converter(run.namespace, run.workflow_id).payload_converter
        try:
            return context.stubs.answers(
                run.workflow_type, run.tenant, payloads, signature, converter
            )
        except Exception as error:
            self._state.alarm.fail(error)
            return False

    def _activate(self, activation: Activation) -> Completion:
        if self._run.is_suggested_at(activation.history_length):
            activation.continue_as_new_suggested = True
        if earlier := self._context.workarounds.split_off_earlier(self._run, activation):
            self._inner.activate(earlier)  # They led to no command when they were new.
        self._context.workarounds.order_jobs(activation)
        completion: Completion = self._inner.activate(activation)
        self._context.stubs.lengthen_timeouts(completion)
        self._context.workarounds.note_activation(self._run, activation, completion)
        self._context.nexus.redirect(self._run, completion, is_replay=activation.is_replaying)
        for _, body in variants(completion.successful.commands):
            if getattr(body, "task_queue", ""):
                body.task_queue = self._context.pool.actual_queue(body.task_queue)
        return completion

    def _activate_live(self, activation: Activation) -> Completion:
        run, fault, doomed = self._run, None, self._worker.dead
        if activation.history_length != self._task:
            self._task, self._commands = activation.history_length, []
        if run.tasks[-1:] != [self._task] and not doomed:
            run.tasks.append(self._task)
            self._context.faults.suggest(run)
            fault = self._context.faults.for_task(run)
        completion = self._activate(activation)
        self._commands += [kind for kind, _ in variants(completion.successful.commands)]
        if time.perf_counter() - self._began < _LONGEST_PAUSE_SECONDS:
            run.stalls = 0
        if not run.stubbed and (finding := argument_problem(self._context, run, completion)):
            self._state.alarm.fail(finding)
            # Left to run, a local activity would retry in real time and delay the shutdown.
            _fail(completion, "the scenario has ended")
        if fault is not None:
            doomed = self._inject(fault, completion)
        if doomed:
            # Once the connection is cut, the server never hears of this task again.
            self._worker.cut.wait(self._pause_left())
            _fail(completion, "crash")
        elif not completion.HasField("failed") and not self._passes_checks(completion):
            _fail(completion, "the server would not take this task yet, so it is retried")
        self._context.held.note_scheduled(run, completion)
        return completion

    def _passes_checks(self, completion: Completion) -> bool:
        """A check that gives no answer in time fails the task, since a retry is always safe."""
        # In debug mode newer SDKs run workflow code on the event loop itself.
        can_wait = threading.current_thread() is not self._loop_thread
        wanted = (
            self._context.workarounds.check_task(self._run, completion, can_wait=can_wait),
            self._context.nexus.check_task(self._run, completion),
            self._context.outside.check_task(self._run, completion),
            self._context.held.check_task(self._run),
        )
        checks = [check for check in wanted if check is not None]
        if not checks:
            return True
        answer = asyncio.run_coroutine_threadsafe(self._all_of(checks), self._state.alarm.loop)
        try:
            return answer.result(self._pause_left() if can_wait else 0)
        except TimeoutError:
            return False

    async def _all_of(self, checks: Sequence[TaskCheck]) -> bool:
        try:
            return all(await asyncio.gather(*checks))
        except RPCError:
            return False
        except Exception as error:
            self._state.alarm.fail(error)
            return False

    def _pause_left(self) -> float:
        return max(0, self._began + _LONGEST_PAUSE_SECONDS - time.perf_counter())

    def _inject(self, fault: Fault, completion: Completion) -> bool:
        """Apply the fault, and say whether the server must never hear of this task."""
        context, run = self._context, self._run
        commands = ", ".join(kind for kind, _ in variants(completion.successful.commands))
        attempted = f"workflow task {len(run.tasks)} had decided on: {commands or 'nothing'}"
        context.faults.record(fault.kind, run, attempted=attempted)
        if fault.behaviour.effect == "error":
            _fail(completion, f"{fault.kind} fault")
            return False
        if fault.behaviour.effect == "delay":
            length = context.faults.length_of(fault, (run.tenant, len(run.tasks)))
            if length < self._details.info.task_timeout:
                time.sleep(min(length.total_seconds(), self._pause_left()))
                return False
            # A completion that comes after the timeout is refused, just as if it never came.
            if context.workflow_cache != 0:
                why = "outlasts the task's timeout, which needs restartable=True"
                self._state.alarm.fail(UsageError(f"{fault!r} {why}"))
                return False
        recorded = functools.partial(context.server.task_recorded, run, self._state.limits.grace)
        once = recorded if fault.behaviour.after_work else None
        self._state.alarm.soon(context.pool.in_background, context.pool.crash(once=once))
        return once is None

    def _note_eviction(self, eviction: Any) -> None:
        """An eviction is the first that a runner hears of a task that did not complete."""
        run, failure = self._run, self._failure
        if self._worker.dead:
            return
        if failure is None and eviction.reason in FAILED_TASK_EVICTIONS:
            # It was the SDK that failed the task, and not its code.
            mark = f"[{DEADLOCK}] " if self._stalled else ""
            failure = Failure(message=mark + why_evicted(eviction))
            run.stalls += self._stalled
            if finding := repeated_stalls(run):
                self._state.alarm.fail(finding)
        if failure is not None or REFUSED_TASK in eviction.message:
            task = DroppedTask(event_id=self._task, failure=failure, commands=self._commands)
            self._state.alarm.soon(lambda: self._context.pool.in_background(self._dropped(task)))

    async def _dropped(self, task: DroppedTask) -> None:
        with contextlib.suppress(RPCError):  # Then the task times out, in real time.
            await self._context.workarounds.task_dropped(self._run, task)


def _fail(completion: Completion, why: str) -> None:
    completion.failed.failure.message = f"{why} ({INJECTED})"
    completion.failed.failure.source = INJECTED
