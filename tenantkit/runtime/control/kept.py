"""Keeping workflows in a worker's memory, although the SDK's cache is off.

A worker can be crashed only with that cache off, and every workflow task then imports the workflow
again and replays it from its start. Here the instance outlives its eviction, and the replay gets
the answers that it gave before. A new worker has kept nothing, so it replays as production would.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tenantkit.sdk.private import (
    Activation,
    Completion,
    empty_completion,
    eviction_in,
    is_for_lack_of_room,
    is_query,
    replays_differently,
    work_in,
)
from tenantkit.unpatched import asyncio


@dataclass
class Kept:
    """A workflow's instance, with each activation's work and its answer."""

    instance: Any
    answers: list[tuple[bytes, bytes]] = field(default_factory=list)
    is_reusable: bool = True


class KeptInstance:
    """Stands between the worker and an instance that an earlier workflow task may have made."""

    def __init__(self, run_id: str, create: Callable[[], Any], kept: dict[str, Kept]) -> None:
        self._run_id = run_id
        self._create = create
        self._all = kept
        self._kept = kept.pop(run_id) if run_id in kept else Kept(create())
        self._position = 0
        self._answered: list[Activation] = []
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kept.instance, name)

    def activate(self, activation: Activation) -> Any:
        kept = self._kept
        if eviction := eviction_in(activation):
            if not (kept.is_reusable and is_for_lack_of_room(eviction)):
                return kept.instance.activate(activation)
            self._all[self._run_id] = kept
            return empty_completion(activation)
        if self._position < len(kept.answers):
            work, answer = kept.answers[self._position]
            if activation.is_replaying and work == work_in(activation):
                self._position += 1
                self._answered.append(activation)
                return Completion.FromString(answer)
            self._start_over()
        return self._run(activation)

    def _run(self, activation: Activation) -> Any:
        kept, work = self._kept, work_in(activation)
        completion = kept.instance.activate(activation)
        if not is_query(activation):
            kept.answers.append((work, completion.SerializeToString()))
            kept.is_reusable &= not replays_differently(activation, completion)
            self._position += 1
        return completion

    def _start_over(self) -> None:
        """The history is not what the instance went through, so a new one replays it."""

        async def create() -> Any:
            return self._create()

        if threading.current_thread() is self._loop_thread:
            instance = self._create()
        else:
            instance = asyncio.run_coroutine_threadsafe(create(), self._loop).result()
        self._kept, self._position = Kept(instance), 0
        for activation in self._answered:
            self._run(activation)
