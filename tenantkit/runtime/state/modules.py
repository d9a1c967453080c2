"""What cases leave in the platform's modules and environment, which outlasts their scenario."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tenantkit.sdk.source_lines import code_of, is_projects

_Path = tuple[Any, ...]
"""A module's name, and then each key or attribute on the way to a variable."""

_UNSET = object()
_EMPTY_CACHE = object()
_CACHED_FUNCTION = type(functools.cache(id))
_MOST_VARIABLES = 20_000
_LARGEST_HOLDER = 1000
_MOST_SEARCHED = 20_000
# A logger or a client refers to what the whole process has logged or sent.
_LEAD_EVERYWHERE = ("logging", "structlog", "loguru", "temporalio")

_originals: dict[_Path, object] = {}
"""What each variable was before a case first changed it. Like them, it is the process's."""


@contextlib.contextmanager
def noting_changes(activities: Iterable[Callable[..., Any]]) -> Iterator[None]:
    """Wrap a scenario's cases, but not its world. It changes nothing."""
    before = list(_holders({step.__module__ for step in activities}))
    empty = [
        ((*path, name), value)
        for path, _, variables in before
        for name, value in variables.items()
        if type(value) is _CACHED_FUNCTION and not _is_filled(value)
    ]
    try:
        yield
    finally:
        for path, holder, variables in before:
            for name, value in dict(_variables(holder)).items():
                old = variables.get(name, _UNSET)
                is_same = value is old or (type(value) is type(old) is str and value == old)
                if not (is_same or _is_special(name) or issubclass(type(value), ModuleType)):
                    _originals.setdefault((*path, name), old)
        _originals.update({path: _EMPTY_CACHE for path, cached in empty if _is_filled(cached)})


def is_left_behind(is_wanted: Callable[[str], bool]) -> bool:
    """Whether something that cases have left holds such a text."""
    return any(_holds(value, is_wanted) for *_, value, _ in _changed())


def variables_holding(activity: Callable[..., Any], is_wanted: Callable[[str], bool]) -> list[str]:
    """The variables that hold such a text, of those that the activity or what it calls names.

    They are given as `module.name` or `Class.name`, and as `Class().name` for an instance's.
    """
    owner = getattr(activity, "__self__", None)
    holders = [
        (holder, variables)
        for path, holder, variables in _holders([activity.__module__], owner)
        if not issubclass(type(holder), dict) and path != ("os", "environ")
    ]
    names = _names_used(activity, [variables for _, variables in holders])
    # An object of the project's is named by its own variable, and not by what refers to it.
    walked = {id(holder) for holder, _ in holders}
    found = (
        f"{_name_of(holder)}.{name}"
        for holder, variables in holders
        for name, value in variables.items()
        if name in names and id(value) not in walked
        if not str(type(value).__module__).startswith(_LEAD_EVERYWHERE) and _holds(value, is_wanted)
    )
    return list(dict.fromkeys(found))


def _names_used(function: object, namespaces: list[dict[Any, Any]]) -> set[str]:
    """In its code, and in each of the project's functions that has one of those names."""
    names: set[str] = set()
    waiting = [code_of(function)]
    while waiting:
        if (code := waiting.pop()) and is_projects(code.co_filename):
            new = set(code.co_names) - names
            names |= new
            waiting += (part for part in code.co_consts if type(part) is CodeType)
            values = (space[name] for space in namespaces for name in new & space.keys())
            called = (v.__func__ if type(v) in (classmethod, staticmethod) else v for v in values)
            waiting += (code_of(one) for one in called if type(one) is FunctionType)
    return names


def _name_of(holder: Any) -> str:
    is_named = issubclass(type(holder), type | ModuleType)
    return str(holder.__name__) if is_named else f"{type(holder).__name__}()"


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
            elif type(value) is _CACHED_FUNCTION and _holds(value, is_wanted):
                value.cache_clear()
        yield


def _changed() -> Iterator[tuple[Any, Any, Any, object]]:
    """Each holder and name, with the value that it has and the one that it had."""
    for (module, *way, name), original in list(_originals.items()):
        holder: Any = sys.modules.get(module)
        for part in way:
            holder = _variables(holder).get(part)
        if (value := _variables(holder).get(name, _UNSET)) is not _UNSET:
            yield holder, name, value, original


def _holders(
    modules: Iterable[str], instance: object = None
) -> Iterator[tuple[_Path, Any, dict[Any, Any]]]:
    """The modules, and the project's dicts, classes and objects in them, the nearest first."""
    waiting: deque[tuple[_Path, Any]] = deque([(("os", "environ"), os.environ)])
    waiting += (((name,), sys.modules[name]) for name in modules if name in sys.modules)
    waiting += (((), one) for one in (instance, type(instance)) if instance is not None)
    seen, count = {id(holder) for _, holder in waiting}, 0
    while waiting and count < _MOST_VARIABLES:
        path, holder = waiting.popleft()
        if len(_variables(holder)) > _LARGEST_HOLDER:
            continue
        variables = dict(_variables(holder))
        count += len(variables)
        yield path, holder, variables
        for name, value in variables.items():
            for found in () if _is_special(name) else _holders_behind((*path, name), value):
                if id(found[1]) not in seen:
                    seen.add(id(found[1]))
                    waiting.append(found)


def _holders_behind(path: _Path, value: Any) -> Iterator[tuple[_Path, Any]]:
    # isinstance() would wake a lazy object, through its `__class__`.
    kind = type(value)
    if issubclass(kind, dict):
        yield path, value
        return
    is_function = kind in (FunctionType, _CACHED_FUNCTION)
    defined = value if is_function or issubclass(kind, type) else kind
    name = value.__name__ if kind is ModuleType else getattr(defined, "__module__", "")
    file = _variables(sys.modules.get(name)).get("__file__")
    if isinstance(file, str) and is_projects(file):
        yield (name,), sys.modules[name]
        if not is_function and kind is not ModuleType:
            yield path, value


def _variables(holder: Any) -> Mapping[Any, Any]:
    if issubclass(type(holder), dict) or holder is os.environ:
        return holder  # type: ignore[no-any-return]
    try:
        return object.__getattribute__(holder, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _assign(holder: Any, name: Any, value: object) -> None:
    if not issubclass(type(holder), type):
        variables: Any = _variables(holder)
        if value is _UNSET:
            variables.pop(name, None)
        else:
            variables[name] = value
    elif value is _UNSET:
        delattr(holder, name)
    else:
        setattr(holder, name, value)


def _is_special(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__")


def _is_filled(cached: Any) -> bool:
    return bool(cached.cache_info().currsize)


def _holds(value: object, is_wanted: Callable[[str], bool]) -> bool:
    texts = map(_text_of, islice(_within(value), _MOST_SEARCHED))
    return any(map(is_wanted, filter(None, texts)))


def _text_of(value: Any) -> str:
    kind = type(value)
    if kind is bytes:
        return str(value, errors="replace")
    # libpq keeps a login where the garbage collector does not see it.
    is_libpq = str(kind.__module__).startswith("psycopg") and kind.__name__.lower().endswith(
        "connection"
    )
    return value if kind is str else repr(value) if is_libpq else ""


def _within(value: object) -> Iterator[Any]:
    waiting, seen = deque([value]), {id(value)}
    while waiting:
        yield (one := waiting.popleft())
        if not issubclass(type(one), type | ModuleType | FunctionType):
            waiting += (new := [part for part in gc.get_referents(one) if id(part) not in seen])
            seen.update(map(id, new))
