"""Which lines of some files a replay runs."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any


class Lines:
    """Traces only the activations of a replay, so no test's or import's lines count."""

    def __init__(self, files: Collection[str]) -> None:
        self._files = files
        self._real = functools.cache(os.path.realpath)
        self._ran: set[tuple[str, int]] = set()

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Lasts for one activation, on its thread."""
        previous = sys.gettrace()
        sys.settrace(self._enter if self._files else previous)
        try:
            yield
        finally:
            sys.settrace(previous)

    def take(self) -> frozenset[tuple[str, int]]:
        """Each file and line that has run since the last call."""
        ran, self._ran = self._ran, set()
        return frozenset((self._real(file), line) for file, line in ran)

    def _enter(self, frame: FrameType, event: str, _: object) -> Any:
        return self._note if self._real(frame.f_code.co_filename) in self._files else None

    def _note(self, frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            self._ran.add((frame.f_code.co_filename, frame.f_lineno))
        return self._note
