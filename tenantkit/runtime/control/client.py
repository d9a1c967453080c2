"""Steering client calls: to this scenario's own workflows and queues, and through virtual time."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from temporalio.api.common.v1 import Payload
from temporalio.client import (
    CancelWorkflowInput,
    ClientConfig,
    FetchWorkflowHistoryEventsInput,
    OutboundInterceptor,
    QueryWorkflowInput,
    SignalWorkflowInput,
    StartWorkflowInput,
    StartWorkflowUpdateInput,
    StartWorkflowUpdateWithStartInput,
    TerminateWorkflowInput,
    WorkflowHandle,
    WorkflowHistoryEventAsyncIterator,
    WorkflowHistoryEventFilterType,
    WorkflowQueryFailedError,
    WorkflowUpdateHandle,
    WorkflowUpdateStage,
)
from temporalio.service import RPCError, RPCStatusCode

from tenantkit.model.refs import WorkflowRef
from tenantkit.runtime.state.attempts import acting, current_attempt
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.holds import awaiting_workflow
from tenantkit.runtime.workers.hops import Start
from tenantkit.sdk.private import DEADLOCK, STALLS_IN_A_ROW, RpcCall, around_pages

__tracebackhide__ = True

T = TypeVar("T")
_TIMED_OUT = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)
given_headers: ContextVar[dict[str, Payload] | None] = ContextVar("tenantkit_headers", default=None)
"""Headers for client calls to carry, which the SDK lets only an interceptor set."""
_last_result: ContextVar[Any] = ContextVar("tenantkit_last_result", default=None)


@contextmanager
def starting_after(last_result: Any) -> Iterator[None]:
    """Within, a workflow starts as if an earlier run had completed with this result."""
    token = _last_result.set(last_result)
    try:
        yield
    finally:
        _last_result.reset(token)


async def with_last_result(state: ScenarioState, name: str, request: Any, call: RpcCall) -> Any:
    """The request has a field for it, which schedules use and the SDK's client does not offer."""
    if name == "start_workflow_execution" and (result := _last_result.get()) is not None:
        converter = state.converter(request.namespace, request.workflow_id)
        request.last_completion_result.payloads.extend(await converter.encode([result]))
    return await call()


