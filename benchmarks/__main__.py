"""Prints each figure beside its baseline. Name some of the groups to run only those."""

from __future__ import annotations

import importlib
import subprocess
import sys

GROUPS = (
    "sweeps",
    "replay",
    "sample",
    "harness",
    "disturb",
    "upgrade",
    "startup",
    "scale",
    "timers",
    "observe",
    "searching",
)

chosen = sys.argv[1:] or GROUPS
for group in chosen:
    if group not in GROUPS:
        sys.exit(f"there is no group {group!r}; choose from {', '.join(GROUPS)}")
    if len(chosen) > 1:  # A child's peak memory starts at its parent's, which a group may raise.
        subprocess.run([sys.executable, "-m", "benchmarks", group], check=True)
        continue
    for label, ours, baseline, unit in importlib.import_module(f"benchmarks.{group}").measure():
        figures = f"{ours:8.2f} {unit:<2} {baseline:8.2f} {unit:<2} {ours / baseline:6.2f}x"
        print(f"{label:<62} {figures}", flush=True)
