"""Telling a message that a handler stored from one that it ignored."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from temporalio import workflow
from temporalio.worker import HandleSignalInput, HandleUpdateInput, WorkflowInboundInterceptor


class Heeding(WorkflowInboundInterceptor):
    """Notes the names of the messages whose handlers changed the workflow's attributes."""

    def __init__(self, next: WorkflowInboundInterceptor, heeded: set[str]) -> None:
        super().__init__(next)
        self._heeded = heeded

    async def handle_signal(self, input: HandleSignalInput) -> None:
        with self._watching(input.signal):
            await super().handle_signal(input)

    async def handle_update_handler(self, input: HandleUpdateInput) -> Any:
        with self._watching(input.update):
            return await super().handle_update_handler(input)

    @contextlib.contextmanager
    def _watching(self, name: str) -> Iterator[None]:
        before = _attributes()
        yield
        if _attributes() != before:
            self._heeded.add(name)


def _attributes() -> str:
    try:
        return repr(vars(workflow.instance()))
    except Exception:
        return ""  # A class with slots, or a `repr` that raises.
