"""A call that is leaving an activity, as its library shows it. It may still hold credentials."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from tenantkit.model.outside import OutsideKind
from tenantkit.runtime.state.attempts import Attempt

MOST_SEARCHED = 8 * 1024 * 1024
"""The bytes of one body or file that are searched for canaries."""


class Origin(NamedTuple):
    """The attempt that some code works for."""

    attempt: Attempt
    helper: object = None
    """The task or thread that the attempt started, if the code runs in one."""

    @property
    def tenant(self) -> str | None:
        """A helper that outlives its attempt, such as a batcher, may serve every tenant."""
        is_own = self.helper is None or self.attempt.helpers.get(self.helper)
        return self.attempt.call.tenant if is_own else None


@dataclass(eq=False)
class Outgoing:
    """A library's hook fills it in while the call goes on."""

    kind: OutsideKind
    url: str
    operation: str
    origin: Origin
    refusal: Callable[[str], Exception] = ConnectionRefusedError
    """Makes the error that the library raises when it cannot connect."""
    time: datetime | None = None
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    statement: str = ""
    parameters: list[Any] = field(default_factory=list)
    """Plain data: one entry for each time that the statement is run."""
    is_read: bool = True
    status: int | None = None
    rows: int | None = None
    error: str | None = None
    is_superseded: bool = False
    """Whether a library below this one has shown the same call, more exactly."""

    def add(self, chunk: Any) -> None:
        """Record a chunk of the body, if it is text or bytes."""
        data = chunk.encode(errors="replace") if isinstance(chunk, str) else chunk
        if isinstance(data, bytes | bytearray | memoryview):
            room = MOST_SEARCHED - len(self.body)
            self.is_read &= len(data) <= room
            self.body += bytes(data[:room])[:room]
        elif data is not None:
            self.is_read = False
