"""Recording what clients ask of workflows, and on whose behalf."""

from __future__ import annotations

import contextlib
import dataclasses
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar

from temporalio.client import (
    CancelWorkflowInput,
    CreateScheduleInput,
    OutboundInterceptor,
    QueryWorkflowInput,
    ScheduleActionStartWorkflow,
    ScheduleHandle,
    SignalWorkflowInput,
    StartWorkflowInput,
    StartWorkflowUpdateInput,
    StartWorkflowUpdateWithStartInput,
    TerminateWorkflowInput,
    WorkflowHandle,
    WorkflowUpdateHandle,
    WorkflowUpdateStage,
)
from temporalio.converter import WorkflowSerializationContext

from tenantkit.histories.plain import plain
from tenantkit.model.history import Value
from tenantkit.model.refs import WorkflowRef
from tenantkit.model.trace import Message
from tenantkit.runtime.observers.options import SETS_A_SCHEDULE, schedule_options
from tenantkit.runtime.observers.sizes import check_request
from tenantkit.runtime.observers.values import argument_values, failure_values
from tenantkit.runtime.state.attempts import Actor, acting
from tenantkit.runtime.state.diagnostics import caller
from tenantkit.runtime.state.requests import Request
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import STACK_QUERY, RpcCall

__tracebackhide__ = True

T = TypeVar("T")


class ClientObserver(OutboundInterceptor):
    """One for each client."""

    def __init__(self, next: OutboundInterceptor, state: ScenarioState, namespace: str) -> None:
        super().__init__(next)
        self._state = state
        self._namespace = namespace

    async def start_workflow(self, input: StartWorkflowInput) -> WorkflowHandle[Any, Any]:
        start = await self._starting(input)
        handle = await self._send(start, lambda: self.next.start_workflow(input))
        if input.start_signal:
            signal = await self._message(
                "signal", input.start_signal, input.id, input.start_signal_args, input.headers
            )
            self._state.recorder.messages.append(signal)
        if run_id := handle.result_run_id or handle.first_execution_run_id:
            self._state.runs.see(self._namespace, handle.id, run_id, input.workflow)
        return handle

    async def start_update_with_start_workflow(
        self, input: StartWorkflowUpdateWithStartInput
    ) -> WorkflowUpdateHandle[Any]:
        start, update = input.start_workflow_input, input.update_workflow_input
        self._state.recorder.messages.append(await self._starting(start))
        message = await self._message(
            "update", update.update, start.id, update.args, update.headers
        )
        message = dataclasses.replace(message, with_start=True)
        handle = await self._send(
            message, lambda: self.next.start_update_with_start_workflow(input), _awaited_id(update)
        )
        if handle.workflow_run_id:
            self._state.runs.see(self._namespace, start.id, handle.workflow_run_id, start.workflow)
        return handle

    async def create_schedule(self, input: CreateScheduleInput) -> ScheduleHandle:
        action, actor = input.schedule.action, acting.get()
        if isinstance(action, ScheduleActionStartWorkflow) and actor:
            self._state.runs.starters[WorkflowRef(self._namespace, action.id)] = actor.tenant
        return await self.next.create_schedule(input)

    async def signal_workflow(self, input: SignalWorkflowInput) -> None:
        message = await self._message("signal", input.signal, input.id, input.args, input.headers)
        await self._send(message, lambda: self.next.signal_workflow(input))

    async def start_workflow_update(
        self, input: StartWorkflowUpdateInput
    ) -> WorkflowUpdateHandle[Any]:
        message = await self._message("update", input.update, input.id, input.args, input.headers)
        update_id = _awaited_id(input)
        return await self._send(message, lambda: self.next.start_workflow_update(input), update_id)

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
        message = await self._message("start", start.workflow, start.id, start.args, start.headers)
        # The worker may see the run before the server's answer gets back here.
        workflow = WorkflowRef(self._namespace, start.id)
        self._state.runs.starters[workflow] = message.tenant
        self._state.runs.start_lines[workflow] = caller()
        return message

    async def _message(
        self, kind: Any, name: str, workflow_id: str, args: Any, headers: Mapping[str, Any]
    ) -> Message:
        state, namespace = self._state, self._namespace
        target = state.runs.newest.get(WorkflowRef(namespace, workflow_id))
        actor = acting.get() or Actor(None, probe=True)
        context = WorkflowSerializationContext(namespace=namespace, workflow_id=workflow_id)
        decoder = state.decoder(namespace, context)
        converter = state.converter(namespace, workflow_id).payload_converter
        return Message(
            kind=kind,
            name=name,
            tenant=actor.tenant or (target.tenant if target and kind == "query" else None),
            namespace=namespace,
            workflow_id=workflow_id,
            run_id=target.run_id if target and kind != "start" else "",
            time=state.clock.now(),
            order=state.progress.tick(),
            probe=actor.probe,
            values=(
                *argument_values(args, converter, decoder),
                *await decoder.named("header", headers or {}),
            ),
        )

    async def _send(
        self, message: Message, send: Callable[[], Awaitable[T]], update_id: str = ""
    ) -> T:
        request = Request(
            kind=message.kind,
            name=message.name,
            namespace=message.namespace,
            workflow_id=message.workflow_id,
            began=self._state.stopwatch.read(),
            update_id=update_id,
        )
        answer: list[Value] = []
        try:
            with _in_flight(self._state, request):
                result = await send()
            if message.kind == "query":
                answer = [Value("result", "0", plain(result))]
            return result
        except Exception as error:
            answer = failure_values(error)
            message = dataclasses.replace(message, error=f"{type(error).__name__}: {error}")
            raise
        finally:
            message = dataclasses.replace(message, values=(*message.values, *answer))
            self._state.recorder.messages.append(message)


async def observe_rpc(state: ScenarioState, name: str, body: Any, call: RpcCall) -> Any:
    """Measure a request, and note what no interceptor sees, such as the wait for an update."""
    check_request(state, name, body)
    if name in SETS_A_SCHEDULE:
        answer = await call()
        state.recorder.schedules[body.namespace, body.schedule_id] = schedule_options(body)
        return answer
    if name != "poll_workflow_execution_update":
        return await call()
    update_id = body.update_ref.update_id
    named = (request.name for request in state.requests if request.update_id == update_id)
    request = Request(
        kind="update",
        name=next(named, update_id),
        namespace=body.namespace,
        workflow_id=body.update_ref.workflow_execution.workflow_id,
        began=state.stopwatch.read(),
        update_id=update_id,
    )
    with _in_flight(state, request):
        return await call()


@contextlib.contextmanager
def _in_flight(state: ScenarioState, request: Request) -> Iterator[None]:
    state.requests.add(request)
    try:
        yield
    finally:
        state.requests.remove(request)
        state.progress.tick()
        target = state.runs.newest.get(request.workflow)
        if target is not None and request.kind != "query":
            target.touch()


def _awaited_id(update: Any) -> str:
    """The update's id, chosen as the SDK would choose it, if the call waits for the result."""
    update.update_id = update.update_id or str(uuid.uuid4())
    return update.update_id if update.wait_for_stage == WorkflowUpdateStage.COMPLETED else ""
