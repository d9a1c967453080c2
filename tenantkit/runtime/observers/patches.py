"""Putting hooks around libraries' functions while scenarios run, and taking them off again."""

from __future__ import annotations

import copy
import ctypes
import functools
import gc
import importlib.util
import inspect
import operator
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, MemberDescriptorType, MethodDescriptorType, ModuleType
from typing import Any, NamedTuple

import wrapt

__tracebackhide__ = True

Wrapped = Callable[..., Any]
Hook = Callable[[Wrapped, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Stands around a function, and gets it, its object, and its arguments."""
Hooks = dict[str, dict[str, Hook]]
"""By module, and then by dotted name in it. `?` ends a name that only some versions have."""

_ABSENT: Any = object()
_IMMUTABLE_TYPE = 1 << 8
# `pickle` looks a function up in the module that defines it.
_DEFINING_MODULES = ("posix", "nt")


class _Method(wrapt.BoundFunctionWrapper):  # type: ignore[misc,type-arg,unused-ignore]
    """It is copied and pickled as the method that it stands for is."""

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self if self._self_instance is None else copy.deepcopy(self.__wrapped__, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_bound = self._self_instance is not None
        return (self.__wrapped__ if is_bound else self._self_parent).__reduce_ex__(protocol)


class _Function(wrapt.FunctionWrapper):  # type: ignore[misc,type-arg,unused-ignore]
    """It is copied and pickled by name, as a function is."""

    __bound_function_wrapper__ = _Method
    _self_name = ""

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pkgutil.resolve_name, (self._self_name,)


class _Patch(NamedTuple):
    owner: Any
    name: str
    original: Any
    wrapper: Any


class Patches:
    """A table of hooks. Each library gets its own when it is imported, and none is imported."""

    def __init__(self, hooks: Hooks) -> None:
        self.moved: dict[str, str] = {}
        """For each module, the first hook whose target is not there."""
        self._hooks = hooks
        self._patches: dict[int, _Patch] = {}
        """By the id of each wrapper."""
        self._aliases = _Aliases(hooks)
        self._is_applied = False
        self._finding = threading.local()
        _tables.append(self)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Have the hooks on. Scenarios that overlap must share one such context."""
        self.remove()
        self.moved.clear()
        self._is_applied = True
        sys.meta_path.insert(0, self)
        try:
            for name in self._hooks:
                self._hook(name, sys.modules.get(name))
            self._aliases.replace({id(p.original): p.wrapper for p in self._of_modules()})
            yield
        finally:
            self._is_applied = False
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            originals = {id(p.wrapper): p.original for p in self._of_modules()}
            self.remove()
            self._aliases.replace(originals)

    def add(self, owner: Any, name: str, hook: Hook, public_name: str = "") -> None:
        """Hook a method of a class, or a function of a module, unless it has the hook already."""
        target = inspect.getattr_static(owner, name)
        if hasattr(type(target), "called"):  # A mock object, through which nothing is sent.
            return
        if id(inspect.unwrap(target, stop=lambda one: id(one) in self._patches)) in self._patches:
            return
        wrapper = _wrapper(target, hook, public_name)
        self._patches[id(wrapper)] = _Patch(owner, name, vars(owner).get(name, _ABSENT), wrapper)
        _set(owner, name, wrapper)

    def remove(self) -> None:
        """Take off each hook that has no mock over it. The others stay, idle, until next time."""
        for key, patch in [] if self._is_applied else list(self._patches.items()):
            if vars(patch.owner).get(patch.name) is patch.wrapper:
                _set(patch.owner, patch.name, patch.original)
                del self._patches[key]

    def _of_modules(self) -> list[_Patch]:
        return [
            patch
            for patch in list(self._patches.values())
            if isinstance(patch.owner, ModuleType) and patch.original is not _ABSENT
        ]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """As an import finder: hook a library that is imported during a scenario."""
        busy = vars(self._finding)
        if name not in self._hooks or name in busy:
            return None
        busy[name] = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            del busy[name]
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, functools.partial(self._hook, name))
        return spec

    def _hook(self, module_name: str, module: object) -> None:
        if not self._is_applied or not isinstance(module, ModuleType):
            return
        for path, hook in self._hooks[module_name].items():
            *parents, name = path.removesuffix("?").split(".")
            try:
                owner = functools.reduce(getattr, parents, module)
                self.add(owner, name, hook, f"{module_name}:{path.removesuffix('?')}")
            except (AttributeError, TypeError):
                if not path.endswith("?"):
                    self.moved.setdefault(module_name, f"{module_name}.{path}")


_tables: list[Patches] = []


def remove_leftovers() -> None:
    """Take off the hooks that a mock covered when its scenario ended, and has now put back."""
    for table in _tables:
        table.remove()


def caller() -> FrameType:
    """The frame that called the function whose hook is running."""
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame) in ("tenantkit", "wrapt"):
        frame = frame.f_back
    return frame


