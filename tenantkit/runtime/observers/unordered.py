"""Noticing workflow code that uses the parts of asyncio which keep their tasks in a set.

The SDK's sandbox warns of these or refuses them, but only in the modules that it reloads, and its
warning names no line of the user's. Each of them asks the workflow's own event loop for a future or
a task, so they are seen there, and neither asyncio nor the warning filters are changed.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FrameType

from temporalio import workflow

from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.sdk.private import LOOP_FUNCTION
from tenantkit.sdk.source_lines import Line, LineFinder, format_line, is_projects

ADVICE = {
    "wait": "use workflow.wait, which returns lists",
    "as_completed": "use workflow.as_completed",
    "TaskGroup": "use asyncio.gather, and cancel the tasks in a fixed order",
}
"""By the name in asyncio."""
_CALL_OF = {name: name for name in ADVICE} | {"_AsCompletedIterator": "as_completed"}


class UnorderedCalls:
    """For one instance of a workflow."""

    def __init__(self, run: LiveRun, finder: LineFinder, warn: Callable[[Finding], None]) -> None:
        self._run = run
        self._finder = finder
        self._warn = warn
        self._seen: set[tuple[str, Line | None]] = set()

    def see(self, frame: FrameType | None) -> None:
        """Look at the code that asks the event loop for a future or a task."""
        call = None
        while frame and str(frame.f_globals.get("__name__")).startswith("asyncio."):
            call = _CALL_OF.get(frame.f_code.co_qualname.partition(".")[0], call)
            frame = frame.f_back
        if call is None or frame is None or workflow.unsafe.is_sandbox_unrestricted():
            return
        # A library answers for its own uses. The loop is the caller if the call is a whole task.
        if not is_projects(frame.f_code.co_filename) and frame.f_code.co_name != LOOP_FUNCTION:
            return
        line = _line_of(call, self._finder.current())
        if (call, line) not in self._seen:
            self._seen.add((call, line))
            self._warn(self._finding(call, line))

    def _finding(self, call: str, line: Line | None) -> Finding:
        run = self._run
        return Finding(
            "replay/unordered-call",
            f"{run.workflow_type} uses asyncio.{call}, which keeps its tasks in a set, so a replay "
            "may take them in another order",
            severity="warning",
            places=(Place("found", run.workflow_id, run.run_id),),
            location=format_line(line),
            likely=ADVICE[call],
        )


def _line_of(call: str, running: Line | None) -> Line | None:
    """A group or an iterator is made some lines above the one that first needs the event loop."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename, frame.f_lineno) != running:
        frame = frame.f_back
    if frame is None or running is None:
        return running
    above = (line for line in _lines_naming(frame.f_code, call) if line <= running[1])
    return running[0], max(above, default=running[1])


@functools.lru_cache(maxsize=256)
def _lines_naming(code: CodeType, name: str) -> list[int]:
    named = (one.positions for one in dis.get_instructions(code) if one.argval == name)
    return [place.lineno for place in named if place and place.lineno]
