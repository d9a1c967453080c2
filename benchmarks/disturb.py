"""Fifty tests of the SDK's kind, disturbed and only watched."""

from __future__ import annotations

from benchmarks.timing import Row, in_turns

_TESTS = "benchmarks/tests_with_sdk.py"


def measure() -> list[Row]:
    """One row."""
    ours, watched = in_turns([_TESTS, "--tenantkit-disturb"], [_TESTS, "--tenantkit-watch"], 3)
    return [("50 tests disturbed, against the same watched", ours, watched, "s")]
