"""Which lines of some files a replay runs, and which parts of those lines."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import os
import sys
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

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Lasts for one activation, on its thread."""
        previous = sys.gettrace()
        # Python 3.12 reports no instructions unless some frame has asked before this.
        if self._files and (frame := inspect.currentframe()):
            frame.f_trace_opcodes = True
        sys.settrace(self._enter if self._files else previous)
        try:
            yield
        finally:
            sys.settrace(previous)

    def take(self) -> frozenset[tuple[str, Point]]:
        """Each file and point that has run since the last call."""
        ran, codes, self._ran, self._codes = self._ran, self._codes, set(), {}
        for code, offsets in codes.values():
            ran |= {(code.co_filename, point) for point in _reads(code, offsets)}
        return frozenset((self._real(file), line) for file, line in ran)

    def _enter(self, frame: FrameType, event: str, _: object) -> Any:
        if self._real(frame.f_code.co_filename) not in self._files:
            return None
        frame.f_trace = self._note
        frame.f_trace_opcodes = True
        return self._note

    def _note(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self._ran.add((frame.f_code.co_filename, frame.f_lineno))
        elif event == "opcode":
            self._codes.setdefault(id(frame.f_code), (frame.f_code, set()))[1].add(frame.f_lasti)
        return self._note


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
