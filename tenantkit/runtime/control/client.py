"""Recording what clients ask of workflows, and on whose behalf."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from temporalio.client import (
    CancelWorkflowInput,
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
    WorkflowUpdateHandle,
)

from tenantkit.histories.payloads import plain
from tenantkit.model.history import Value
from tenantkit.model.trace import Message
from tenantkit.runtime.state.recorder import Actor, LiveRun, acting, given_headers
from tenantkit.runtime.state.source_lines import STACK_QUERY
from tenantkit.runtime.state.values import argument_values, failure_values
from tenantkit.runtime.workers.context import ScenarioContext
from tenantkit.runtime.workers.holds import waiting_for_run

T = TypeVar("T")


class ClientInterceptor(OutboundInterceptor):
    """Inside the user's own interceptors, so that it sees the headers that they add."""

    def __init__(
        self,
        next: OutboundInterceptor,
        context: ScenarioContext,
        namespace: str,
        finish: Callable[[LiveRun], Awaitable[None]],
    ) -> None:
        super().__init__(next)
        self._context = context
        self._journal = context.journal
        self._namespace = namespace
        self._finish = finish

    async def start_workflow(self, input: StartWorkflowInput) -> WorkflowHandle[Any, Any]:
        _add_given_headers(input)
        start = await self._starting(input)
        handle = await self._send(start, lambda: self.next.start_workflow(input))
        if input.start_signal:
            signal = await self._message(
                "signal", input.start_signal, input.id, input.start_signal_args, input.headers
            )
            self._journal.messages.append(signal)
        if run_id := handle.result_run_id or handle.first_execution_run_id:
            self._journal.see_run(self._namespace, handle.id, run_id, input.workflow)
        return handle

    def fetch_workflow_history_events(
        self, input: FetchWorkflowHistoryEventsInput
    ) -> WorkflowHistoryEventAsyncIterator:
        """This is how any handle's `result()` waits, so here it moves time."""
        events, actor = self.next.fetch_workflow_history_events(input), acting.get()
        journal, fetch = self._journal, events.fetch_next_page
        run = journal.runs.get(input.run_id or "") or journal.newest.get(
            (self._namespace, input.id)
        )
        wants_end = input.event_filter_type == WorkflowHistoryEventFilterType.CLOSE_EVENT
        if run is None or not (wants_end and input.wait_new_event):
            return events

        async def fetch_once_ended(*, page_size: int | None = None) -> None:
            if actor is not None and actor.attempt is not None:
                with waiting_for_run(actor.attempt, run, journal):
                    return await fetch(page_size=page_size)
            if not run.closed:
                await self._finish(run)
            return await fetch(page_size=page_size)

        events.fetch_next_page = fetch_once_ended  # type: ignore[method-assign]
        return events

    async def start_update_with_start_workflow(
        self, input: StartWorkflowUpdateWithStartInput
    ) -> WorkflowUpdateHandle[Any]:
        start, update = input.start_workflow_input, input.update_workflow_input
        self._journal.messages.append(await self._starting(start))
        message = await self._message(
            "update", update.update, start.id, update.args, update.headers
        )
        handle = await self._send(
            message, lambda: self.next.start_update_with_start_workflow(input)
        )
        if handle.workflow_run_id:
            self._journal.see_run(self._namespace, start.id, handle.workflow_run_id, start.workflow)
        return handle

    async def signal_workflow(self, input: SignalWorkflowInput) -> None:
        _add_given_headers(input)
        message = await self._message("signal", input.signal, input.id, input.args, input.headers)
        await self._send(message, lambda: self.next.signal_workflow(input))

    async def start_workflow_update(
        self, input: StartWorkflowUpdateInput
    ) -> WorkflowUpdateHandle[Any]:
        _add_given_headers(input)
        message = await self._message("update", input.update, input.id, input.args, input.headers)
        return await self._send(message, lambda: self.next.start_workflow_update(input))

    async def query_workflow(self, input: QueryWorkflowInput) -> Any:
        if input.query == STACK_QUERY:
            return await self.next.query_workflow(input)
        message = await self._message("query", input.query, input.id, input.args, input.headers)
        return await self._send(message, lambda: self.next.query_workflow(input))

    async def cancel_workflow(self, input: CancelWorkflowInput) -> None:
        message = await self._message("cancel", "", input.id, (), {})
        await self._send(message, lambda: self.next.cancel_workflow(input))

    async def terminate_workflow(self, input: TerminateWorkflowInput) -> None:
        message = await self._message("terminate", "", input.id, (), {})
        await self._send(message, lambda: self.next.terminate_workflow(input))

    async def _starting(self, start: Any) -> Message:
        start.task_queue = self._context.actual_queue(start.task_queue)
        message = await self._message("start", start.workflow, start.id, start.args, start.headers)
        # The worker may see the run before the server's answer gets back here.
        self._journal.starters[self._namespace, start.id] = message.tenant
        return message

    async def _message(
        self, kind: Any, name: str, workflow_id: str, args: Any, headers: Mapping[str, Any]
    ) -> Message:
        target = self._journal.newest.get((self._namespace, workflow_id))
        if target is None and (self._namespace, workflow_id) not in self._journal.starters:
            await self._context.server.claim(self._namespace, workflow_id)
        actor = acting.get() or Actor(None, probe=True)
        decoder = self._context.decoder(self._namespace)
        converter = self._context.pool.clients[self._namespace].data_converter.payload_converter
        return Message(
            kind=kind,
            name=name,
            tenant=actor.tenant or (target.tenant if target and kind == "query" else None),
            namespace=self._namespace,
            workflow_id=workflow_id,
            run_id=target.run_id if target and kind != "start" else "",
            time=self._journal.now(),
            order=self._journal.tick(),
            probe=actor.probe,
            values=(
                *argument_values(args, converter, decoder),
                *await decoder.named("header", headers or {}),
            ),
        )

    async def _send(self, message: Message, send: Callable[[], Awaitable[T]]) -> T:
        journal, actor, token = self._journal, acting.get(), object()
        journal.requests[token] = (time.monotonic(), message, actor.attempt if actor else None)
        answer: list[Value] = []
        try:
            result = await send()
            if message.kind == "query":
                answer = [Value("result", "0", plain(result))]
            return result
        except Exception as error:
            answer = failure_values(error)
            message = dataclasses.replace(message, error=f"{type(error).__name__}: {error}")
            raise
        finally:
            del journal.requests[token]
            journal.messages.append(dataclasses.replace(message, values=(*message.values, *answer)))
            journal.tick()
            target = journal.newest.get((message.namespace, message.workflow_id))
            if target is not None and message.kind != "query":
                target.stale = True


def _add_given_headers(input: Any) -> None:
    input.headers = {**input.headers, **(given_headers.get() or {})}
