"""Finding the files behind the given paths, and getting their bytes within limits."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tenantkit.histories.problem import ReadError

MAX_BYTES = 256 * 1024 * 1024
"""The limit per file, compressed or not. Temporal's is 50 MB, about triple that as JSON."""

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_GZIP = b"\x1f\x8b"
_MAX_LAYERS = 3
# What people keep beside their histories. Even these are read if they look like one.
_COMPANIONS = frozenset(
    {".csv", ".md", ".py", ".pyc", ".rst", ".toml", ".tsv", ".txt", ".yaml", ".yml"}
)
_OWN_MARKUP = re.compile(
    rb'\s*(?=<).*(<title>tenantkit|name="tenantkit[ -]|<!-- tenantkit)', re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Source:
    """A file, standard input, or a path that gave neither."""

    name: str
    content: bytes | None = field(default=None, repr=False)
    """What a pipe held, since it can be read only once."""
    problem: tuple[str, str] | None = None

    @property
    def size(self) -> int:
        """Its bytes as stored, or 0 if they cannot be had."""
        try:
            return os.path.getsize(self.name) if self.content is None else len(self.content)
        except (OSError, ValueError):
            return 0

    def read(self) -> bytes:
        """The unpacked bytes."""
        if self.problem:
            raise ReadError(*self.problem)
        data = _read_file(self.name) if self.content is None else self.content
        for _ in range(_MAX_LAYERS):
            if len(data) <= MAX_BYTES and data.startswith(_GZIP):
                data = _unpack(data)
        if len(data) > MAX_BYTES:
            raise _too_large()
        return data


def find_sources(paths: Paths, on_skip: Callable[[str], None] | None = None) -> list[Source]:
    """Each file once, sorted by name. `on_skip` gets notes, scripts and our own outputs."""
    found: dict[str, Source] = {}
    outputs: list[str] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(given)
        if os.path.isdir(path):
            inside = list(_walk(os.path.normpath(path), set(), on_skip))
            sources = inside or [Source(path, problem=("none-found", "the folder has no history"))]
        elif os.path.isfile(path) and path != "-":
            if _is_own_output(path):
                outputs.append(path)
                continue
            sources = [Source(path)]
        else:
            sources = [] if os.path.abspath(path) in found else [_stream(path)]
        for source in sources:
            found.setdefault(os.path.abspath(source.name), source)
    if not found:
        return [
            Source(path, problem=("none-found", "it is tenantkit's output")) for path in outputs
        ]
    if on_skip:
        for path in outputs:
            on_skip(path)
    return sorted(found.values(), key=lambda source: source.name)


def _walk(
    folder: str, visited: set[str], on_skip: Callable[[str], None] | None
) -> Iterator[Source]:
    if (real := os.path.realpath(folder)) in visited:
        return
    visited.add(real)
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        yield Source(folder, problem=("cannot-open", f"cannot list the folder: {error.strerror}"))
        return
    for name in names:
        path = os.path.join(folder, name)
        if name.startswith(".") or name == "__pycache__":
            continue
        if os.path.isfile(path):
            if not _is_companion(path) and not _is_own_output(path):
                yield Source(path)
            elif on_skip:
                on_skip(path)
        elif os.path.isdir(path):
            yield from _walk(path, visited, on_skip)
        else:
            yield Source(path, problem=("cannot-open", "it is a broken link, a pipe or a device"))


def looks_like_history(path: str | Path) -> bool:
    """Whether a file begins as a history does in any of its forms, even if it is damaged."""
    head = _head(path) or b""
    text = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    json_array = text.startswith(b"[") and text[1:].lstrip().startswith((b"{", b"["))
    binary = head.startswith(b"\n") and b"\x08" in head[:20]
    return json_array or binary or text.startswith((b"{", _GZIP))


def _is_companion(path: str) -> bool:
    has_suffix = os.path.splitext(path)[1].lower() in _COMPANIONS
    return has_suffix and _head(path) is not None and not looks_like_history(path)


def _is_own_output(path: str) -> bool:
    """A report or JUnit file of ours, or the file that standard output or error goes to."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return True
    return _OWN_MARKUP.match(_head(path) or b"") is not None


def _head(path: str | Path) -> bytes | None:
    try:
        with Path(path).open("rb") as file:
            return file.read(512)
    except OSError:
        return None


def _stream(path: str) -> Source:
    try:
        return Source(
            path, sys.stdin.buffer.read(MAX_BYTES + 1) if path == "-" else _read_file(path)
        )
    except ReadError as error:
        return Source(path, problem=(error.code, str(error)))


def _read_file(path: str) -> bytes:
    try:
        # Opening a named pipe with no writer would otherwise block forever.
        flags = getattr(os, "O_NONBLOCK", 0)
        with open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_BYTES:
                raise _too_large()
            if stat.S_ISREG(status.st_mode):
                return file.read()
            os.set_blocking(file.fileno(), True)
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ReadError("cannot-open", f"cannot open it: {error.strerror}") from None


def _unpack(data: bytes) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while chunk := file.read(1 << 20):
                if unpacked.write(chunk) and unpacked.tell() > MAX_BYTES:
                    raise _too_large("unpacks to")
    except EOFError:
        raise ReadError("cut-off", f"the gzip data ends early, at byte {len(data)}") from None
    except (OSError, zlib.error):
        message = f"the gzip data is damaged after {unpacked.tell()} unpacked bytes"
        raise ReadError("malformed", message) from None
    return unpacked.getvalue()


def _too_large(verb: str = "holds") -> ReadError:
    return ReadError("too-large", f"it {verb} more than the limit of {MAX_BYTES >> 20} MiB")
