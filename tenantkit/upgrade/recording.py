"""The histories that one revision's tests produce, in a folder for each test."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tenantkit.histories.history import History
from tenantkit.histories.store import safe_name, write_history
from tenantkit.model.files import write_file

_INDEX = "test.txt"


@dataclass
class Recorded:
    """What is known of one test, besides its histories."""

    test: str
    """Its id. For histories that were given as files, their path."""
    gap: str = ""
    """Why some of what it would have run is not here."""
    types: dict[str, str] = field(default_factory=dict)
    """By file name, each history's workflow type."""
    starts: int = 0
    """How often it started a workflow."""
    parts: list[str] = field(default_factory=list)
    """Its workers' code, which another test's must also have in order to stand in."""
    activities: list[str] = field(default_factory=list)
    """What its workers had as it first started a workflow."""
    pinned: dict[str, str] = field(default_factory=dict)
    """By workflow type, the worker version that its runs are pinned to."""
    registered: list[str] = field(default_factory=list)
    own_types: list[str] = field(default_factory=list)
    """The workflow types that a test file defines, such as a mock of a child."""
    dropped: list[str] = field(default_factory=list)
    """The signals that its runs never handled."""
    faults: dict[str, list[tuple[str, int | None]]] = field(default_factory=dict)
    """By file name, each finding's code and event when the code that recorded it replays it."""

    @property
    def folder(self) -> str:
        """The name of the folder that holds its histories."""
        digest = hashlib.sha256(self.test.encode(errors="replace")).hexdigest()[:8]
        return f"{safe_name(self.test.rpartition('::')[2])}-{digest}"

    def save(self, recording: Path, histories: Sequence[History] = ()) -> None:
        """Add histories to it, and write it into a recording's folder."""
        for history in histories:
            name = f"{len(self.types) + 1}-{safe_name(history.workflow_type)}.json"
            self.types[name] = history.workflow_type
            write_history(history, recording / self.folder / name, overwrite=True)
        write_file(recording / self.folder / _INDEX, json.dumps(dataclasses.asdict(self)))


class Recording:
    """A folder that the capture plugin has filled."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        indexes = sorted(folder.glob(f"*/{_INDEX}"))
        self.tests = [Recorded(**json.loads(file.read_bytes())) for file in indexes]
        self.files = {
            str(folder / test.folder / name): test for test in self.tests for name in test.types
        }
        """Each history's path, with its test."""

    def faults_of(self, file: str) -> set[tuple[str, int | None]]:
        """What the recording revision's own code gets wrong about a history."""
        return {(code, event) for code, event in self.files[file].faults.get(Path(file).name, ())}