class ClientControl(OutboundInterceptor):
    """One for each client."""

    def __init__(
        self,
        next: OutboundInterceptor,
        context: ScenarioContext,
        config: ClientConfig,
        finish: Callable[[LiveRun], Awaitable[None]],
    ) -> None:
        super().__init__(next)
        self._context = context
        self._state = context.state
        self._config = config
        self._namespace = config["namespace"]
        self._finish = finish

    async def start_workflow(self, input: StartWorkflowInput) -> WorkflowHandle[Any, Any]:
        if input.start_signal:
            await self._announce(input.id, input.start_signal)
        elif not (input.start_delay or input.cron_schedule or current_attempt()):
            workflow, actor = WorkflowRef(self._namespace, input.id), acting.get()
            tenant = actor.tenant if actor else None
            input.start_delay = self._context.untimely.start_delay(workflow, input.workflow, tenant)
        return await self.next.start_workflow(await self._starting(input))

    async def start_update_with_start_workflow(
        self, input: StartWorkflowUpdateWithStartInput
    ) -> WorkflowUpdateHandle[Any]:
        await self._announce(input.start_workflow_input.id, input.update_workflow_input.update)
        await self._starting(input.start_workflow_input)
        return await self.next.start_update_with_start_workflow(input)

    async def signal_workflow(self, input: SignalWorkflowInput) -> None:
        await self._send(input, input.signal, self.next.signal_workflow)

    async def start_workflow_update(
        self, input: StartWorkflowUpdateInput
    ) -> WorkflowUpdateHandle[Any]:
        # A repeat has the sender's own update id, or else a new one. Nobody awaits its result.
        repeat = {"update_id": input.update_id, "wait_for_stage": WorkflowUpdateStage.ACCEPTED}
        return await self._send(input, input.update, self.next.start_workflow_update, **repeat)

    async def query_workflow(self, input: QueryWorkflowInput) -> Any:
        if target := self._target(input.id):
            await self._context.untimely.before_query(target)
        input = await self._prepared(input)
        # The server retries a workflow task that was lost or starved, but never a query.
        for _ in range(STALLS_IN_A_ROW - 1):
            try:
                return await self.next.query_workflow(input)
            except WorkflowQueryFailedError as error:
                if DEADLOCK not in error.message:
                    raise
            except RPCError as error:
                may_be_lost = self._state.dead_workers and not self._context.pool.down_queues()
                if not (may_be_lost and error.status in _TIMED_OUT):
                    raise
                break
        return await self.next.query_workflow(input)

    async def cancel_workflow(self, input: CancelWorkflowInput) -> None:
        await self.next.cancel_workflow(await self._prepared(input))

    async def terminate_workflow(self, input: TerminateWorkflowInput) -> None:
        await self.next.terminate_workflow(await self._prepared(input))

    def fetch_workflow_history_events(
        self, input: FetchWorkflowHistoryEventsInput
    ) -> WorkflowHistoryEventAsyncIterator:
        """This is how any handle's `result()` waits, so here it moves time."""
        events, runs = self.next.fetch_workflow_history_events(input), self._state.runs
        run = runs.by_id.get(input.run_id or "") or runs.newest.get(
            WorkflowRef(self._namespace, input.id)
        )
        wants_end = input.event_filter_type == WorkflowHistoryEventFilterType.CLOSE_EVENT
        if run is None or not (wants_end and input.wait_new_event):
            return events

        async def fetch_once_ended(fetch: RpcCall) -> None:
            if attempt := current_attempt():
                with awaiting_workflow(attempt, run, self._state):
                    await fetch()
                    return
            if not run.closed:
                await self._finish(run)
            await fetch()

        around_pages(events, fetch_once_ended)
        return events

    async def _starting(self, start: Any) -> Any:
        start.task_queue = self._context.pool.actual_queue(start.task_queue)
        starts, actor = self._context.hops.starts, acting.get()
        if actor and actor.tenant and actor.attempt is None and actor.tenant not in starts:
            starts[actor.tenant] = Start(
                workflow=start.workflow,
                workflow_id=start.id,
                args=start.args,
                headers=dict(start.headers),
                context=copy_context(),
                client=self._config,
            )
        return await self._prepared(start)

    async def _send(
        self, message: Any, name: str, send: Callable[[Any], Awaitable[T]], **on_repeat: Any
    ) -> T:
        target = await self._announce(message.id, name)
        if target is None:
            return await send(await self._prepared(message))
        message.headers = {**message.headers, **self._context.hops.forge(target.tenant, name)}
        await self._prepared(message)
        with self._context.untimely.repeating(
            target, name, lambda: send(dataclasses.replace(message, **on_repeat))
        ):
            return await send(message)

    async def _announce(self, workflow_id: str, name: str) -> LiveRun | None:
        if target := self._target(workflow_id):
            await self._context.untimely.before_message(target, name)
        return target

    def _target(self, workflow_id: str) -> LiveRun | None:
        """The run that the test is calling. None if it is an activity that calls."""
        run = self._state.runs.newest.get(WorkflowRef(self._namespace, workflow_id))
        return None if current_attempt() else run

    async def _prepared(self, input: Any) -> Any:
        state, target = self._state, WorkflowRef(self._namespace, input.id)
        if not state.alarm.loop.is_running():  # An activity's thread may run a loop beside it.
            state.alarm.require_own_loop()
        if target not in state.runs.newest and target not in state.runs.starters:
            await self._context.server.claim(*target)
        if headers := given_headers.get():
            input.headers = {**input.headers, **headers}
        return input
