"""The variables that the platform's code can reach, and which of them hold a text."""

from __future__ import annotations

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

VariablePath = tuple[Any, ...]
"""A module's name, and then each key or attribute on the way to a variable."""

CACHED_FUNCTION = type(functools.cache(id))
_MOST_VARIABLES = 20_000
_LARGEST_HOLDER = 1000
_MOST_SEARCHED = 20_000
# A logger or a client refers to what the whole process has logged or sent.
_LEAD_EVERYWHERE = ("logging", "structlog", "loguru", "temporalio")


def variables_holding(activity: Callable[..., Any], is_wanted: Callable[[str], bool]) -> list[str]:
    """The variables that hold such a text, of those that the activity or what it calls names.

    They are given as `module.name` or `Class.name`, and as `Class().name` for an instance's.
    """
    holders = _holders_of(activity)
    names = _names_used(activity, [variables for _, variables in holders])
    # An object of the project's is named by its own variable, and not by what refers to it.
    walked = {id(holder) for holder, variables in holders if variables}
    found = (
        f"{_name_of(holder)}.{name}"
        for holder, variables in holders
        for name, value in variables.items()
        if name in names and id(value) not in walked
        if not str(type(value).__module__).startswith(_LEAD_EVERYWHERE) and holds(value, is_wanted)
    )
    return list(dict.fromkeys(found))


def names_used_by(activity: Callable[..., Any]) -> set[str]:
    """The names of the variables and attributes in its code, and in what that calls."""
    return _names_used(activity, [variables for _, variables in _holders_of(activity)])


def _holders_of(activity: Callable[..., Any]) -> list[tuple[Any, dict[Any, Any]]]:
    owner = getattr(activity, "__self__", None)
    # It may import a module inside its body, by its full name or from its own package.
    named = getattr(code_of(activity), "co_names", ())
    package = activity.__module__.rpartition(".")[0]
    modules = [activity.__module__, *filter(is_project_module, (package, *named))]
    return [
        (holder, variables)
        for path, holder, variables in holders_from(modules, owner)
        if not issubclass(type(holder), dict) and path != ("os", "environ")
    ]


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


def holders_from(
    modules: Iterable[str], instance: object = None
) -> Iterator[tuple[VariablePath, Any, dict[Any, Any]]]:
    """The modules, and the project's dicts, classes and objects in them, the nearest first."""
    waiting: deque[tuple[VariablePath, Any]] = deque([(("os", "environ"), os.environ)])
    waiting += (((name,), sys.modules[name]) for name in modules if name in sys.modules)
    waiting += (((), one) for one in (instance, type(instance)) if instance is not None)
    seen, count = {id(holder) for _, holder in waiting}, 0
    while waiting and count < _MOST_VARIABLES:
        path, holder = waiting.popleft()
        if len(variables_of(holder)) > _LARGEST_HOLDER:
            continue
        variables = dict(variables_of(holder))
        count += len(variables)
        yield path, holder, variables
        for name, value in variables.items():
            for found in () if is_special(name) else _holders_behind((*path, name), value):
                if id(found[1]) not in seen:
                    seen.add(id(found[1]))
                    waiting.append(found)


def _holders_behind(path: VariablePath, value: Any) -> Iterator[tuple[VariablePath, Any]]:
    # isinstance() would wake a lazy object, through its `__class__`.
    kind = type(value)
    if issubclass(kind, dict):
        yield path, value
        return
    is_function = kind in (FunctionType, CACHED_FUNCTION)
    defined = value if is_function or issubclass(kind, type) else kind
    name = value.__name__ if kind is ModuleType else getattr(defined, "__module__", "")
    if is_project_module(name):
        yield (name,), sys.modules[name]
        if not is_function and kind is not ModuleType:
            yield path, value


def is_project_module(name: str) -> bool:
    """Whether the module of this name is loaded from one of the project's files."""
    file = variables_of(sys.modules.get(name)).get("__file__")
    return isinstance(file, str) and is_projects(file)


def variables_of(holder: Any) -> Mapping[Any, Any]:
    if issubclass(type(holder), dict) or holder is os.environ:
        return holder  # type: ignore[no-any-return]
    try:
        return object.__getattribute__(holder, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def is_special(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__")


def holds(value: object, is_wanted: Callable[[str], bool]) -> bool:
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
