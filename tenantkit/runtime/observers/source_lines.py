"""Where in the user's code a run began each step, and where it waits now."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.worker import (
    ContinueAsNewInput,
    ExecuteWorkflowInput,
    HandleQueryInput,
    StartActivityInput,
    StartChildWorkflowInput,
    StartLocalActivityInput,
    StartNexusOperationInput,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)

from tenantkit.runtime.state.diagnostics import stack_of
from tenantkit.runtime.state.runs import CONTINUING, LiveRun
from tenantkit.sdk.private import STACK_QUERY, default_activity_id, task_rank, watch_commands
from tenantkit.sdk.source_lines import LineFinder
from tenantkit.unpatched import asyncio


class Locating(WorkflowInboundInterceptor):
    """Notes each step's line, and deepens the SDK's stack query, which stops at its own frames."""

    def __init__(self, next: WorkflowInboundInterceptor, run: LiveRun) -> None:
        super().__init__(next)
        self._run = run
        self._finder = LineFinder(watch_commands(lambda: None))

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound, self._finder, self._run))

    async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
        if code := getattr(input.run_fn, "__code__", None):
            self._run.lines[""] = (code.co_filename, code.co_firstlineno)
        return await super().execute_workflow(input)

    async def handle_query(self, input: HandleQueryInput) -> Any:
        if input.query != STACK_QUERY:
            return await super().handle_query(input)
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        with workflow.unsafe.sandbox_unrestricted():
            # The last line is the one that is reported.
            return "\n".join(s for _, s in sorted((task_rank(t), stack_of(t)) for t in tasks))


class _Outbound(WorkflowOutboundInterceptor):
    def __init__(self, next: WorkflowOutboundInterceptor, finder: LineFinder, run: LiveRun) -> None:
        super().__init__(next)
        self._finder = finder
        self._lines, self._uses = run.lines, run.lines_of_uses

    def start_activity(self, input: StartActivityInput) -> Any:
        return self._located(input.activity, super().start_activity, input)

    def start_local_activity(self, input: StartLocalActivityInput) -> Any:
        return self._located(input.activity, super().start_local_activity, input)

    def _located(self, name: str, start: Callable[[Any], Any], input: Any) -> Any:
        line = self._lines[name] = self._finder.current()
        handle = start(input)
        self._uses[name, input.activity_id or default_activity_id(handle)] = line
        return handle

    async def start_child_workflow(self, input: StartChildWorkflowInput) -> Any:
        self._lines[input.workflow] = self._finder.current()
        return await super().start_child_workflow(input)

    def continue_as_new(self, input: ContinueAsNewInput) -> NoReturn:
        self._lines[CONTINUING] = self._finder.current()
        super().continue_as_new(input)

    async def start_nexus_operation(self, input: StartNexusOperationInput[Any, Any]) -> Any:
        self._lines[input.operation_name] = self._finder.current()
        return await super().start_nexus_operation(input)
