"""Around every activity attempt: applying faults, and ending retries that would never end."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from traceback import format_tb
from typing import Any

from temporalio import activity
from temporalio.api.common.v1 import RetryPolicy
from temporalio.exceptions import ApplicationError, CancelledError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    ExecuteActivityInput,
)

from tenantkit.checks.steps import at_call
from tenantkit.model.fault import INJECTED, Fault
from tenantkit.model.trace import Call
from tenantkit.runtime.control.call_faults import FailingCall
from tenantkit.runtime.control.overlapping import beside_others, linger
from tenantkit.runtime.control.shutdown import Shutdown
from tenantkit.runtime.control.stub_dispatch import StubDispatcher
from tenantkit.runtime.state.attempts import AttemptState, current_attempt
from tenantkit.runtime.state.diagnostics import endless_retry
from tenantkit.runtime.state.pending import Backoff, never_gives_up
from tenantkit.runtime.state.runs import line_of_step
from tenantkit.runtime.workers.catch_all import CHILD_QUEUE, any_activity
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.holds import Abandoned, AbandonedAsCancelled
from tenantkit.runtime.workers.stubs import decoded_arguments
from tenantkit.runtime.workers.worker import WorkerState, current_worker
from tenantkit.sdk.definitions import Signature
from tenantkit.sdk.private import is_handoff
from tenantkit.unpatched import asyncio

_BRIEF_STEP = timedelta(seconds=1)
_MALFORMED = [{"malformed": None}, 0]
_MOST_ATTEMPTS_WORTH_WAITING_FOR = 500


class ActivityControl(ActivityInboundInterceptor):
    """One for each attempt."""

    def __init__(self, next: ActivityInboundInterceptor, context: ScenarioContext) -> None:
        super().__init__(next)
        self._context = context
        self._state = context.state
        self._worker = current_worker.get()
        self._declared_failure = False

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        super().init(_Outbound(outbound, self._context, self._worker))

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        self._take_over(input)
        try:
            try:
                return await self._with_faults(input)
            finally:
                await self._context.workarounds.before_report(self._attempt)
        except BaseException as error:
            if isinstance(error, Abandoned) or self._worker.dead:
                await self._leave_unanswered(cancelled=isinstance(error, AbandonedAsCancelled))
            if not is_handoff(error) and not isinstance(
                error, asyncio.CancelledError | CancelledError
            ):
                self._check_attempts(error)
            if self._state.alarm.problem is not None and activity.info().is_local:
                # Its retries would delay the shutdown.
                raise self._dispatcher.give_up(error) from None
            raise

    def _take_over(self, input: ExecuteActivityInput) -> None:
        """Complete the attempt's record with what only the harness knows."""
        attempt = current_attempt()
        assert attempt is not None
        call = attempt.call
        if call.task_queue == CHILD_QUEUE:
            call = dataclasses.replace(call, kind="child")
        signature = self._context.signature(call.name, call.task_queue, call.kind == "child")
        if input.fn is any_activity:
            call = dataclasses.replace(call, args=tuple(_decoded(input.args[0], signature)))
        attempt.call, attempt.worker = call, self._worker.identity
        self._attempt, self._run = attempt, self._state.runs.by_id.get(call.run_id)
        self._dispatcher = StubDispatcher(attempt, signature, self._context, self.next)

    async def _with_faults(self, input: ExecuteActivityInput) -> Any:
        if self._worker.dead:
            raise Abandoned
        call = self._attempt.call
        fault = self._context.faults.for_attempt(call)
        self._declared_failure = fault is not None
        if fault is not None and fault.behaviour.effect == "shutdown":
            return await self._through_shutdown(input, fault)
        if fault is not None and fault.behaviour.at_call:
            return await self._with_failing_call(input, fault)
        if fault is not None and fault.behaviour.lingers:
            linger(self._context, self._attempt, fault, partial(self._dispatcher.answer, input))
        if fault is not None and not fault.behaviour.after_work:
            await self._strike_before(fault)
        try:
            result = await self._work(input)
        finally:
            if fault is not None and fault.behaviour.repeats_step:
                self._record(fault, "it ran, but the server never heard how it ended")
                if fault.behaviour.crashes_at(is_local=call.kind == "local-activity"):
                    self._crash()
                raise Abandoned
        if fault is not None and fault.behaviour.effect == "error":
            self._record(fault, "it ran, and then failed")
            raise _error_of(fault)
        if fault is not None and fault.behaviour.effect == "bad-result":
            self._record(fault, "it ran, and its result was replaced")
            result = _MALFORMED if fault.value is None else fault.value
        if self._worker.dead:
            raise Abandoned
        return result

    async def _work(self, input: ExecuteActivityInput) -> Any:
        async with beside_others(self._context, self._attempt, self._dispatcher):
            return await self._dispatcher.answer(input)

    async def _with_failing_call(self, input: ExecuteActivityInput, fault: Fault) -> Any:
        self._attempt.gates.append(failing := FailingCall(fault, partial(self._record, fault)))
        try:
            result = await self._work(input)
        finally:
            self._declared_failure = failing.has_struck
            self._context.faults.note_fired(fault, self._attempt.call, has_fired=failing.has_struck)
        if self._worker.dead:
            raise Abandoned
        return result

    async def _through_shutdown(self, input: ExecuteActivityInput, fault: Fault) -> Any:
        grace = self._worker.config.get("graceful_shutdown_timeout") or timedelta(0)
        outlasts = grace < (fault.delay or _BRIEF_STEP) and not activity.info().is_local
        shutdown = Shutdown(outlasts=outlasts)
        self._record(fault, f"it was {'not ' if outlasts else ''}given the time to finish")
        try:
            result = await self._dispatcher.answer(
                input if input.fn is any_activity else shutdown.around(input)
            )
        except (asyncio.CancelledError, CancelledError):
            if shutdown.has_cancelled:
                raise _error_of(fault) from None  # As the SDK reports it, so that it is retried.
            raise
        if self._worker.dead:
            raise Abandoned
        return result

    async def _strike_before(self, fault: Fault) -> None:
        call, behaviour = self._attempt.call, fault.behaviour
        self._record(fault, "it had not begun")
        if behaviour.effect == "error":
            raise _error_of(fault)
        if behaviour.effect == "delay":
            length = self._context.faults.length_of(fault, (call.tenant, call.name, call.attempt))
            await self._dispatcher.wait(until=call.started + length)
            return
        if behaviour.crashes:
            self._crash()
        elif call.kind == "local-activity":
            await asyncio.Event().wait()  # The SDK times it out, in real time.
        raise Abandoned

    def _record(self, fault: Fault, attempted: str) -> None:
        call, number = self._attempt.call, fault.call if fault.behaviour.at_call else 0
        self._context.faults.record(
            fault.kind, self._run, call=call, attempted=attempted, outside_call=number
        )

    def _crash(self) -> None:
        self._context.pool.in_background(self._context.pool.crash())

    async def _leave_unanswered(self, *, cancelled: bool) -> None:
        attempts, attempt = self._state.attempts, self._attempt
        if attempt.call.kind == "local-activity":
            while self._worker.dead and not self._worker.cut.is_set():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.002)
            attempts.end(attempt, "timed-out")
            raise ApplicationError(f"crash {INJECTED}", non_retryable=True)
        if cancelled:
            attempts.end(attempt, "cancelled")
        elif attempt.state is not AttemptState.HANDED_OFF:
            attempts.move(attempt, AttemptState.LOST)
            self._check_attempts(TimeoutError("it is held past its timeout again and again"))
        activity.raise_complete_async()

    def _check_attempts(self, error: BaseException) -> None:
        if self._declared_failure or self._dispatcher.failed_on_purpose or self._worker.dead:
            return
        call = self._attempt.call
        if _is_endless(self._context, call, error):
            otherwise_at = self._dispatcher.stubbed_at or line_of_step(self._run, call.name)
            stack, text = (
                "".join(format_tb(error.__traceback__)),
                f"{type(error).__name__}: {error}",
            )
            step = at_call("found", call)
            self._state.alarm.fail(endless_retry(step, call.attempt, stack, text, otherwise_at))


