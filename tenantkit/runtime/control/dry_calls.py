"""Sending each kind of client call through a platform's interceptors, and no further."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn

from temporalio.api.common.v1 import Payload
from temporalio.client import Client, Interceptor, OutboundInterceptor, WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy

from tenantkit.runtime.observers.plugin import is_users
from tenantkit.runtime.workers.hops import Start
from tenantkit.unpatched import asyncio

_NAME = "tenantkit-probe"


class _End(Interceptor, OutboundInterceptor):
    def __init__(self) -> None:
        self.headers: list[Mapping[str, Payload]] = []

    def intercept_client(self, next: OutboundInterceptor) -> OutboundInterceptor:
        self.next = next
        return self

    async def _stop(self, input: Any) -> NoReturn:
        self.headers = [input.headers]
        raise InterruptedError("this call is only looked at")

    async def start_update_with_start_workflow(self, input: Any) -> NoReturn:
        self.headers = [input.start_workflow_input.headers, input.update_workflow_input.headers]
        raise InterruptedError("this call is only looked at")

    start_workflow = signal_workflow = query_workflow = start_workflow_update = _stop


async def headers_of_each_kind(start: Start) -> dict[str, list[Mapping[str, Payload]]]:
    """What each would carry, if sent from where this start was. One that is refused is left out."""
    end, config = _End(), start.client
    client = Client(
        config["service_client"],
        namespace=config["namespace"],
        data_converter=config["data_converter"],
        interceptors=[*filter(is_users, config["interceptors"]), end],
    )
    handle = client.get_workflow_handle(start.workflow_id)
    options: dict[str, Any] = {"args": start.args, "id": start.workflow_id, "task_queue": _NAME}

    async def update_with_start() -> None:
        operation: Any = WithStartWorkflowOperation(
            start.workflow, id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING, **options
        )
        try:
            await client.execute_update_with_start_workflow(
                _NAME, start_workflow_operation=operation
            )
        finally:
            # It holds the same error, which asyncio would log if nobody asked for it.
            await asyncio.wait_for(operation.workflow_handle(), 0.001)

    calls: dict[str, Callable[[], Awaitable[Any]]] = {
        "start": lambda: client.start_workflow(start.workflow, **options),
        "signal": lambda: handle.signal(_NAME),
        "query": lambda: handle.query(_NAME),
        "update": lambda: handle.execute_update(_NAME),
        "signal-with-start": lambda: client.start_workflow(
            start.workflow, start_signal=_NAME, **options
        ),
        "update-with-start": update_with_start,
    }

    async def attempt(call: Callable[[], Awaitable[Any]]) -> None:
        with contextlib.suppress(Exception):
            await call()

    found: dict[str, list[Mapping[str, Payload]]] = {}
    for kind, call in calls.items():
        end.headers = []
        await asyncio.create_task(attempt(call), context=start.context.copy())
        found |= {kind: end.headers} if end.headers else {}
    return found
