"""Files that are copied, moved, linked, deleted or mapped into memory, and so not written to.

Python's audit events tell of these, by whatever name or reference a function is called. An event
comes before its call, so what is about to fail is left out by looking.
"""

from __future__ import annotations

import functools
import mmap
import operator
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tenantkit.runtime.observers.outside import programs
from tenantkit.runtime.observers.outside.calls import (
    Call,
    Recorder,
    hook,
    mark_unread,
    observed_origin,
)
from tenantkit.runtime.observers.outside.files import (
    LOGGERS,
    TOOLS,
    add_contents,
    begin_file,
    is_copying,
    is_writable,
    path_of,
    read_whole,
)
from tenantkit.runtime.observers.patches import caller, package_of
from tenantkit.runtime.observers.stores.files import UNNAMED


def _absolute(path: Any, folder: int = -1) -> str:
    return os.path.abspath(os.path.join(path_of(folder) if folder >= 0 else "", os.fsdecode(path)))


def _arrives(call: Call, operation: str, source: str, target: str) -> None:
    # A log that is rotated holds every tenant's lines, and each has been judged already.
    if package_of(caller()) in (*LOGGERS, *TOOLS) or not os.path.isdir(os.path.dirname(target)):
        return
    inner = (os.path.join(top, name) for top, _, names in os.walk(source) for name in names)
    for path in sorted(inner) if os.path.isdir(source) else [source]:
        add_contents(begin_file(call, target + path.removeprefix(source), operation), path)
        if operation == "move":
            _leaves(call, path)


def _leaves(call: Call, path: str) -> None:
    """What it held says whose it was."""
    if os.path.isfile(path) and package_of(caller()) not in (*LOGGERS, *TOOLS):
        outgoing = begin_file(call, path, "delete")
        if not os.path.islink(path):
            with suppress(OSError):
                read_whole(path, outgoing.receive)


def _renamed(call: Call, operation: str = "move") -> None:
    source, target = _absolute(*call.args[::2]), _absolute(*call.args[1::2])
    try:
        is_possible = os.lstat(source).st_dev == os.stat(os.path.dirname(target)).st_dev
    except OSError:
        return
    if is_possible and (operation == "move" or not os.path.lexists(target)):
        _arrives(call, operation, source, target)


def _symlinked(call: Call) -> None:
    link = _absolute(*call.args[1:])
    if not os.path.lexists(link) and not is_copying(call):
        _arrives(call, "link", os.path.join(os.path.dirname(link), os.fsdecode(call.args[0])), link)


def _mapped(call: Call) -> None:
    descriptor, _, access, _ = call.args
    if descriptor >= 0 and access in (mmap.ACCESS_DEFAULT, mmap.ACCESS_WRITE):
        path = path_of(descriptor)
        is_memory = path.startswith("/dev/") or path.endswith(UNNAMED)
        if is_writable(descriptor) and not is_memory:
            mark_unread(begin_file(call, path), "it is written through mmap")


def _copied(call: Call) -> None:
    """Each system has its own way to copy, so the copy is read once it is there."""
    target = _absolute(call.argument(1, "dst"))
    call.succeeded = lambda _: _arrives(call, "copy", target, target)


hook("shutil", {"copyfile": _copied})
_EVENTS: dict[str, Recorder] = {
    "os.rename": _renamed,
    "os.remove": lambda call: _leaves(call, _absolute(*call.args)),
    "os.link": functools.partial(_renamed, operation="link"),
    "os.symlink": _symlinked,
    "mmap.__new__": _mapped,
    **programs.EVENTS,
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS and (origin := observed_origin()):
        call = Call("os", origin, None, args, {})
        call.start(_EVENTS[event])
        call.end()


@functools.cache
def _audit_hook() -> Any:
    switch = functools.partial(operator.is_)
    sys.addaudithook(switch)
    return switch


@contextmanager
def auditing() -> Iterator[None]:
    """An audit hook cannot be removed, so afterwards it is turned into an idle builtin."""
    _audit_hook().__setstate__((_audit, (), None, None))
    try:
        yield
    finally:
        _audit_hook().__setstate__((operator.is_, (), None, None))