def _error_of(fault: Fault) -> ApplicationError:
    behaviour = fault.behaviour
    return ApplicationError(
        f"{fault.kind} fault {INJECTED}",
        type=behaviour.error_type,
        non_retryable=behaviour.ends_case,
        next_retry_delay=behaviour.retry_after and (fault.delay or behaviour.retry_after),
    )


def _is_endless(context: ScenarioContext, call: Call, error: BaseException) -> bool:
    """Count a failure that the test did not ask for, and say whether to wait for no more."""
    info, is_local = activity.info(), call.kind == "local-activity"
    # Each attempt of a local activity may come under a new id.
    step = (call.run_id, call.name if is_local else call.step_id)
    failures = context.failures[step] = 1 if call.attempt == 1 else context.failures[step] + 1
    policy = _policy(context, info)
    backoff = Backoff.of(policy)
    timeout = None if is_local else info.schedule_to_close_timeout or None
    patience = backoff.after(64) * _MOST_ATTEMPTS_WORTH_WAITING_FOR
    is_retried = not getattr(error, "non_retryable", False)
    if not (is_retried and never_gives_up(policy.maximum_attempts, timeout, patience)):
        return False
    if not is_local:
        return failures >= context.max_attempts
    spent = sum(map(backoff.after, range(1, failures)), timedelta(0))
    too_slow = spent.total_seconds() > context.state.limits.local_backoff
    return too_slow or failures >= context.max_attempts


def _policy(context: ScenarioContext, info: activity.Info) -> RetryPolicy:
    """By preference the workflow's own word, since not every server passes the policy on."""
    run = context.state.runs.by_id.get(info.workflow_run_id or "")
    policy = run.retry_policies.get(info.activity_id) if run else None
    if policy is None:
        policy = RetryPolicy()
        if info.retry_policy is not None:
            info.retry_policy.apply_to_proto(policy)
    return policy


def _decoded(raw: Sequence[Any], signature: Signature | None) -> Sequence[Any]:
    try:
        payloads = [value.payload for value in raw]
        return decoded_arguments(payloads, signature, activity.payload_converter())
    except Exception:
        return raw  # The contract check has reported it.


class _Outbound(ActivityOutboundInterceptor):
    def __init__(
        self, next: ActivityOutboundInterceptor, context: ScenarioContext, worker: WorkerState
    ) -> None:
        super().__init__(next)
        self._pool = context.pool
        self._worker = worker

    def info(self) -> activity.Info:
        """With the queue as the platform knows it."""
        info = self.next.info()
        queue = self._pool.plain_queue(info.task_queue)
        return info if queue == info.task_queue else dataclasses.replace(info, task_queue=queue)

    def heartbeat(self, *details: Any) -> None:
        if not self._worker.dead:
            self.next.heartbeat(*details)
