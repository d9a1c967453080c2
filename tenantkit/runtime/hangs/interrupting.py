"""Running a function in the main thread, wherever that waits."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import FrameType

from tenantkit.runtime.state.shared import shared

Interruption = Callable[[FrameType | None], None]
_interruptions: list[Interruption] = []


@contextmanager
def interruptible() -> Iterator[Callable[[Interruption], None]]:
    """Gives a way for another thread to run a function in this one, wherever this one waits.

    Only a signal can do that, so outside the main thread it does nothing.
    """
    own = threading.get_ident()
    can_interrupt = own == threading.main_thread().ident and hasattr(signal, "pthread_kill")

    def run_there(interruption: Interruption) -> None:
        if can_interrupt:
            _interruptions[:] = [interruption]
            signal.pthread_kill(own, signal.SIGUSR2)

    with _handling_the_signal() if can_interrupt else nullcontext():
        yield run_there


@shared
def _handling_the_signal() -> Iterator[None]:
    def handle(_: int, frame: FrameType | None) -> None:
        if _interruptions:
            _interruptions.pop()(frame)

    previous = signal.signal(signal.SIGUSR2, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR2, previous or signal.SIG_DFL)
