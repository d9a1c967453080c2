"""Refusing a suite's misspelt setting, which would otherwise do nothing."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Iterator


def misspelt_settings(suite: type) -> Iterator[str]:
    """A message for each attribute of a subclass whose name is close to an unset setting's."""
    ours = [base for base in suite.__mro__ if base.__module__.startswith("tenantkit.")]
    known = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    given = {name for base in suite.__mro__ if base not in ours for name in vars(base)}
    for name in sorted(name for name in given - known if not name.startswith(("_", "test"))):
        is_method = inspect.isfunction(getattr(suite, name))
        unset = [
            setting
            for setting in known - given
            if inspect.isfunction(getattr(suite, setting, None)) == is_method
        ]
        for setting in difflib.get_close_matches(name.lower(), unset, n=1, cutoff=0.85):
            yield f"`{name}` is not a setting of the suite: did you mean `{setting}`?"
