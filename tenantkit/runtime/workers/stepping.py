"""Awaiting a coroutine one step at a time, which leaves other tasks alone."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import Any

Step = Callable[[], Any]
"""Runs a coroutine until it next waits."""


class Stepped(Generator[Any, Any, Any]):
    """An awaitable that has `take` run each step of the work."""

    def __init__(
        self, work: Coroutine[Any, Any, Any] | Generator[Any, Any, Any], take: Callable[[Step], Any]
    ) -> None:
        self.cr_await = work
        """Named as on a coroutine, so that a stack can be followed through it."""
        self._take = take

    def __await__(self) -> Generator[Any, Any, Any]:
        return self

    def send(self, value: Any) -> Any:
        return self._take(partial(self.cr_await.send, value))

    def throw(self, *error: Any) -> Any:
        return self._take(partial(self.cr_await.throw, *error))
