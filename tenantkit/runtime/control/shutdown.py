"""An orderly shutdown of a worker, as one attempt that it is running meets it."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import textwrap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from temporalio.worker import ExecuteActivityInput

from tenantkit.runtime.workers.stepping import Step, Stepped
from tenantkit.sdk.private import announce_shutdown, cancel_for_shutdown

_CATCH_A_CANCELLATION = {"CancelledError", "BaseException"}
# In a thread the SDK raises its own CancelledError, which is an ordinary exception.
_CATCH_ONE_IN_A_THREAD = {*_CATCH_A_CANCELLATION, "Exception", "TemporalError", "FailureError"}
_ASK_ABOUT_SHUTDOWN = {
    "is_worker_shutdown",
    "wait_for_worker_shutdown",
    "wait_for_worker_shutdown_sync",
}


class Shutdown:
    """The activity is told at once, and is cancelled if it `outlasts` the worker's grace.

    A cancellation may come anywhere. It comes where the code would catch it, or else at once,
    unless the code asks about a shutdown, and so has its own way to end.
    """

    def __init__(self, *, outlasts: bool) -> None:
        self.has_cancelled = False
        self._outlasts = outlasts

    def around(self, input: ExecuteActivityInput) -> ExecuteActivityInput:
        """The same attempt, under this shutdown. One in another process is left to finish."""
        real = input.fn
        if input.executor is None:
            return replace(input, fn=self._awaited(real))
        is_threaded = isinstance(input.executor, ThreadPoolExecutor)
        return replace(input, fn=self._threaded(real)) if is_threaded else input

    def _cancel_if(self, is_due: bool) -> None:
        if is_due and self._outlasts and not self.has_cancelled:
            self.has_cancelled = True
            cancel_for_shutdown()

    def _awaited(self, real: Callable[..., Any]) -> Callable[..., Any]:
        code, is_due = _where_to_cancel(real, is_async=True)

        @functools.wraps(real)
        async def run(*args: Any) -> Any:
            announce_shutdown()
            work = real(*args)

            def take(step: Step) -> Any:
                awaited = step()
                self._cancel_if(is_due(_line_in(work, code)))
                return awaited

            return await Stepped(work, take)

        return run

    def _threaded(self, real: Callable[..., Any]) -> Callable[..., Any]:
        code, is_due = _where_to_cancel(real, is_async=False)

        def at_line(frame: FrameType, event: str, _: object) -> Any:
            self._cancel_if(event == "line" and is_due(frame.f_lineno))
            return at_line

        @functools.wraps(real)
        def run(*args: Any) -> Any:
            announce_shutdown()
            tracer = sys.gettrace()
            sys.settrace(lambda frame, event, _: at_line if frame.f_code is code else None)
            try:
                return real(*args)
            finally:
                sys.settrace(tracer)

        return run


def _line_in(work: Any, code: CodeType | None) -> int | None:
    """Where this code waits, below any decorators."""
    while work is not None and getattr(work, "cr_code", None) is not code:
        work = getattr(work, "cr_await", None)
    return work.cr_frame.f_lineno if work else None


def _where_to_cancel(
    activity: Any, *, is_async: bool
) -> tuple[CodeType | None, Callable[[int | None], bool]]:
    """The activity's own code, and a test for its lines."""
    function = inspect.unwrap(activity if inspect.isroutine(activity) else activity.__call__)
    code = getattr(function, "__code__", None)
    try:
        lines, first = inspect.getsourcelines(function)
        tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    except (OSError, TypeError, SyntaxError):
        return code, lambda _: True
    catching = _CATCH_A_CANCELLATION if is_async else _CATCH_ONE_IN_A_THREAD
    inner = [
        node
        for block in ast.walk(tree)
        if isinstance(block, ast.Try | ast.With) and _caught_by(block) & catching
        for statement in block.body
        for node in ast.walk(statement)
        if isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith if is_async else ast.Call)
    ]
    guarded = {n for node in inner for n in range(node.lineno, (node.end_lineno or 0) + 1)}
    listens = not _ASK_ABOUT_SHUTDOWN.isdisjoint(_names_in(tree))
    return code, lambda line: line in guarded or not (guarded or listens)


def _caught_by(block: ast.Try | ast.With) -> set[str]:
    """The names in its `except` clauses, or in a `with` such as `suppress(...)`."""
    if isinstance(block, ast.With):
        parts = [item.context_expr for item in block.items]
    else:
        parts = [handler.type or ast.Name("BaseException") for handler in block.handlers]
    return _names_in(*parts)


def _names_in(*parts: ast.AST) -> set[str]:
    nodes = (node for part in parts for node in ast.walk(part))
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in nodes}
