"""Hooks for what is written to files, however and whenever they were opened.

A write is heard at the layer that the caller uses. Further down, a buffer has mixed the writers.
"""

from __future__ import annotations

import errno
import functools
import io
import os
import stat
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from tenantkit.runtime.observers.origins import unobserved
from tenantkit.runtime.observers.outside.calls import HOOKS, Call, Recorder, around, hook
from tenantkit.runtime.observers.outside.sockets import sending_on_descriptor
from tenantkit.runtime.observers.outside.tees import as_buffer
from tenantkit.runtime.observers.patches import Wrapped, caller, package_of
from tenantkit.runtime.observers.stores.files import UNNAMED, url_of
from tenantkit.runtime.state.outgoing import Origin, Outgoing

if sys.platform != "win32":
    import fcntl

__tracebackhide__ = True

_CHUNK = 1024 * 1024
LOGGERS = ("logging", "loguru", "structlog")
TOOLS = ("importlib", "_frozen_importlib_external", "_pytest")
_by_file: weakref.WeakKeyDictionary[Any, dict[Origin, Outgoing | None]] = (
    weakref.WeakKeyDictionary()
)
_by_descriptor: dict[tuple[Origin, int, str], Outgoing | None] = {}
_holds_heard_text: weakref.WeakSet[Any] = weakref.WeakSet()
_passing_down = threading.local()
program_of_pipe: dict[int, str] = {}
"""By its inode, the program that reads each pipe."""


def forget() -> None:
    """Drop what was kept for the scenarios that have ended."""
    _by_file.clear()
    _by_descriptor.clear()
    program_of_pipe.clear()


def begin_file(call: Call, path: str, operation: str = "write") -> Outgoing:
    """Report a use of an absolute path."""
    call.refusal = functools.partial(OSError, errno.EIO)
    return call.begin("file", url_of(path), operation)


def begin_run(call: Call, program: str) -> Outgoing:
    """Report data for a program, which is a file on the worker. What it does with it is unseen."""
    outgoing = begin_file(call, program, "run")
    outgoing.is_read = False
    return outgoing


def add_contents(outgoing: Outgoing, *paths: Any) -> None:
    """Record all that files hold as sent."""
    for path in paths:
        read_whole(path, outgoing.add)


def read_whole(path: Any, take: Callable[[bytes], None]) -> None:
    """Pass on all that a regular file holds. Reading a pipe would take its data away."""
    if os.path.isfile(path):
        with unobserved(), open(path, "rb", buffering=0) as file:
            while chunk := file.read(_CHUNK):
                take(chunk)


def path_of(descriptor: int, name: Any = None) -> str:
    """The name that a file was opened by, if that still leads to it, or else the system's."""
    with suppress(OSError, TypeError):
        if os.path.samestat(os.stat(os.fspath(name)), os.fstat(descriptor)):
            return os.path.abspath(os.fsdecode(name))
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    try:
        path = os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return UNNAMED
    is_deleted = os.fstat(descriptor).st_nlink == 0
    return os.path.join(os.path.dirname(path), UNNAMED) if is_deleted else path


def _flags(descriptor: int) -> int:
    return os.O_RDWR if sys.platform == "win32" else fcntl.fcntl(descriptor, fcntl.F_GETFL)


def is_writable(descriptor: int) -> bool:
    """Whether it was opened for writing."""
    return bool(_flags(descriptor) & (os.O_WRONLY | os.O_RDWR))


def _is_console(status: os.stat_result) -> bool:
    """pytest captures the standard streams in files."""
    with suppress(OSError):
        return any(os.path.samestat(status, os.fstat(standard)) for standard in (1, 2))
    return False


def _begin_writes(call: Call, descriptor: int, name: Any = None) -> Outgoing | None:
    status, frame = os.fstat(descriptor), caller()
    if stat.S_ISSOCK(status.st_mode):
        return sending_on_descriptor(call, descriptor)
    if stat.S_ISFIFO(status.st_mode) and status.st_ino in program_of_pipe:
        return begin_run(call, program_of_pipe[status.st_ino])
    writer = package_of(frame)
    is_log = writer in LOGGERS
    if is_log:
        writer = type(frame.f_locals.get("self")).__module__.partition(".")[0]
    if not stat.S_ISREG(status.st_mode) or writer in TOOLS or _is_console(status):
        return None
    appends = _flags(descriptor) & os.O_APPEND
    operation = "log" if is_log else "append" if appends else "write"
    outgoing = begin_file(call, path_of(descriptor, name), operation)
    if operation == "write" and status.st_size:  # It was opened without being emptied.
        outgoing.write = "adds"
    return outgoing


def is_copying(call: Call) -> bool:
    """Whether it is a part of a copy, which is recorded whole."""
    return call.above is not None and call.above.library == "shutil"


# File objects


def _bottom(file: Any) -> Any:
    """What is under a file's text, compression and buffer."""
    for layer in ("buffer", "fileobj", "_fp", "raw"):
        file = getattr(file, layer, file)
    return file


