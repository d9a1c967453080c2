"""Writing a file whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import IO

_OWN_FOLDER = ".tenantkit"

Part = str | bytes | IO[bytes]


def write_file(path: str | os.PathLike[str], *parts: Part, overwrite: bool = True) -> None:
    """Write the parts in turn, text as UTF-8, and make the folder if need be.

    Links are followed, and a file that is replaced keeps its mode. A failure raises `OSError`,
    which is `FileExistsError` if the file may not be overwritten.
    """
    if overwrite and is_stream(path):
        descriptor = _descriptor(path)
        _write(path if descriptor is None else os.dup(descriptor), parts)
        return
    make_folder(Path(path).parent)
    file = Path(os.path.realpath(path))
    exists = os.path.lexists(file)
    if exists and overwrite:
        os.close(os.open(file, os.O_WRONLY))  # A rename would get past a read-only mode.
    partial = file.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        _write_beside(partial, file, parts)
        if overwrite:
            partial.replace(file)
        else:
            _publish_once(partial, file)
    except OSError as error:
        # A file that is mounted by itself, or is in a read-only folder, has to be written in place.
        if not (exists and overwrite and error.errno in (errno.EBUSY, errno.EACCES, errno.EROFS)):
            raise
        _write(file, parts)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether it is a pipe, a device or an open descriptor, where nothing can be taken back."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _descriptor(path) is not None


def make_folder(folder: Path) -> None:
    """Make it and its parents. A `.tenantkit` among them ignores itself in git."""
    folder.mkdir(parents=True, exist_ok=True)
    for parent in (folder, *folder.parents):
        if parent.name == _OWN_FOLDER and not os.path.lexists(parent / ".gitignore"):
            with contextlib.suppress(FileExistsError), (parent / ".gitignore").open("xb") as file:
                file.write(b"# Created by tenantkit.\n*\n")


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """The one that a name such as /dev/stdout stands for, even if it is redirected to a file."""
    file = Path(os.path.abspath(path))
    if file.parent.as_posix() in ("/dev/fd", "/proc/self/fd") and file.name.isdecimal():
        return int(file.name)
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(file.as_posix())


def _write_beside(partial: Path, file: Path, parts: Sequence[Part]) -> None:
    with partial.open("xb") as stream:
        with contextlib.suppress(OSError):  # There may be no file yet, or no right to its owner.
            old = file.stat()
            partial.chmod(stat.S_IMODE(old.st_mode))
            if os.name == "posix":
                os.chown(partial, old.st_uid, old.st_gid)
        _copy(parts, stream)
        stream.flush()
        os.fsync(stream.fileno())


def _write(target: str | os.PathLike[str] | int, parts: Sequence[Part]) -> None:
    with open(target, "wb") as stream:
        _copy(parts, stream)


def _copy(parts: Sequence[Part], stream: IO[bytes]) -> None:
    for part in parts:
        if isinstance(part, str | bytes):
            stream.write(part.encode() if isinstance(part, str) else part)
        else:
            part.seek(0)
            shutil.copyfileobj(part, stream)


def _publish_once(partial: Path, file: Path) -> None:
    try:
        os.link(partial, file)  # Unlike a rename, this fails if another process came first.
    except OSError:  # Or the file system has no hard links.
        if os.path.lexists(file):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(file)) from None
        partial.replace(file)


def open_log(path: Path) -> IO[bytes]:
    """A scratch file that another process reads while it grows, and so cannot be written whole."""
    return path.open("ab", buffering=0)
