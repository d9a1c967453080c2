"""Recording every activity attempt."""

from __future__ import annotations

import dataclasses
from typing import Any

from temporalio import activity
from temporalio.exceptions import CancelledError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    ExecuteActivityInput,
)

from tenantkit.histories.payloads import Decoder
from tenantkit.histories.plain import plain
from tenantkit.model.history import Value
from tenantkit.model.locator import Envelope
from tenantkit.model.trace import Call
from tenantkit.runtime.observers.values import argument_values, failure_values
from tenantkit.runtime.state.attempts import (
    Actor,
    Attempt,
    AttemptState,
    acting,
    current_attempt,
    deadline_of,
)
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.compat import activity_context
from tenantkit.sdk.definitions import signature_of
from tenantkit.sdk.private import is_handoff
from tenantkit.unpatched import asyncio


class _Observer(ActivityInboundInterceptor):
    def __init__(
        self, next: ActivityInboundInterceptor, state: ScenarioState, namespace: str
    ) -> None:
        super().__init__(next)
        self._state = state
        self._namespace = namespace

    def _decoder(self) -> Decoder:
        info = activity.info()
        context = activity_context(
            self._namespace,
            info.workflow_id or "",
            info.workflow_type or "",
            name=info.activity_type,
            task_queue=info.task_queue,
            step_id=info.activity_id,
            local=info.is_local,
        )
        return self._state.decoder(self._namespace, context)


class AttemptObserver(_Observer):
    """Opens an attempt's record as a worker takes it, and closes it as the worker reports."""

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self._heartbeats = _Heartbeats(outbound, self._state)
        super().init(self._heartbeats)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        attempts = self._state.attempts
        attempt = self._heartbeats.attempt = await self._begin(input)
        acting.set(Actor(attempt.call.tenant, attempt=attempt))
        try:
            result = await self.next.execute_activity(input)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError | CancelledError):
                attempts.end(attempt, "cancelled")
            elif not is_handoff(error):
                attempt.values += failure_values(error)
                attempt.retry_delay = getattr(error, "next_retry_delay", None)
                attempts.end(attempt, "failed", error=f"{type(error).__name__}: {error}")
            raise
        finally:
            attempt.leave()
        attempts.end(attempt, "completed")
        return result

    async def _begin(self, input: ExecuteActivityInput) -> Attempt:
        info, state, decoder = activity.info(), self._state, self._decoder()
        if not info.is_local:
            state.clock.observe(info.started_time)
        signature = signature_of(input.fn)
        # A dynamic activity gets its arguments as one list of raw values.
        args = input.args[0] if signature and signature.name is None else input.args
        values = argument_values(args, activity.payload_converter(), decoder)
        values += await decoder.named("header", input.headers)
        run = state.runs.by_id.get(info.workflow_run_id or "")
        tenant = run.tenant if run else None
        if tenant is None and (named := state.policy.named_by(Envelope(values=values))):
            tenant = named.name
        call = Call(
            name=info.activity_type,
            kind="local-activity" if info.is_local else "activity",
            tenant=tenant,
            namespace=self._namespace,
            workflow_id=info.workflow_id or "",
            run_id=info.workflow_run_id or "",
            step_id=info.activity_id,
            task_queue=info.task_queue,
            attempt=info.attempt,
            started=state.clock.now() if info.is_local else info.started_time,
            start_order=state.progress.tick(),
            ran=False,
            args=tuple(input.args),
        )
        attempt = Attempt(
            call=call,
            function=input.fn,
            token=info.task_token,
            threaded=input.executor is not None,
            values=values,
            task=asyncio.current_task(),
            deadline=deadline_of(info, info.started_time),
        )
        state.attempts.begin(attempt)
        return attempt


class WorkObserver(_Observer):
    """Records the work itself. Its result counts even if the server never hears of it."""

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        attempts, attempt = self._state.attempts, current_attempt()
        assert attempt is not None
        attempt.call = dataclasses.replace(attempt.call, ran=True)
        completers, name = self._state.completers, attempt.call.name
        already_going = completers.before(name)
        try:
            with attempts.during(attempt, AttemptState.WORKING):
                result = await self.next.execute_activity(input)
        except BaseException as error:
            if is_handoff(error) and attempt.state is not AttemptState.ENDED:
                attempt.call = dataclasses.replace(attempt.call, status="handed-off")
                attempt.completers = completers.after_handoff(name, already_going)
                attempts.move(attempt, AttemptState.HANDED_OFF)
            raise
        completers.returned(name)
        converter = activity.payload_converter()
        attempt.values += argument_values([result], converter, self._decoder(), role="result")
        attempt.call = dataclasses.replace(attempt.call, result=result)
        return result


class _Heartbeats(ActivityOutboundInterceptor):
    attempt: Attempt

    def __init__(self, next: ActivityOutboundInterceptor, state: ScenarioState) -> None:
        super().__init__(next)
        self._state = state

    def heartbeat(self, *details: Any) -> None:
        self.attempt.values += [Value("heartbeat", str(i), plain(d)) for i, d in enumerate(details)]
        self.attempt.has_heartbeat = True
        self.attempt.deadline = deadline_of(self.info(), self._state.clock.now())
        self.next.heartbeat(*details)
