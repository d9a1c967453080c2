"""Placeholders for ids that an export lacks, and whether the workflow code used them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from tenantkit.sdk.source_lines import is_users

STAND_INS = {"workflow_id": "unknown-workflow-id", "namespace": "unknown-namespace"}
_INSPECTING = (
    "__contains__ __eq__ __getitem__ __hash__ __iter__ __len__ __ne__ count encode endswith find "
    "index lower partition removeprefix removesuffix replace rfind rpartition rsplit split "
    "startswith upper"
)


@dataclass
class Guess:
    """One field of `workflow.info()` that holds a stand-in."""

    field: str
    read: bool = False
    inspected: bool = False
    """Whether the code took it apart or compared it, and so may have branched on it."""

    @property
    def stand_in(self) -> str:
        """The made-up value."""
        return STAND_INS[self.field]


class _WatchedText(str):
    guess: Guess

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.guess.stand_in,)


def _noting_inspection(name: str) -> Callable[..., Any]:
    def method(self: _WatchedText, *args: Any, **options: Any) -> Any:
        if is_users(sys._getframe(1).f_code.co_filename):
            self.guess.inspected = True
        return getattr(str, name)(self, *args, **options)

    return method


for _name in _INSPECTING.split():
    setattr(_WatchedText, _name, _noting_inspection(_name))


def _noting_reads(field: str) -> Any:
    def read(info: Any) -> str:
        guess = vars(info).get("_guesses", {}).get(field)
        if guess is None or not is_users(sys._getframe(1).f_code.co_filename):
            return str(vars(info)[field])
        guess.read = True
        text = _WatchedText(guess.stand_in)
        text.guess = guess
        return text

    return property(read, lambda info, value: vars(info).update({field: value}))


class _WatchedInfo(workflow.Info):
    workflow_id = _noting_reads("workflow_id")
    namespace = _noting_reads("namespace")


def watched(info: workflow.Info, guesses: list[Guess]) -> workflow.Info:
    """The same info, which marks each guess as the user's code uses it."""
    if not guesses:
        return info
    copy = object.__new__(_WatchedInfo)
    vars(copy).update(vars(info), _guesses={guess.field: guess for guess in guesses})
    return copy
