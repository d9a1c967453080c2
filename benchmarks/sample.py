"""Replaying a few histories of each path, against replaying them all."""

from __future__ import annotations

import asyncio
import tempfile
from pathlib import Path

from benchmarks.replay import folder_of, record, replay_cost
from benchmarks.timing import Row

_PATHS = 20
_COPIES = 300


def measure() -> list[Row]:
    """One row. A path is a number of steps, from 1 to 20."""
    texts = [history.to_json() for history in asyncio.run(record(range(1, _PATHS + 1)))]
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder_of(Path(scratch, "histories"), texts * _COPIES)
        few, whole = replay_cost(folder, "--per-path", "3"), replay_cost(folder)
    label = f"replay 3 a path of {_PATHS * _COPIES} histories, against all"
    return [(label, few.seconds, whole.seconds, "s")]
