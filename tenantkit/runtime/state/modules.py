"""What cases leave in the platform's modules and environment, which outlasts their scenario."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

from tenantkit.runtime.state.variables import (
    CACHED_FUNCTION,
    VariablePath,
    holders_from,
    holds,
    is_special,
    variables_of,
)

_UNSET = object()
_EMPTY_CACHE = object()

_originals: dict[VariablePath, object] = {}
"""What each variable was before a case first changed it. Like them, it is the process's."""


@contextlib.contextmanager
def noting_changes(activities: Iterable[Callable[..., Any]]) -> Iterator[None]:
    """Wrap a scenario's cases, but not its world. It changes nothing."""
    before = list(holders_from({step.__module__ for step in activities}))
    empty = [
        ((*path, name), value)
        for path, _, variables in before
        for name, value in variables.items()
        if type(value) is CACHED_FUNCTION and not _is_filled(value)
    ]
    try:
        yield
    finally:
        for path, holder, variables in before:
            for name, value in dict(variables_of(holder)).items():
                old = variables.get(name, _UNSET)
                is_same = value is old or (type(value) is type(old) is str and value == old)
                if not (is_same or is_special(name) or issubclass(type(value), ModuleType)):
                    _originals.setdefault((*path, name), old)
        _originals.update({path: _EMPTY_CACHE for path, cached in empty if _is_filled(cached)})


def is_left_behind(is_wanted: Callable[[str], bool]) -> bool:
    """Whether something that cases have left holds such a text."""
    return any(holds(value, is_wanted) for *_, value, _ in _changed())


@contextlib.contextmanager
def as_before_any_case(is_wanted: Callable[[str], bool]) -> Iterator[None]:
    """Put the variables back for a while, as in a new worker process.

    A cached function cannot be filled again, so it is emptied only if it holds such a text.
    """
    with contextlib.ExitStack() as stack:
        for holder, name, value, original in list(_changed()):
            if original is not _EMPTY_CACHE:
                stack.callback(_assign, holder, name, value)
                _assign(holder, name, original)
            elif type(value) is CACHED_FUNCTION and holds(value, is_wanted):
                value.cache_clear()
        yield


def _changed() -> Iterator[tuple[Any, Any, Any, object]]:
    """Each holder and name, with the value that it has and the one that it had."""
    for (module, *way, name), original in list(_originals.items()):
        holder: Any = sys.modules.get(module)
        for part in way:
            holder = variables_of(holder).get(part)
        if (value := variables_of(holder).get(name, _UNSET)) is not _UNSET:
            yield holder, name, value, original


def _assign(holder: Any, name: Any, value: object) -> None:
    if not issubclass(type(holder), type):
        variables: Any = variables_of(holder)
        if value is _UNSET:
            variables.pop(name, None)
        else:
            variables[name] = value
    elif value is _UNSET:
        delattr(holder, name)
    else:
        setattr(holder, name, value)


def _is_filled(cached: Any) -> bool:
    return bool(cached.cache_info().currsize)
