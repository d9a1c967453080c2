"""Timing whole pytest runs."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).parent.parent
Row = tuple[str, float, float, str]
"""A label, our figure, the baseline's figure, and their unit."""


def pytest_seconds(arguments: Sequence[str], folder: Path = ROOT) -> float:
    """The wall time of one passing run, start-up included."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - began


def in_turns(
    ours: Sequence[str], baseline: Sequence[str], rounds: int, folder: Path = ROOT
) -> tuple[float, float]:
    """The medians of two runs that take turns, so that a busy spell hits both."""
    pairs = [
        (pytest_seconds(ours, folder), pytest_seconds(baseline, folder)) for _ in range(rounds)
    ]
    return statistics.median(p[0] for p in pairs), statistics.median(p[1] for p in pairs)
