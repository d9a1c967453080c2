"""Hooks for what is read from files. Every file object's data comes through its raw file."""

from __future__ import annotations

import os
import stat
import weakref
from typing import Any

from tenantkit.runtime.observers.origins import current_origin
from tenantkit.runtime.observers.outside.calls import HOOKS, Call, Recorder, around
from tenantkit.runtime.observers.outside.files import TOOLS, begin_file, is_copying, path_of
from tenantkit.runtime.observers.patches import Hook, Wrapped, caller, package_of
from tenantkit.runtime.observers.stores.files import is_a_librarys
from tenantkit.runtime.state.outgoing import Origin, Outgoing

__tracebackhide__ = True

_READ_SOURCE = (*TOOLS, "linecache", "tokenize", "zipimport", "coverage")
_by_file: weakref.WeakKeyDictionary[Any, dict[Origin, Outgoing | None]] = (
    weakref.WeakKeyDictionary()
)
_by_descriptor: dict[tuple[int, int], dict[Origin, Outgoing | None]] = {}


def forget() -> None:
    """Drop what was kept for the scenarios that have ended."""
    _by_file.clear()
    _by_descriptor.clear()


def _begin(call: Call, descriptor: int, name: Any) -> Outgoing | None:
    is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
    if not is_file or is_copying(call) or package_of(caller()) in _READ_SOURCE:
        return None
    path = path_of(descriptor, name)
    return None if is_a_librarys(path) else begin_file(call, path, "read")


def _record_of(call: Call) -> Outgoing | None:
    if (file := call.target) is not None:
        descriptor, records = file.fileno(), _by_file.setdefault(file, {})
    else:
        descriptor = call.args[0]
        records = _by_descriptor.setdefault((descriptor, os.fstat(descriptor).st_ino), {})
    if call.origin not in records:
        records[call.origin] = _begin(call, descriptor, getattr(file, "name", None))
    return records[call.origin]


def _read(call: Call) -> None:
    if outgoing := _record_of(call):
        call.succeeded = outgoing.receive


def _read_into(call: Call) -> None:
    if outgoing := _record_of(call):
        call.succeeded = lambda count: outgoing.receive_into(call.args[0], count)


def _in_activities(recorder: Recorder) -> Hook:
    """Other code may read any tenant's data."""
    observe = around("io", recorder)

    def hook(read: Wrapped, file: Any, args: Any, options: Any) -> Any:
        return observe(read, file, args, options) if current_origin() else read(*args, **options)

    return hook


HOOKS["io"] |= {
    "FileIO.read": _in_activities(_read),
    "FileIO.readall": _in_activities(_read),
    "FileIO.readinto": _in_activities(_read_into),
}
HOOKS["os"] |= dict.fromkeys(("read", "pread?"), _in_activities(_read))