def package_of(frame: FrameType) -> str:
    """The top-level package of a frame's code."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _wrapper(target: Any, hook: Hook, public_name: str) -> Any:
    if isinstance(target, MemberDescriptorType):
        # To its hook, an attribute is a function that gets it, or sets it if given a value.
        def access(self: Any, *value: Any) -> Any:
            def attribute(*new: Any) -> Any:
                return target.__set__(self, *new) if new else target.__get__(self, type(self))

            return hook(attribute, self, value, {})

        return property(access, access, target.__delete__)
    if not isinstance(target, MethodDescriptorType):
        function = _Function(target, hook)
        function._self_name = public_name
        return function

    # wrapt does not find the object in `Class.method(object)` for a method written in C.
    @functools.wraps(target)
    def method(self: Any, /, *args: Any, **options: Any) -> Any:
        # Python 3.12 and 3.13 crash if `__get__` is not given the type.
        return hook(target.__get__(self, type(self)), self, args, options)

    return method


def _set(owner: Any, name: str, value: Any) -> None:
    """Python lets nobody assign to a class that is written in C, so its dictionary is changed.

    A subclass would show in `type(x)`, and would miss every object that exists already.
    """
    is_immutable = isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE
    if not is_immutable:
        return delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
    (members,) = gc.get_referents(vars(owner))
    cached = members.get(name)  # The interpreter's caches hold no reference of their own to it.
    if value is _ABSENT:
        del members[name]
    else:
        members[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    del cached
    return None


class _Aliases:
    """The names that `from os import replace` and the like have made in other modules."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._modules: list[Any] = []
        self._namespaces: list[dict[str, Any]] = []
        self._sizes: list[int] = []
        self._known: dict[tuple[int, int], list[str]] = {}
        """By a namespace's id and size, the names in it that may be aliases."""
        self._found: list[tuple[dict[str, Any], str]] = []

    def replace(self, by_id: dict[int, Any]) -> None:
        if by_id and not self._is_current():
            self._search()
        for members, name in self._found:
            if id(members.get(name)) in by_id:
                members[name] = by_id[id(members[name])]

    def _is_current(self) -> bool:
        """It runs twice a test over thousands of modules, so its loops are all in C."""
        modules = list(sys.modules.values())
        return (
            len(modules) == len(self._modules)
            and all(map(operator.is_, modules, self._modules))
            and list(map(len, self._namespaces)) == self._sizes
        )

    def _search(self) -> None:
        wanted = {path.rstrip("?") for table in self._hooks.values() for path in table}
        modules = sys.modules.copy()
        namespaces = [
            vars(module)
            for title, module in modules.items()
            if type(module) is ModuleType and title not in _DEFINING_MODULES
        ]
        sizes, known = list(map(len, namespaces)), {}
        found: list[tuple[dict[str, Any], str]] = []
        for members, size in zip(namespaces, sizes, strict=True):
            names = self._known.get((id(members), size))
            if names is None:
                names = [name for name, value in list(members.items()) if _name(value) in wanted]
            known[id(members), size] = names
            found += [(members, name) for name in names] if names else ()
        self._modules, self._namespaces = list(modules.values()), namespaces
        self._sizes, self._known, self._found = sizes, known, found


def _name(value: Any) -> str:
    """A function's name. Nothing else is asked for one, since a lazy object would wake."""
    is_function = type(value).__name__ in _FUNCTION_TYPES
    return getattr(value, "__name__", "") if is_function else ""


_FUNCTION_TYPES = {"builtin_function_or_method", "function", "method", _Function.__name__}


class _Loader(wrapt.ObjectProxy):  # type: ignore[misc,type-arg,unused-ignore]
    def __init__(self, loader: Any, then: Callable[[ModuleType], None]) -> None:
        super().__init__(loader)
        self._self_then = then

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.__wrapped__
        self.__wrapped__.exec_module(module)
        self._self_then(module)
