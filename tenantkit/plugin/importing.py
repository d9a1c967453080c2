"""Importing the rest of tenantkit from the bytecode that was installed with it.

pytest parses and compiles every module of a plugin's package anew, to rewrite assertions that we
do not report through. After each fresh install, as in CI, that takes over a second.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder


class _OwnModules:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("tenantkit.") else None


@contextlib.contextmanager
def without_rewriting() -> Iterator[None]:
    """Within, our modules are found before pytest's import hook sees them."""
    finder = _OwnModules()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]
