"""The loan platform's groups of tests, each against the time that it should take."""

from __future__ import annotations

from benchmarks.timing import Row, pytest_seconds

_GROUPS = {
    "path": (["tests/loan/test_paths.py"], 5),
    "resume": (["tests/loan/test_resume.py", "-k", "not chaos"], 10),
    "chaos": (["tests/loan", "-k", "chaos"], 60),
}


def measure() -> list[Row]:
    """One row a group."""
    return [
        (
            f"the loan platform's {name} tests, against their aim",
            pytest_seconds(arguments),
            aim,
            "s",
        )
        for name, (arguments, aim) in _GROUPS.items()
    ]
