"""Reading where other threads are."""

from __future__ import annotations

import gc
import sys
import threading
import traceback
from types import FrameType

_lock = threading.RLock()


def thread_stacks() -> dict[int, list[tuple[FrameType, int]]]:
    """By thread id, each other thread's frames and their lines, innermost first.

    On Python 3.11 a garbage collection in the middle of this lets the other thread run on, and
    the walk then reads freed memory.
    """
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            innermost = sys._current_frames()
            del innermost[threading.get_ident()]
            return {ident: list(traceback.walk_stack(frame)) for ident, frame in innermost.items()}
        finally:
            if was_enabled:
                gc.enable()
