"""What a test changes around its workflows, such as a patched constant, so that replay can follow.

A change is the test's unless it came while workflow code ran, or while the test only waited. Those
are the platform's own, and are just what a replay is there to expose.
"""

from __future__ import annotations

import contextlib
import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

from tenantkit.sdk.source_lines import is_projects

_ABSENT: Any = object()
# Each wait and activation may look at them all, so there is a limit to both.
_MOST_NAMESPACES = 200
_MOST_NAMES = 2000


@dataclass
class _Namespace:
    """A module, class, object or dictionary, as it was last seen."""

    owner: Any
    is_library: bool
    seen: dict[Any, Any]

    @property
    def members(self) -> Any:
        is_mapping = isinstance(self.owner, dict) or self.owner is os.environ
        return self.owner if is_mapping else vars(self.owner)

    def refresh(self) -> None:
        members = self.members
        with contextlib.suppress(KeyError):  # Another thread may take a name from the environment.
            self.seen = members.copy() if len(members) < _MOST_NAMES else self.seen

    def changes(self) -> list[tuple[Any, Any]]:
        """Each name that has another value now, with its old one."""
        old = self.seen
        self.refresh()
        new = self.seen
        is_same = operator.eq if self.owner is os.environ else operator.is_
        if old.keys() == new.keys() and all(map(is_same, old.values(), new.values())):
            return []
        # A library adds names by itself, as its parts are imported.
        names = old.keys() if self.is_library else old.keys() | new.keys()
        found = ((name, old.get(name, _ABSENT), new.get(name, _ABSENT)) for name in names)
        return [
            (name, was)
            for name, was, now in found
            if not (is_same(was, now) or _is_our_hook(was) or _is_our_hook(now))
        ]

    def put(self, name: Any, value: Any) -> None:
        is_class = isinstance(self.owner, type)
        members = self.members
        if value is not _ABSENT:
            setattr(self.owner, name, value) if is_class else members.update({name: value})
        elif name in members:
            delattr(self.owner, name) if is_class else members.pop(name)


class Conditions:
    """Follows what the workflows' modules can reach. Any thread may call its methods."""

    def __init__(self) -> None:
        self.is_followed = False
        """Off where nothing will be replayed."""
        self._lock = threading.RLock()
        self._namespaces: dict[int, _Namespace] = {}
        self._changes: list[tuple[_Namespace, Any, Any]] = []
        self._spans: dict[str, tuple[int, int]] = {}
        """By run id, how many changes came before its first activation, and before its last."""
        self._alone = 0

    def follow(self, workflow: type) -> None:
        """Take in a workflow's class and module, and the project's modules that those use."""
        with self._lock:
            waiting = deque[Any]([workflow, os.environ] if self.is_followed else [])
            most = len(self._namespaces) + _MOST_NAMESPACES
            while waiting and len(self._namespaces) < most:
                owner = waiting.popleft()
                if id(owner) not in self._namespaces:
                    is_library = isinstance(owner, ModuleType) and not _is_projects(owner)
                    self._namespaces[id(owner)] = namespace = _Namespace(owner, is_library, {})
                    namespace.refresh()
                    waiting += () if is_library else _reached_from(owner, namespace.seen)

    @contextlib.contextmanager
    def left_alone(self, is_so: bool = True) -> Iterator[None]:
        """Lasts while the test can change nothing."""
        self._look(begins=is_so)
        try:
            yield
        finally:
            self._look(begins=-is_so)

    @contextlib.contextmanager
    def activating(self, run_id: str, is_live: bool) -> Iterator[None]:
        """Lasts while a run's code runs."""
        with self.left_alone():
            now = len(self._changes)
            if is_live:
                self._spans[run_id] = (self._spans.get(run_id, (now, now))[0], now)
            yield

    def since(self, run_id: str) -> int:
        """The point after which a run saw no more changes. Runs with the same one go together."""
        return self._spans.get(run_id, (0, len(self._changes)))[1]

    def lost_for(self, run_id: str) -> str | None:
        """The name of something that the run saw, and that `restored` cannot give it again."""
        first, last = self._spans.get(run_id, (len(self._changes),) * 2)
        changes = enumerate(self._changes[first:], first)
        lost = (name for n, (space, name, _) in changes if n < last or space.is_library)
        return next(map(str, lost), None)

    @contextlib.contextmanager
    def restored(self, since: int) -> Iterator[None]:
        """Within, the project's values are as they were then. A library's may be in use."""
        with contextlib.ExitStack() as stack:
            for namespace, name, was in reversed(self._changes[since:]):
                if not namespace.is_library:
                    stack.callback(namespace.put, name, namespace.members.get(name, _ABSENT))
                    namespace.put(name, was)
            yield

    def patched(self, since: int) -> list[tuple[Any, str]]:
        """The owner and the name of each value that `restored` puts back."""
        return [(namespace.owner, name) for namespace, name, _ in self._changes[since:]]

    def stop(self) -> None:
        """Take the last look. What a replay changes is not the test's doing."""
        self._look()
        self.is_followed = False

    def _look(self, begins: int = 0) -> None:
        with self._lock:
            was_alone, self._alone = self._alone, self._alone + begins
            namespaces = self._namespaces.values() if self.is_followed else ()
            if not was_alone:
                self._changes += [(space, *one) for space in namespaces for one in space.changes()]
            elif not self._alone:
                for namespace in namespaces:
                    namespace.refresh()


def _is_our_hook(value: object) -> bool:
    return str(getattr(type(value), "__module__", "")).startswith("tenantkit.runtime.observers")


def _is_projects(module: object) -> bool:
    return is_projects(str(getattr(module, "__dict__", {}).get("__file__") or "<"))


def _reached_from(owner: Any, members: Mapping[Any, Any]) -> Iterator[Any]:
    """Only types are asked anything, since a lazy object would wake."""
    if isinstance(owner, type):
        yield from (base for base in owner.__mro__[1:] if _is_projects(_module_of(base)))
        yield from filter(None, [_module_of(owner)])
    if not isinstance(owner, type | ModuleType):
        return
    for name, value in members.items():
        kind = type(value)
        if name.startswith(("__", "@")):
            continue
        if kind in (ModuleType, dict):
            yield value
        elif kind is FunctionType:
            yield from filter(_is_projects, [sys.modules.get(value.__module__)])
        elif issubclass(kind, type):
            yield from [value] if _is_projects(_module_of(value)) else ()
        elif kind.__dictoffset__ and _is_projects(_module_of(kind)):
            yield from (value, kind)


def _module_of(kind: type) -> ModuleType | None:
    return sys.modules.get(getattr(kind, "__module__", ""))
