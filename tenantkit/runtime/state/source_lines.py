"""Where in the user's code a run began each step, and where it waits now."""

from __future__ import annotations

import asyncio
import traceback
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from temporalio import workflow
from temporalio.worker import (
    HandleQueryInput,
    StartActivityInput,
    StartChildWorkflowInput,
    StartLocalActivityInput,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)

from tenantkit.replay.locate import Line, LineFinder, format_line
from tenantkit.runtime.state.recorder import LiveRun
from tenantkit.sdk.private import watch_commands

STACK_QUERY = "__stack_trace"


@dataclass
class StepsBegun:
    """What only a run's own code knows about its steps."""

    lines: dict[str, Line | None] = field(default_factory=dict)
    """By step name, the line that last began it."""
    activities: dict[int, Any] = field(default_factory=dict)
    """By sequence number, the command that scheduled each activity that is still awaited."""


_begun: WeakKeyDictionary[LiveRun, StepsBegun] = WeakKeyDictionary()


def steps_begun(run: LiveRun) -> StepsBegun:
    """The run's record, which outlives a crash of its worker."""
    return _begun.setdefault(run, StepsBegun())


def line_of_step(run: LiveRun | None, name: str) -> str | None:
    """The `file:line` at which the run last began this step."""
    return format_line(steps_begun(run).lines.get(name)) if run else None


def stack_of(task: asyncio.Task[Any]) -> str:
    """Where a task waits, down through every coroutine that it awaits."""
    frames = []
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        frames.append((frame, frame.f_lineno))
        inner = getattr(awaited, "cr_await", None) or getattr(awaited, "gi_yieldfrom", None)
        awaited = frame.f_locals.get("frozen_work") or inner
    return "".join(traceback.StackSummary.extract(iter(frames)).format())


class Locating(WorkflowInboundInterceptor):
    """Notes each step's line, and deepens the SDK's stack query, which stops at its own frames."""

    def __init__(self, next: WorkflowInboundInterceptor, lines: dict[str, Line | None]) -> None:
        super().__init__(next)
        self._lines = lines
        self._finder = LineFinder(watch_commands(lambda: None))

    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound, self._finder, self._lines))

    async def handle_query(self, input: HandleQueryInput) -> Any:
        if input.query != STACK_QUERY:
            return await super().handle_query(input)
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        with workflow.unsafe.sandbox_unrestricted():
            return "\n".join(stack for _, stack in sorted((_rank(t), stack_of(t)) for t in tasks))


def _rank(task: asyncio.Task[Any]) -> int:
    """The run method first and update handlers last, since the last line is the one reported."""
    return task.get_name().startswith("update") - task.get_name().startswith("run")


class _Outbound(WorkflowOutboundInterceptor):
    def __init__(
        self, next: WorkflowOutboundInterceptor, finder: LineFinder, lines: dict[str, Line | None]
    ) -> None:
        super().__init__(next)
        self._finder = finder
        self._lines = lines

    def start_activity(self, input: StartActivityInput) -> Any:
        self._lines[input.activity] = self._finder.current()
        return super().start_activity(input)

    def start_local_activity(self, input: StartLocalActivityInput) -> Any:
        self._lines[input.activity] = self._finder.current()
        return super().start_local_activity(input)

    async def start_child_workflow(self, input: StartChildWorkflowInput) -> Any:
        self._lines[input.workflow] = self._finder.current()
        return await super().start_child_workflow(input)
