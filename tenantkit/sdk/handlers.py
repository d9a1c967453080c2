"""What becomes of the signals and updates that reach one instance of a workflow."""

from __future__ import annotations

import contextlib
import linecache
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from temporalio.worker import HandleSignalInput, HandleUpdateInput, WorkflowInboundInterceptor
from temporalio.workflow import HandlerUnfinishedPolicy

from tenantkit.sdk.private import Activation, Completion, variants
from tenantkit.sdk.source_lines import Line

_ENDINGS = {
    "complete_workflow_execution": "completed",
    "fail_workflow_execution": "failed",
    "cancel_workflow_execution": "was cancelled",
    "continue_as_new_workflow_execution": "continued as new",
}


class Handlers:
    """Tracks handlers. Put `interceptor` outermost: the user's may reject a message on purpose."""

    def __init__(self, definition: Any) -> None:
        self.ending = ""
        """How the run ended, in words."""
        self.cut_off: list[tuple[str, str]] = []
        """The kind and name of each handler that was still running then."""
        kinds = (definition.signals, definition.updates, definition.queries)
        self.functions = [(name, one.fn) for kind in kinds for name, one in kind.items() if name]
        """Each handler that the class defines, with its name."""
        self.run_method = definition.run_fn
        self._class = definition.cls
        self._defined = {"signal": definition.signals, "update": definition.updates}
        self._delivered: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self._running: list[tuple[str, str]] = []

    @property
    def dropped(self) -> Counter[str]:
        """By name, the signals that no handler has taken, or whose arguments did not decode."""
        return self._delivered - self._taken

    def may_yet_take(self, name: str) -> bool:
        """Whether the code might still register a handler, which would get the buffered signals."""
        if self.ending or name in self._defined["signal"]:
            return False
        modules = (sys.modules.get(base.__module__) for base in self._class.__mro__)
        sources = (linecache.getlines(getattr(module, "__file__", "")) for module in modules)
        return any("signal_handler(" in line for lines in sources for line in lines)

    def line(self, kind: str, name: str) -> Line | None:
        """Where the workflow's class defines this handler, if it does."""
        code = getattr(getattr(self._defined[kind].get(name), "fn", None), "__code__", None)
        return (code.co_filename, code.co_firstlineno) if code else None

    def interceptor(self, next: WorkflowInboundInterceptor) -> WorkflowInboundInterceptor:
        """Poses as an interceptor class."""
        return _Inbound(next, self)

    def note(self, activation: Activation, completion: Completion) -> None:
        """Follow one activation, replayed or not."""
        if completion.HasField("failed"):
            return
        jobs = variants(activation.jobs)
        self._delivered.update(job.signal_name for kind, job in jobs if kind == "signal_workflow")
        for kind, _ in variants(completion.successful.commands):
            if kind in _ENDINGS and not self.ending:
                self.ending = _ENDINGS[kind]
                self.cut_off = [one for one in self._running if not self._may_be_abandoned(*one)]

    @contextlib.contextmanager
    def handling(self, kind: str, name: str) -> Iterator[None]:
        """Lasts as long as one call of a handler."""
        self._taken[name] += kind == "signal"
        self._running.append((kind, name))
        try:
            yield
        finally:
            self._running.remove((kind, name))

    def _may_be_abandoned(self, kind: str, name: str) -> bool:
        handler = self._defined[kind].get(name) or self._defined[kind].get(None)
        return bool(handler and handler.unfinished_policy == HandlerUnfinishedPolicy.ABANDON)


class _Inbound(WorkflowInboundInterceptor):
    def __init__(self, next: WorkflowInboundInterceptor, handlers: Handlers) -> None:
        super().__init__(next)
        self._handlers = handlers

    async def handle_signal(self, input: HandleSignalInput) -> None:
        with self._handlers.handling("signal", input.signal):
            await super().handle_signal(input)

    async def handle_update_handler(self, input: HandleUpdateInput) -> Any:
        with self._handlers.handling("update", input.update):
            return await super().handle_update_handler(input)
