"""Around every activation of a workflow, whatever runner or sandbox the user chose."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.converter import PayloadConverter
from temporalio.worker import (
    UnsandboxedWorkflowRunner,
    WorkflowInstance,
    WorkflowInstanceDetails,
)

from tenantkit.contracts.validate import arguments_problem
from tenantkit.model.errors import UsageError
from tenantkit.model.fault import INJECTED, Fault
from tenantkit.model.locator import Envelope
from tenantkit.model.verdict import Finding, Place
from tenantkit.replay.locate import Line
from tenantkit.runtime.control.late_cancellation import Cancellations, task_recorded
from tenantkit.runtime.control.refused_tasks import report_failure, report_refusal
from tenantkit.runtime.control.shared_cluster import claim_all, strangers
from tenantkit.runtime.state.diagnostics import unregistered
from tenantkit.runtime.state.recorder import Journal, LiveRun
from tenantkit.runtime.state.source_lines import Locating, line_of_step, steps_begun
from tenantkit.runtime.workers.catch_all import CHILD_QUEUE, AnyWorkflow
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.pool import WorkerState
from tenantkit.sdk.private import Activation, workflow_definition

# Under the SDK's two seconds, after which it declares a workflow deadlocked.
_LONGEST_PAUSE_SECONDS = 1.5
_GIVEN_UP_SECONDS = 1.5
_REFUSED = "Error reporting WFT"
_CANCEL_A_RUN = ("cancel_child_workflow_execution", "request_cancel_external_workflow_execution")

activating = threading.local()
"""`.run` is the run whose code this thread is executing, outside replay."""

Create = Callable[[WorkflowInstanceDetails], WorkflowInstance]


class WatchedInstance:
    """Stands between the worker and one instance of a workflow."""

    def __init__(
        self,
        details: WorkflowInstanceDetails,
        create: Create,
        context: ScenarioContext,
        life: WorkerState,
    ) -> None:
        if context.server.suffix:
            info = dataclasses.replace(details.info, task_queue=life.queue)
            details = dataclasses.replace(details, info=info)
        self._details = details
        self._context = context
        self._life = life
        self._loop = asyncio.get_running_loop()
        self._run: LiveRun | None = None
        self._is_active = False
        self._converter: PayloadConverter = context.pool.clients[
            life.namespace
        ].data_converter.payload_converter
        self._lines: dict[str, Line | None] = {}
        self._cancellations = Cancellations(context, self._loop)
        self._task = 0
        self._decided: list[str] = []
        self._failure: Failure | None = None
        self._stand_in = self._prepare_stand_in()
        locating: Any = functools.partial(Locating, lines=self._lines)
        interceptors = [*details.interceptor_classes, locating]
        context.journal.activations.add(details.info.run_id)
        try:
            self._inner = create(dataclasses.replace(details, interceptor_classes=interceptors))
        finally:
            context.journal.activations.discard(details.info.run_id)
        context.pool.cached.add(self)

    def _prepare_stand_in(self) -> WorkflowInstance | None:
        """Only the first activation says if it is wanted, but only this thread can make one."""
        info, context = self._details.info, self._context
        known = context.journal.runs.get(info.run_id)
        if not (known and known.stubbed) and not (
            info.parent and context.stubs.named(info.workflow_type)
        ):
            return None
        return UnsandboxedWorkflowRunner().create_instance(
            dataclasses.replace(
                self._details, defn=workflow_definition(AnyWorkflow), interceptor_classes=[]
            )
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def evict(self) -> bool:
        if self._is_active:
            return False
        activation = Activation(run_id=self._details.info.run_id)
        activation.jobs.add().remove_from_cache.message = "the scenario is over"
        self.activate(activation)
        return True

    def activate(self, activation: Any) -> Any:
        self._is_active = True
        try:
            return self._take(activation)
        finally:
            self._is_active = False

    def _take(self, activation: Any) -> Any:
        journal = self._context.journal
        jobs = {job.WhichOneof("variant") for job in activation.jobs}
        if jobs == {"remove_from_cache"}:
            self._note_eviction(activation.jobs[0].remove_from_cache.message)
            completion = self._inner.activate(activation)
            self._context.pool.cached.discard(self)
            return completion
        run = self._run = self._run or self._begin(activation)
        is_live = not activation.is_replaying and jobs != {"query_workflow"}
        journal.activations.add(run.run_id)
        activating.run = run if is_live else None
        try:
            return self._activate_live(run, activation) if is_live else self._activate(activation)
        finally:
            activating.run = None
            run.stale = run.stale or is_live
            journal.tick()
            journal.activations.discard(run.run_id)

    def _note_eviction(self, reason: str) -> None:
        context, run = self._context, self._run
        if run is None:
            return
        if "TMPRL1100" in reason:
            run.stale = True
            context.journal.suspect()
        if not context.server.skips_time or self._life.dead:
            return
        if self._failure is not None:
            report = functools.partial(report_failure, context, run, self._task, self._failure)
        elif _REFUSED in reason:
            report = functools.partial(report_refusal, context, run, self._task, self._decided)
        else:
            return
        context.journal.soon(lambda: context.pool.in_background(report()))

    def _activate(self, activation: Any) -> Any:
        completion: Any = self._inner.activate(activation)
        self._cancellations.note(activation, completion)
        if completion.HasField("failed"):
            assert self._run is not None
            self._run.stale = True
            self._context.journal.suspect()
        for command in completion.successful.commands if self._context.server.suffix else ():
            content = getattr(command, command.WhichOneof("variant"))
            if getattr(content, "task_queue", ""):
                content.task_queue = self._context.actual_queue(content.task_queue)
        return completion

    def _activate_live(self, run: LiveRun, activation: Any) -> Any:
        self._context.journal.saw_time(activation.timestamp.ToDatetime(UTC))
        fault = None
        if activation.history_length not in run.tasks and not self._life.dead:
            run.tasks.append(activation.history_length)
            fault = self._context.faults.for_task(run)
        doomed = self._life.dead
        completion = self._activate(activation)
        self._note_steps(run, activation, completion)
        if not run.stubbed:
            self._check_contracts(run, completion)
        if self._context.server.suffix:
            self._spare_neighbours(completion)
        if fault is not None:
            doomed = self._strike(fault, run, completion)
        if doomed:
            # Once the connection is cut, the server never hears of this task again.
            self._life.cut.wait(_LONGEST_PAUSE_SECONDS)
            completion.failed.failure.message = f"crash {INJECTED}"
        elif not completion.HasField("failed") and self._cancellations.come_too_late(run):
            completion.failed.failure.message = f"a retry of a late cancellation, {INJECTED}"
        if completion.HasField("failed"):
            self._failure = Failure.FromString(completion.failed.failure.SerializeToString())
        return completion

    def _note_steps(self, run: LiveRun, activation: Any, completion: Any) -> None:
        journal, begun = self._context.journal, steps_begun(run)
        begun.lines |= self._lines
        if activation.history_length != self._task:
            self._task, self._decided = activation.history_length, []
        self._decided += [c.WhichOneof("variant") for c in completion.successful.commands]
        run.cancels_others |= any(variant in _CANCEL_A_RUN for variant in self._decided)
        for job in activation.jobs:
            if job.HasField("resolve_activity"):
                scheduled = begun.activities.pop(job.resolve_activity.seq, None)
                if scheduled and job.resolve_activity.result.HasField("cancelled"):
                    journal.soon(_stop_waiting_for, journal, run, scheduled.activity_id)
        for command in completion.successful.commands:
            if command.HasField("schedule_activity"):
                begun.activities[command.schedule_activity.seq] = command.schedule_activity

    def _spare_neighbours(self, completion: Any) -> None:
        context = self._context
        if targets := list(
            strangers(context, self._life.namespace, completion.successful.commands)
        ):
            claim = asyncio.run_coroutine_threadsafe(claim_all(context, targets), self._loop)
            try:
                claim.result(_LONGEST_PAUSE_SECONDS)
            except Exception as error:
                completion.failed.failure.message = f"a stop for safety's sake, {INJECTED}"
                if not isinstance(error, TimeoutError):  # Then the server retries the task.
                    context.journal.fail(error)

    def _strike(self, fault: Fault, run: LiveRun, completion: Any) -> bool:
        """Apply the fault, and say whether the server must never hear of this task."""
        context = self._context
        commands = ", ".join(c.WhichOneof("variant") for c in completion.successful.commands)
        attempted = f"workflow task {len(run.tasks)} had decided on: {commands or 'nothing'}"
        context.faults.record(fault.kind, run, attempted=attempted)
        if fault.kind == "fail-task":
            completion.failed.failure.message = f"fail-task fault {INJECTED}"
            return False
        if fault.kind == "delay-task":
            length = context.faults.length_of(fault, (run.tenant, len(run.tasks)))
            if length < self._details.info.task_timeout:
                time.sleep(min(length.total_seconds(), _LONGEST_PAUSE_SECONDS))
                return False
            # A completion that comes after the timeout is refused, just as if it never came.
            if context.workflow_cache != 0:
                why = "outlasts the task's timeout, which needs workflow_cache=0"
                context.journal.fail(UsageError(f"{fault!r} {why}"))
                return False
        recorded = functools.partial(task_recorded, context, run, _LONGEST_PAUSE_SECONDS / 2)
        once = recorded if fault.kind == "crash-after-task" else None
        context.journal.soon(context.pool.in_background, context.pool.crash(once=once))
        return once is None

    def _begin(self, activation: Any) -> LiveRun:
        info, context = self._details.info, self._context
        run = context.journal.see_run(
            self._life.namespace,
            info.workflow_id,
            info.run_id,
            info.workflow_type,
            parent_run_id=info.parent.run_id if info.parent else "",
            previous_run_id=info.continued_run_id or "",
        )
        start = next(
            j.initialize_workflow for j in activation.jobs if j.HasField("initialize_workflow")
        )
        if run.tenant is None and run.workflow_type not in context.journal.policy.shared:
            run.tenant = self._named_in(run, start)
        if not run.tasks and self._stand_in is not None:
            run.stubbed = self._is_stubbed(run, start.arguments)
        if run.stubbed and self._stand_in is not None:
            self._inner = self._stand_in
            context.journal.soon(
                context.pool.stand_in, run.namespace, CHILD_QUEUE, run.workflow_type, False
            )
        elif self._details.defn.cls is AnyWorkflow:
            at = Place("found", run.workflow_id, run.run_id, 1, run.workflow_type)
            known = context.pool.registered(workflows=True)
            context.journal.fail(
                unregistered("workflow", run.workflow_type, self._life.queue, known, at, run.parent)
            )
        return run

    def _named_in(self, run: LiveRun, start: Any) -> str | None:
        decoder = self._context.decoder(run.namespace)
        values = [decoder.unencrypted("input", str(i), p) for i, p in enumerate(start.arguments)]
        values += [decoder.unencrypted("header", key, p) for key, p in start.headers.items()]
        values += [decoder.unencrypted("memo", key, p) for key, p in start.memo.fields.items()]
        indexed = start.search_attributes.indexed_fields
        values += [decoder.unencrypted("search-attribute", key, p) for key, p in indexed.items()]
        envelope = Envelope(
            name=run.workflow_type,
            values=values,
            workflow_id=run.workflow_id,
            namespace=run.namespace,
        )
        named = self._context.journal.policy.named_by(envelope)
        return named.name if named else None

    def _is_stubbed(self, run: LiveRun, payloads: Sequence[Payload]) -> bool:
        context, name = self._context, run.workflow_type
        rules = context.stubs.named(name)
        if not rules:
            return False
        signature = context.pool.signature(name, workflow=True) or rules[-1].signature
        declared = list((signature and signature.arg_types) or ())
        try:
            hints = declared if len(declared) == len(payloads) else None
            args = self._converter.from_payloads(payloads, hints)
            return any(rule.answers for rule in context.stubs.matching(name, run.tenant, args))
        except Exception as error:
            context.journal.fail(error)
            return False

    def _check_contracts(self, run: LiveRun, completion: Any) -> None:
        """The SDK decodes arguments before any interceptor runs, so the check is on this side."""
        context = self._context
        for command in completion.successful.commands:
            variant = command.WhichOneof("variant")
            step = getattr(command, variant)
            if variant in ("schedule_activity", "schedule_local_activity"):
                name, payloads, is_child = step.activity_type, step.arguments, False
            elif variant == "start_child_workflow_execution":
                name, payloads, is_child = step.workflow_type, step.input, True
            else:
                continue
            queue = context.plain_queue(getattr(step, "task_queue", "")) or self._life.queue
            stubbed = (rule.signature for rule in context.stubs.named(name) if rule.signature)
            signature = context.pool.signature(name, queue, workflow=is_child) or next(
                stubbed, None
            )
            if signature and (why := arguments_problem(payloads, signature, self._converter)):
                context.journal.fail(
                    Finding(
                        "contract/arguments",
                        f"{run.workflow_type} calls {name} with what it cannot take: {why}",
                        places=(Place("found", run.workflow_id, run.run_id, None, name),),
                        location=line_of_step(run, name),
                        likely="a field that nothing on this path wrote, or types that disagree",
                    )
                )
                # Left to run, a local activity would retry in real time and delay the shutdown.
                completion.failed.failure.message = f"the end of the scenario, {INJECTED}"
                return


def _stop_waiting_for(journal: Journal, run: LiveRun, activity_id: str) -> None:
    """An activity that its workflow gave up gets a moment to end, and then holds time no longer."""

    def leave_behind() -> None:
        attempt = journal.last_attempt.get((run.run_id, activity_id))
        if attempt is not None and attempt.working:
            attempt.unanswered = True
            journal.tick()

    asyncio.get_running_loop().call_later(_GIVEN_UP_SECONDS, leave_behind)
