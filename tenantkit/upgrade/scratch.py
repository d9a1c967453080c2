"""A temporary folder that is removed even when the command is told to stop."""

from __future__ import annotations

import contextlib
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

_STOPS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Within, a signal to stop unwinds the stack, and exits with 128 plus its number."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1 and not is_removing:  # Nothing may cut the clean-up short.
            sys.exit(128 + number)

    is_removing = False
    with (
        _handling(stop),
        tempfile.TemporaryDirectory(prefix="tenantkit-", ignore_cleanup_errors=True) as folder,
    ):
        try:
            yield Path(folder).resolve()
        finally:
            is_removing = True
    if received:
        sys.exit(128 + received[0])


@contextlib.contextmanager
def _handling(handler: Callable[[int, object], None]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for number in _STOPS if threading.current_thread() is threading.main_thread() else ():
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
