"""Fifty tests with the harness and its exit checks, against the SDK's documented way."""

from __future__ import annotations

from benchmarks.timing import Row, in_turns


def measure() -> list[Row]:
    """One row."""
    ours, sdk = in_turns(["benchmarks/tests_with_harness.py"], ["benchmarks/tests_with_sdk.py"], 3)
    return [("50 tests with all exit checks, against the SDK with none", ours, sdk, "s")]
