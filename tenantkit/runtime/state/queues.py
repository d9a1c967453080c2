"""Which task queues have a worker."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

TaskKind = Literal["workflow", "activity", "nexus"]


@dataclass(frozen=True, kw_only=True)
class Queues:
    """At one moment. A queue is given by its namespace and its name."""

    polled: frozenset[tuple[str, str, TaskKind]] = frozenset()
    down: frozenset[tuple[str, str]] = frozenset()
    saturated: frozenset[tuple[str, str]] = frozenset()
    """Those whose workers' activity slots are all taken by attempts that wait on the harness."""
    external: tuple[str, ...] = ()
    """Globs of the queues that workers in another process poll."""
    changing: bool = False
    """Whether workers are being replaced."""

    def is_external(self, queue: str) -> bool:
        """Whether a worker in another process may poll it."""
        return any(fnmatchcase(queue, glob) for glob in self.external)

    def state(
        self, namespace: str, queue: str, kind: TaskKind
    ) -> Literal["polled", "down", "unpolled"]:
        """`down` is an outage that the test declared; `unpolled` is a mistake."""
        if (namespace, queue, kind) in self.polled or self.changing or self.is_external(queue):
            return "polled"
        return "down" if (namespace, queue) in self.down else "unpolled"
