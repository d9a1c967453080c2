"""A worker process that replays files, and can crash without ending the whole replay."""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from tenantkit.histories.problem import Unreadable
from tenantkit.histories.reader import read_source
from tenantkit.histories.result import HistoryResult
from tenantkit.histories.sources import Source
from tenantkit.model.errors import UsageError
from tenantkit.replay.gate import ReplayGate
from tenantkit.replay.loading import load_worker
from tenantkit.replay.rules import ReplayRules
from tenantkit.sdk.private import UNFINISHED_HANDLERS

_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Share:
    """Every `stride`th history of a file, from `first` on."""

    file: int
    first: int = 0
    stride: int = 1
    left_out: frozenset[int] = frozenset()

    def covers(self, index: int) -> bool:
        """Whether the history with this index in the file belongs to the share."""
        is_in_step = index >= self.first and (index - self.first) % self.stride == 0
        return is_in_step and index not in self.left_out


def serve(
    parent: Connection,
    sources: Sequence[Source],
    worker: Mapping[str, Any],
    rules: ReplayRules,
    from_main_thread: bool,
) -> None:
    """Replay each share that the parent sends, until it sends None.

    The answers are `ready` or `usage` once; then for each share `begin` and `result` per history,
    and `done`.
    """
    _die_with_parent(from_main_thread)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Standard output carries results, so whatever the user's code prints goes to standard error.
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    warnings.filterwarnings("ignore", message=rf"\[{UNFINISHED_HANDLERS}\]")
    logging.getLogger("asyncio").disabled = True  # It quotes the exceptions of abandoned tasks.
    try:
        asyncio.run(_serve(parent, sources, load_worker(worker), rules))
    except UsageError as error:
        parent.send(("usage", str(error)))
    # Threads that the user's code left running must not keep the process alive.
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    os._exit(0)


async def _serve(
    parent: Connection, sources: Sequence[Source], worker: Mapping[str, Any], rules: ReplayRules
) -> None:
    # Each sandbox creates a lot of garbage, so keep the SDK's modules out of collections.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    async with ReplayGate(worker, rules) as gate:
        parent.send(("ready",))
        while share := parent.recv():
            for index, history in read_source(sources[share.file], share.covers):
                if isinstance(history, Unreadable):
                    parent.send(("result", index, history.as_result()))
                    continue
                parent.send(("begin", index, HistoryResult.of(history, "inconclusive", verified=0)))
                parent.send(("result", index, await gate.replay(history)))
                if gate.tainted:
                    # A thread that was left behind may spin, and would slow every later replay.
                    parent.send(("retiring", index))
                    return
            parent.send(("done",))


def _die_with_parent(from_main_thread: bool) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # The kernel's signal works even while code holds the GIL, but follows the starting thread.
    if sys.platform == "linux" and from_main_thread:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent.pid:
            os._exit(1)
        return

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
