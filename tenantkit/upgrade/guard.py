"""A program that runs a command, and kills all that it started when it ends or stdin closes.

The pipe on stdin closes however our parent ends, even by SIGKILL. It is run by its path, and needs
only the standard library.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

CANNOT_RUN = 127
_PR_SET_CHILD_SUBREAPER = 36


def main(command: Sequence[str]) -> int:
    """Return the command's exit status, as a shell would give it."""
    if sys.platform == "linux":
        # Orphans become our children, even those that have left the process group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        sys.stderr.write(f"cannot run {command[0]}: {error.strerror}\n")
        return CANNOT_RUN
    signal.signal(signal.SIGTERM, lambda *_: _kill(child))
    threading.Thread(target=_kill_when_stdin_closes, args=[child], daemon=True).start()
    if os.name != "posix":
        return child.wait()
    # Orphans are reaped as they end, or a test that waits for one to go would wait for ever.
    while (ended := os.wait())[0] != child.pid:
        pass
    status = child.returncode = os.waitstatus_to_exitcode(ended[1])
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    while [orphan for orphan in _children() if _killed(orphan)]:
        pass
    return status if status >= 0 else 128 - status


def _kill_when_stdin_closes(child: subprocess.Popen[bytes]) -> None:
    os.read(0, 1)
    _kill(child)


def _kill(child: subprocess.Popen[bytes]) -> None:
    # Unlike `child.kill()`, this cannot take the status from the main thread.
    with contextlib.suppress(OSError):
        os.kill(child.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def _children() -> Iterator[int]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(process.name)


def _killed(child: int) -> bool:
    try:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    except OSError:  # It belongs to another user, as under sudo.
        return False
    return True


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
