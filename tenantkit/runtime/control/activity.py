"""Around every activity attempt: recording it, and applying faults."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, CancelledError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    ExecuteActivityInput,
)

from tenantkit.histories.payloads import plain
from tenantkit.model.fault import INJECTED, Fault
from tenantkit.model.history import Value
from tenantkit.model.locator import Envelope
from tenantkit.model.trace import Call, CallKind
from tenantkit.runtime.control.late_cancellation import let_cancellation_pass
from tenantkit.runtime.control.retries import retries_end
from tenantkit.runtime.control.stub_dispatch import StubDispatcher
from tenantkit.runtime.state.diagnostics import endless_retry
from tenantkit.runtime.state.recorder import Actor, Attempt, acting
from tenantkit.runtime.state.source_lines import line_of_step
from tenantkit.runtime.state.values import argument_values, failure_values
from tenantkit.runtime.workers.catch_all import CHILD_QUEUE, any_activity
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.holds import Abandoned, deadline_of
from tenantkit.runtime.workers.pool import current_life
from tenantkit.sdk.definitions import Signature
from tenantkit.sdk.private import is_handoff

_LOCAL_RETRY_SECONDS = 2.0
_MALFORMED = [{"malformed": None}, 0]


class ActivityInterceptor(ActivityInboundInterceptor):
    """One per attempt, outside the user's own interceptors, which still run around a stub."""

    def __init__(self, next: ActivityInboundInterceptor, context: ScenarioContext) -> None:
        super().__init__(next)
        self._context = context
        self._journal = context.journal
        self._life = current_life.get()
        self._declared_failure = False

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        super().init(_Outbound(outbound, self))

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        attempt = self.attempt = await self._begin(input)
        self._answering = StubDispatcher(attempt, self._signature, self._context, self.next)
        acting.set(Actor(attempt.call.tenant, attempt=attempt))
        try:
            try:
                result = await self._with_faults(input)
            finally:
                await let_cancellation_pass(self._context, self._run, attempt.call.step_id)
        except BaseException as error:
            if isinstance(error, Abandoned) or self._life.dead:
                await self._leave_unanswered(cancelled=error.args == ("cancelled",))
            self._end_in_error(error)
            if self._journal.problem is not None and attempt.call.kind == "local-activity":
                raise self._answering.give_up(
                    error
                ) from None  # Its retries would delay the shutdown.
            raise
        finally:
            attempt.task = None
        self._journal.end_attempt(attempt, "completed")
        return result

    def heartbeat(self, details: Sequence[Any]) -> bool:
        """Record a heartbeat, and say whether it may be sent."""
        self.attempt.values += [Value("heartbeat", str(i), plain(d)) for i, d in enumerate(details)]
        self.attempt.deadline = deadline_of(activity.info(), self._journal.now())
        return not self._life.dead

    def plain_info(self, info: activity.Info) -> activity.Info:
        """The attempt's info, with its queue as the platform knows it."""
        queue = self._context.plain_queue(info.task_queue)
        return info if queue == info.task_queue else dataclasses.replace(info, task_queue=queue)

    async def _begin(self, input: ExecuteActivityInput) -> Attempt:
        info, journal = activity.info(), self._journal
        kind: CallKind = "local-activity" if info.is_local else "activity"
        if info.task_queue == CHILD_QUEUE:
            kind = "child"
        if not info.is_local:
            journal.saw_time(info.started_time)
        self._signature = self._find_signature(info, kind)
        self._run = run = journal.runs.get(info.workflow_run_id or "")
        args = self._arguments(input)
        decoder = self._context.decoder(self._life.namespace)
        values = argument_values(args, activity.payload_converter(), decoder)
        values += await decoder.named("header", input.headers)
        tenant = run.tenant if run else None
        if tenant is None and (named := journal.policy.named_by(Envelope(values=values))):
            tenant = named.name
        call = Call(
            name=info.activity_type,
            kind=kind,
            tenant=tenant,
            namespace=self._life.namespace,
            workflow_id=info.workflow_id or "",
            run_id=info.workflow_run_id or "",
            step_id=info.activity_id,
            task_queue=info.task_queue,
            attempt=info.attempt,
            started=journal.now() if info.is_local else info.started_time,
            start_order=journal.tick(),
            ran=False,
            args=tuple(args),
        )
        attempt = Attempt(
            call=call,
            worker=self._life.identity,
            threaded=input.executor is not None,
            values=values,
            task=asyncio.current_task(),
            deadline=deadline_of(info, info.started_time),
        )
        journal.begin_attempt(attempt)
        return attempt

    def _find_signature(self, info: activity.Info, kind: CallKind) -> Signature | None:
        name = info.activity_type
        stubbed = (rule.signature for rule in self._context.stubs.named(name) if rule.signature)
        registered = self._context.pool.signature(name, info.task_queue, workflow=kind == "child")
        return registered or next(stubbed, None)

    def _arguments(self, input: ExecuteActivityInput) -> Sequence[Any]:
        if input.fn is not any_activity:
            return input.args
        payloads = [raw.payload for raw in input.args[0]]
        declared = list((self._signature and self._signature.arg_types) or ())
        hints = declared if len(declared) == len(payloads) else None
        try:
            return activity.payload_converter().from_payloads(payloads, hints)
        except Exception:
            return list(input.args[0])  # The contract check has reported it.

    async def _with_faults(self, input: ExecuteActivityInput) -> Any:
        if self._life.dead:
            raise Abandoned
        call = self.attempt.call
        fault = self._context.faults.for_attempt(call)
        self._declared_failure = fault is not None
        if fault is not None and fault.kind not in ("lose-ack", "crash-after", "malformed"):
            await self._strike_before(fault)
        try:
            result = await self._answering.answer(input)
        finally:
            if fault is not None and fault.kind in ("lose-ack", "crash-after"):
                self._record(fault, "it ran, but the server never heard how it ended")
                # A local activity is acknowledged with its workflow task, so only a crash loses it.
                if fault.kind == "crash-after" or call.kind == "local-activity":
                    self._crash()
                raise Abandoned
        if fault is not None and fault.kind == "malformed":
            self._record(fault, "it ran, and its result was replaced")
            result = _MALFORMED if fault.value is None else fault.value
        if self._life.dead:
            raise Abandoned
        return result

    async def _strike_before(self, fault: Fault) -> None:
        call = self.attempt.call
        self._record(fault, "it had not begun")
        if fault.kind == "delay":
            spot = (call.tenant, call.name, call.attempt)
            await self._answering.wait(
                until=call.started + self._context.faults.length_of(fault, spot)
            )
            return
        if fault.kind == "crash-before":
            self._crash()
        if fault.kind == "hang" and call.kind == "local-activity":
            await asyncio.Event().wait()  # The SDK times it out, in real time.
        if fault.kind in ("crash-before", "hang"):
            raise Abandoned
        is_limit = fault.kind == "rate-limit"
        raise ApplicationError(
            f"{fault.kind} fault {INJECTED}",
            type="RateLimited" if is_limit else "InjectedFault",
            non_retryable=fault.kind == "fail-for-good",
            next_retry_delay=(fault.delay or timedelta(seconds=30)) if is_limit else None,
        )

    def _record(self, fault: Fault, attempted: str) -> None:
        self._context.faults.record(
            fault.kind, self._run, call=self.attempt.call, attempted=attempted
        )

    def _crash(self) -> None:
        self._context.pool.in_background(self._context.pool.crash())

    async def _leave_unanswered(self, *, cancelled: bool) -> None:
        attempt = self.attempt
        if attempt.call.kind == "local-activity":
            while self._life.dead and not self._life.cut.is_set():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.002)
            self._journal.end_attempt(attempt, "timed-out")
            raise ApplicationError(f"crash {INJECTED}", non_retryable=True)
        if cancelled:
            self._journal.end_attempt(attempt, "cancelled")
        else:
            attempt.unanswered = True
            self._journal.tick()
            self._check_attempts(TimeoutError("it is held past its timeout again and again"))
        activity.raise_complete_async()

    def _end_in_error(self, error: BaseException) -> None:
        attempt = self.attempt
        if is_handoff(error):
            attempt.unanswered = True
            attempt.call = dataclasses.replace(attempt.call, status="handed-off")
            self._journal.tick()
        elif isinstance(error, asyncio.CancelledError | CancelledError):
            self._journal.end_attempt(attempt, "cancelled")
        else:
            attempt.values += failure_values(error)
            attempt.retry_delay = getattr(error, "next_retry_delay", None)
            self._journal.end_attempt(attempt, "failed", error=f"{type(error).__name__}: {error}")
            self._check_attempts(error)

    def _check_attempts(self, error: BaseException) -> None:
        call = self.attempt.call
        if self._declared_failure or self._answering.failed_on_purpose or self._life.dead:
            return
        # A local activity backs off in real time, so what is limited is the time that it takes.
        failures, seconds = self._journal.count_failure(call)
        is_slow = call.kind == "local-activity" and seconds > _LOCAL_RETRY_SECONDS
        too_many = failures >= self._context.max_attempts or is_slow
        is_final = getattr(error, "non_retryable", False)
        if too_many and not is_final and not retries_end(activity.info(), self._run):
            otherwise_at = self._answering.stubbed_at or line_of_step(self._run, call.name)
            self._journal.fail(endless_retry(call, error, otherwise_at))


class _Outbound(ActivityOutboundInterceptor):
    def __init__(self, next: ActivityOutboundInterceptor, hook: ActivityInterceptor) -> None:
        super().__init__(next)
        self._hook = hook

    def info(self) -> activity.Info:
        return self._hook.plain_info(self.next.info())

    def heartbeat(self, *details: Any) -> None:
        if self._hook.heartbeat(details):
            self.next.heartbeat(*details)
