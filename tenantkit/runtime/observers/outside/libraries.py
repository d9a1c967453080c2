"""Putting the hooks on each library once it is imported. This needs the `observe` extra."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator
from types import ModuleType

import wrapt

from tenantkit.runtime.observers.origins import around_start, around_submit
from tenantkit.runtime.observers.outside import files, http, sockets, sql, sqlite
from tenantkit.runtime.observers.outside.calls import Hooks, listeners
from tenantkit.runtime.observers.protocol import Report
from tenantkit.sdk.private import wrap_builtin

HOOKS: Hooks = {
    "threading": {"Thread.start": around_start},
    "concurrent.futures.thread": {"ThreadPoolExecutor.submit": around_submit},
    **files.HOOKS,
    **http.HOOKS,
    **sockets.HOOKS,
    **sql.HOOKS,
    **sqlite.HOOKS,
}
_hooked: weakref.WeakSet[ModuleType] = weakref.WeakSet()


@contextlib.contextmanager
def outside_calls(report: Report) -> Iterator[None]:
    """Report activities' requests, statements, files and other connections."""
    install()
    # The hook on a module's import is used up if a workflow's sandbox imports it first.
    for name in HOOKS.keys() & sys.modules.keys():
        _hook(sys.modules[name])
    listeners.append(report)
    try:
        yield
    finally:
        listeners.remove(report)


@functools.cache
def install() -> None:
    """The hooks stay, idle between scenarios: taking them off could undo a mock put over them."""
    sqlite.trace_open_connections()
    wrap_builtin("open", lambda original: wrapt.FunctionWrapper(original, files.around_open))
    for name in HOOKS:
        wrapt.register_post_import_hook(_hook, name)


def _hook(module: ModuleType | None) -> None:
    if module is not None and module not in _hooked:
        _hooked.add(module)
        for name, hook in HOOKS.get(module.__name__, {}).items():
            with contextlib.suppress(AttributeError):  # Its connections are then listed as unread.
                wrapt.wrap_function_wrapper(module, name, hook)
