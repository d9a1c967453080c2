"""What `upgrade-check` asks of its replay plugin, and what it gets back."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tenantkit.histories.result import HistoryResult
from tenantkit.model.files import open_log, write_file
from tenantkit.replay.rules import ReplayRules
from tenantkit.upgrade.lines import Point


@dataclass(frozen=True)
class Plan:
    """What to replay."""

    recording: Path
    rules: ReplayRules
    traced: frozenset[str]
    """The files in which to note the lines that run."""
    answers: Path
    """Where each `Replayed` goes as soon as it is known."""


@dataclass(frozen=True)
class Replayed:
    """One history's outcome. An inconclusive result with no finding found no worker."""

    result: HistoryResult
    lines: frozenset[tuple[str, Point]] = frozenset()
    is_pinned: bool = False
    """Whether the run stays on an older worker version, and so was not replayed."""

    def append_to(self, file: Path) -> None:
        """Add it to the answers."""
        with open_log(file) as stream:
            stream.write(pickle.dumps(self))


class Answers:
    """Reads them while they are being written."""

    def __init__(self, file: Path) -> None:
        write_file(file, "")
        self._file = file
        self._position = 0

    def new(self) -> Iterator[Replayed]:
        """Those that have been written whole since the last call."""
        with self._file.open("rb") as stream:
            stream.seek(self._position)
            while True:
                try:
                    answer = pickle.load(stream)
                except (EOFError, pickle.UnpicklingError):
                    return
                self._position = stream.tell()
                yield answer