def _write(call: Call) -> None:
    raw = _bottom(call.target)
    if not isinstance(raw, io.FileIO) or raw.closed or not raw.writable() or is_copying(call):
        return
    records = _by_file.setdefault(raw, {})
    if call.origin not in records:
        records[call.origin] = _begin_writes(call, raw.fileno(), getattr(raw, "name", None))
        if len(records) > 1 and (later := records[call.origin]) and later.operation == "write":
            later.write = "adds"  # The earlier writers' data may still be in a buffer.
    if outgoing := records[call.origin]:
        call.outgoing, data = outgoing, call.argument(0)
        call.succeeded = lambda count: outgoing.add(_first(data, count or 0))


def _first(data: Any, count: int) -> Any:
    buffer = as_buffer(data)
    return (bytes(buffer) if isinstance(buffer, memoryview) else buffer or b"")[:count]


_observe_write = around("io", _write)


def _binary_write(write: Wrapped, file: Any, args: Any, options: Any) -> Any:
    # A buffer passes its contents down as a view of no object.
    is_from_buffer = args and type(args[0]) is memoryview and args[0].obj is None
    if is_from_buffer or getattr(_passing_down, "now", False):
        return write(*args, **options)
    return _observe_write(write, file, args, options)


def _passed_down(method: Wrapped, *args: Any, **options: Any) -> Any:
    before, _passing_down.now = getattr(_passing_down, "now", False), True
    try:
        return method(*args, **options)
    finally:
        _passing_down.now = before


def _encoding_write(write: Wrapped, file: Any, args: Any, options: Any) -> Any:
    """For text and for compression, whose data is heard before it changes."""
    if getattr(_passing_down, "now", False):
        return write(*args, **options)
    try:
        is_heard = isinstance(_bottom(file), io.FileIO)
        if is_heard:
            _holds_heard_text.add(file)
    except Exception:
        is_heard = False
    if not is_heard:  # What it is over may write to a file or a socket itself.
        return write(*args, **options)
    return _observe_write(functools.partial(_passed_down, write), file, args, options)


def _text_flush(flush: Wrapped, file: Any, args: Any, options: Any) -> Any:
    """Text is still unheard if its writer took the `write` method before the hook was on."""
    if not isinstance(file, Hashable) or file not in _holds_heard_text:
        return flush(*args, **options)
    _holds_heard_text.discard(file)
    return _passed_down(flush, *args, **options)


def _close(call: Call) -> None:
    """A file that was created or emptied, and never written to."""
    raw = call.target
    if not raw.closed and raw.writable() and raw not in _by_file and not is_copying(call):
        with suppress(OSError):  # Someone has closed its descriptor.
            status = os.fstat(raw.fileno())
            if stat.S_ISREG(status.st_mode) and not status.st_size:
                _begin_writes(call, raw.fileno(), getattr(raw, "name", None))


# Descriptors


def _add_all(outgoing: Outgoing, chunks: Iterable[Any]) -> None:
    for chunk in chunks:
        outgoing.add(chunk)


def _to_descriptor(position: int, name: str, sent: Callable[[Call, int], Any]) -> Recorder:
    """`sent` gives the chunks that a call has written, from how many bytes those were."""

    def record(call: Call) -> None:
        descriptor = call.argument(position, name)
        if is_copying(call):
            return
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) or stat.S_ISFIFO(status.st_mode):
            key = (call.origin, status.st_ino, path_of(descriptor))
            if key not in _by_descriptor:
                _by_descriptor[key] = _begin_writes(call, descriptor)
            outgoing = call.outgoing = _by_descriptor[key]
        else:
            outgoing = _begin_writes(call, descriptor)
        if outgoing:
            call.succeeded = lambda count: _add_all(outgoing, sent(call, count))

    return record


def _from_descriptor(position: int, name: str, offset_at: int, offset_name: str) -> Any:
    def sent(call: Call, count: int) -> Iterator[bytes]:
        source, offset = call.argument(position, name), call.argument(offset_at, offset_name)
        start = os.lseek(source, 0, os.SEEK_CUR) - count if offset is None else offset
        for at in range(start, start + count, _CHUNK):
            with unobserved():
                chunk = os.pread(source, min(_CHUNK, start + count - at), at)
            yield chunk

    return sent


_write_one = _to_descriptor(0, "", lambda call, count: [_first(call.args[1], count)])
_write_many = _to_descriptor(0, "", lambda call, count: [b"".join(call.args[1])[:count]])


hook("io", {"FileIO.close": _close})
HOOKS["io"] |= {
    "TextIOWrapper.write": _encoding_write,
    "TextIOWrapper.flush": _text_flush,
    "TextIOWrapper.tell": _text_flush,
    "BufferedWriter.write": _binary_write,
    "BufferedRandom.write": _binary_write,
    "FileIO.write": _binary_write,
}
for _module, _class in {"gzip": "GzipFile", "bz2": "BZ2File", "lzma": "LZMAFile"}.items():
    HOOKS[_module] = {f"{_class}.write": _encoding_write}
hook(
    "os",
    {
        "write": _write_one,
        "pwrite?": _write_one,
        "writev?": _write_many,
        "pwritev?": _write_many,
        "sendfile?": _to_descriptor(0, "out_fd", _from_descriptor(1, "in_fd", 2, "offset")),
        "copy_file_range?": _to_descriptor(1, "dst", _from_descriptor(0, "src", 3, "offset_src")),
        "splice?": _to_descriptor(1, "dst", _from_descriptor(0, "src", 3, "offset_src")),
    },
)
