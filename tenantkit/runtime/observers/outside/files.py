"""The hook for files that an activity opens for writing."""

from __future__ import annotations

import io
import os
import stat
from typing import Any

from tenantkit.runtime.observers.origins import current_origin
from tenantkit.runtime.observers.outside.calls import Hooks, Wrapped, begin, is_observed


def around_open(opening: Wrapped, _: Any, args: Any, options: Any) -> Any:
    """The hook goes on the file's lowest layer. On the top one, it would keep the file open."""
    __tracebackhide__ = True
    file = opening(*args, **options)
    if not is_observed():
        return file
    buffer = getattr(file, "buffer", file)
    raw: Any = getattr(buffer, "raw", buffer)
    is_new = isinstance(raw, io.FileIO) and "write" not in vars(raw)
    if is_new and raw.writable() and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
        _watch(raw)
    return file


def _watch(raw: Any) -> None:
    name = "(unnamed)" if isinstance(raw.name, int) else os.path.abspath(os.fsdecode(raw.name))
    url = f"file:///{name.replace(os.sep, '/').lstrip('/')}"
    outgoing, write = begin("file", url, "append" if "a" in raw.mode else "write"), raw.write

    def write_and_note(data: Any) -> Any:
        count = write(data)
        origin = current_origin()
        if origin is None or origin.attempt is not outgoing.origin.attempt:
            # The file is shared, and its buffer does not say who wrote what.
            outgoing.is_read = False
            del raw.write
        else:
            outgoing.add(memoryview(data).cast("B")[:count])
        return count

    raw.write = write_and_note


HOOKS: Hooks = {"io": {"open": around_open}, "aiofiles.threadpool": {"sync_open": around_open}}
