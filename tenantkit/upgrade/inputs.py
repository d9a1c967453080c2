"""What a run of pytest depended on, outside the copy that it ran in."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

ALL_VARIABLES = "*"
"""Among the variables: something went through the whole environment, as settings libraries do."""


@dataclass
class Inputs:
    """Only names and paths, never a variable's value."""

    variables: set[str] = field(default_factory=set)
    """Those that were looked up, whether or not they were set."""
    files: set[str] = field(default_factory=set)
    """The interpreter, and the modules that were imported."""
    folders: set[str] = field(default_factory=set)
    """The import path."""

    def add(self, saved: dict[str, Any]) -> None:
        """Take in others, given as parsed JSON."""
        for name, values in vars(self).items():
            values.update(saved[name])

    def as_json(self) -> str:
        """In a fixed order."""
        return json.dumps({name: sorted(values) for name, values in vars(self).items()})
