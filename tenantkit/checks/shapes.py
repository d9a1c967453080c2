"""Tests of the values that an adapter gives, for the topics' validation."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import Any


def is_list(value: object) -> bool:
    """Whether it is a list or the like, and so not a lone string."""
    return isinstance(value, list | tuple | set | frozenset)


def are_names(steps: Any) -> bool:
    """Whether it lists at least one step, and no predicate."""
    return is_list(steps) and bool(steps) and all(isinstance(step, str) for step in steps)


def length_problems(name: str, length: object) -> Iterator[str]:
    """A length of time may be None, or above zero."""
    if length is not None and not (isinstance(length, timedelta) and length > timedelta(0)):
        yield f"`{name}` must be a timedelta above zero"
