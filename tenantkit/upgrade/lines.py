"""Which lines of some files a replay runs, and which parts of those lines.

coverage.py has no finer unit than the line, so this asks the interpreter itself.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import os
import sys
import threading
from collections.abc import Collection, Iterator
from types import CodeType, FrameType
from typing import Any

Point = int | tuple[int, int]
"""A line that ran, or the line and column of a value that was read."""


class Lines:
    """Traces only the activations of a replay, so no test's or import's lines count."""

    def __init__(self, files: Collection[str]) -> None:
        self._files = files
        self._real = functools.cache(os.path.realpath)
        self._ran: set[tuple[str, Point]] = set()
        self._codes: dict[int, tuple[CodeType, set[int]]] = {}
        """With the offsets that ran. By id, since equal code may be in two files."""

    def tracing(self) -> contextlib.AbstractContextManager[None]:
        """Lasts for one activation, on its thread."""
        return _following(self) if self._files else contextlib.nullcontext()

    def take(self) -> frozenset[tuple[str, Point]]:
        """Each file and point that has run since the last call."""
        ran, codes, self._ran, self._codes = self._ran, self._codes, set(), {}
        for code, offsets in codes.values():
            ran |= {(code.co_filename, point) for point in _reads(code, offsets)}
        return frozenset((self._real(file), line) for file, line in ran)

    def wants(self, code: CodeType) -> bool:
        """Whether it is in one of the files."""
        return self._real(code.co_filename) in self._files

    def note_line(self, code: CodeType, line: int) -> None:
        """A line is about to run."""
        self._ran.add((code.co_filename, line))

    def note_instruction(self, code: CodeType, offset: int) -> None:
        """An instruction is about to run."""
        self._codes.setdefault(id(code), (code, set()))[1].add(offset)


if sys.version_info >= (3, 12):
    _TOOL = 4  # Python reserves it for no kind of tool.

    @contextlib.contextmanager
    def _following(lines: Lines) -> Iterator[None]:
        monitoring, events, thread = sys.monitoring, sys.monitoring.events, threading.get_ident()

        def start(code: CodeType, _: int) -> None:
            if lines.wants(code):
                monitoring.set_local_events(_TOOL, code, events.LINE | events.INSTRUCTION)

        def here(note: Any) -> Any:
            return lambda code, at: note(code, at) if threading.get_ident() == thread else None

        callbacks = {
            events.PY_START: start,
            events.LINE: here(lines.note_line),
            events.INSTRUCTION: here(lines.note_instruction),
        }
        if monitoring.get_tool(_TOOL) is None:
            monitoring.use_tool_id(_TOOL, "tenantkit")
            monitoring.set_events(_TOOL, events.PY_START)
        for event, callback in callbacks.items():
            monitoring.register_callback(_TOOL, event, callback)
        try:
            yield
        finally:
            for event in callbacks:
                monitoring.register_callback(_TOOL, event, None)

else:

    @contextlib.contextmanager
    def _following(lines: Lines) -> Iterator[None]:
        def start(frame: FrameType, event: str, _: object) -> Any:
            frame.f_trace_opcodes = is_wanted = lines.wants(frame.f_code)
            return note if is_wanted else None

        def note(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                lines.note_line(frame.f_code, frame.f_lineno)
            elif event == "opcode":
                lines.note_instruction(frame.f_code, frame.f_lasti)
            return note

        previous = sys.gettrace()
        sys.settrace(start)
        try:
            yield
        finally:
            sys.settrace(previous)


def _reads(code: CodeType, offsets: set[int]) -> Iterator[Point]:
    """Only loads, since a jump may have the position of the code that it skips."""
    prefix = None
    for one in dis.get_instructions(code):
        # An instruction with a prefix may be reported at that prefix's offset.
        has_run = one.offset in offsets or prefix in offsets
        prefix = one.offset if one.opname == "EXTENDED_ARG" else None
        is_read = "LOAD" in one.opname or one.opname == "RETURN_CONST"
        if has_run and is_read and (at := one.positions) and at.lineno:
            yield at.lineno, at.col_offset or 0
