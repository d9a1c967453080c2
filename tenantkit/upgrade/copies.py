"""Where a repository and its temporary copies are."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

_VARIABLE = "TENANTKIT_COPIES"


@dataclass(frozen=True)
class Copies:
    """All paths are resolved."""

    root: Path
    """The user's checkout."""
    tested: Path
    """The copy whose tests run."""
    others: tuple[Path, ...] = ()

    @property
    def all(self) -> tuple[Path, ...]:
        """The tested one, and then the others."""
        return self.tested, *self.others

    def moved(self, path: Path) -> Path:
        """The same place in the tested copy, if it is part of the repository at either revision."""
        if path.is_relative_to(self.root) and not path.is_relative_to(self.tested):
            name = path.relative_to(self.root)
            if any(os.path.lexists(copy / name) for copy in self.all):
                return self.tested / name
        return path

    def covers(self, path: Path) -> bool:
        """Whether it is in the tested copy, or that copy stands in for it."""
        return self.moved(path).is_relative_to(self.tested)

    def as_environment(self) -> dict[str, str]:
        """For a plugin that cannot wait for pytest to parse its options."""
        return {_VARIABLE: json.dumps([str(path) for path in (self.root, *self.all)])}

    @staticmethod
    def from_environment() -> Copies:
        """The reverse of `as_environment`."""
        root, tested, *others = map(Path, json.loads(os.environ[_VARIABLE]))
        return Copies(root, tested, tuple(others))
