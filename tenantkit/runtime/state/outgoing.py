"""A call that is leaving an activity, as its library shows it. It may still hold credentials."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from tenantkit.histories.plain import plain
from tenantkit.model.outside import OutsideKind, Write
from tenantkit.model.stored import Entry
from tenantkit.model.trace import Call
from tenantkit.runtime.state.attempts import Attempt
from tenantkit.runtime.state.sent import Backlog, Sent
from tenantkit.sdk.source_lines import running_lines

SEPARATOR = "\x1f"
"""Stands after each of a statement's parameters."""
UNKNOWN: Any = object()
"""Stands for a value in a statement that was not kept, or that only the database can work out."""
_MOST_PARAMETERS = 1000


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


def _of_no_activity(name: str) -> Origin:
    return Origin(Attempt(call=Call(name=name, started=datetime.fromtimestamp(0, UTC))))


BACKGROUND = _of_no_activity("background work")
"""A thread or task that no activity started. Its calls are judged by the data in them."""
THE_TEST = _of_no_activity("the test")
"""The test, its hooks and its servers. Their requests only show which objects exist."""


class Turn(Protocol):
    """Makes a call wait. Its iterators yield for as long as that lasts."""

    def before(self, outgoing: Outgoing) -> Iterator[None]: ...
    def answered(self, outgoing: Outgoing) -> None: ...
    def after(self, outgoing: Outgoing) -> Iterator[None]: ...


@dataclass(eq=False)
class Outgoing:
    """A library's hook fills it in while the call goes on."""

    kind: OutsideKind
    url: str
    operation: str
    origin: Origin
    refusal: Callable[[str], Exception] = ConnectionRefusedError
    """Makes the error that the library raises when it cannot connect."""
    lines: tuple[str, ...] = field(default_factory=running_lines)
    time: datetime | None = None
    headers: list[tuple[str, str]] = field(default_factory=list)
    login: tuple[object, object] = field(default=("", ""), repr=False)
    """The user and the password of its connection."""
    statement: str = ""
    sent: Sent = field(default_factory=lambda: Sent(Backlog()))
    """The body, or a statement's parameters."""
    received: Sent = field(default_factory=lambda: Sent(Backlog()))
    """A response's body, or what a file held."""
    write: Write | None = None
    """Set where the operation alone does not say it."""
    parameters: list[Any] = field(default_factory=list)
    """The first sets of parameters, by name or by position, with only their short values."""
    is_read: bool = True
    unread_because: str = ""
    """Why a library that is normally read was not, such as a hook whose target has moved."""
    status: int | None = None
    rows: int | None = None
    error: str | None = None
    is_superseded: bool = False
    """Whether a library below this one has shown the same call, more exactly."""
    store: str = ""
    """The URL of the store that the entries below are in, if that is not the call's own."""
    read: list[Entry] = field(default_factory=list)
    written: list[Entry] = field(default_factory=list)
    changed: list[Entry] = field(default_factory=list)
    deleted: list[Entry] = field(default_factory=list)
    source: Any = None
    """What a kind of store needs in order to list it later, such as a connection's settings."""
    number: int = 0
    """Its place among the attempt's requests, statements, commands and written files."""
    holds_lock: Callable[[], bool] | None = None
    """Whether its connection now keeps every other from writing."""
    turn: Turn | None = None
    lose_answer: Callable[[], str] | None = None
    """Set by a fault. It gives the message of the error to raise in place of the answer, if any."""

    @property
    def size(self) -> int:
        """How much of the body has been recorded."""
        return self.sent.size

    def add(self, chunk: Any) -> None:
        """Record a chunk of the body, if it is text or bytes."""
        if isinstance(chunk, str | bytes):
            self.sent.add(chunk)
        elif isinstance(chunk, bytearray | memoryview):
            self.sent.add(bytes(chunk))
        elif chunk is not None:
            self.is_read = False

    def receive(self, chunk: Any) -> None:
        """Record a chunk of what came back."""
        if chunk:
            self.received.add(bytes(chunk))

    def receive_into(self, buffer: Any, count: int | None) -> None:
        """Record what came back into the caller's buffer."""
        self.receive(memoryview(buffer).cast("B")[: count or 0])

    def add_row(self, row: Any) -> None:
        """Record one set of a statement's parameters."""
        if len(self.parameters) < _MOST_PARAMETERS and isinstance(row, Mapping):
            self.parameters.append({name: _if_short(value) for name, value in row.items()})
        elif len(self.parameters) < _MOST_PARAMETERS and isinstance(row, list | tuple):
            self.parameters.append([_if_short(value) for value in row])
        for leaf in _leaves(row):
            self.add(leaf)
            self.sent.add(SEPARATOR)


def _leaves(data: Any) -> Iterator[object]:
    """Large values are passed on as they are, and not copied."""
    if isinstance(data, str | bytes | bytearray | memoryview):
        yield data
    elif data is None or isinstance(data, int | float):
        yield str(data)
    elif isinstance(data, list | tuple | dict):
        for item in data.items() if isinstance(data, dict) else data:
            yield from _leaves(item)
    else:
        yield from _leaves(plain(data, contents_of))


def contents_of(value: object) -> object:
    """The drivers' wrappers for JSON and binary data cut their own text short."""
    return getattr(value, "obj", None) or getattr(value, "adapted", None) or str(value)


def _if_short(value: object) -> object:
    if isinstance(value, list | tuple) and len(value) <= _MOST_PARAMETERS:
        return [_if_short(item) for item in value]
    if isinstance(value, str | bytes):
        return value if len(value) < 1000 else UNKNOWN
    return value if isinstance(value, int | float | Decimal | UUID | date | None) else UNKNOWN


class Listing(NamedTuple):
    """What a store held at one moment, still in clear."""

    url: str
    moment: str
    order: int
    entries: list[Entry]
    unread_because: str
    is_declared: bool = False


class OutgoingCalls(list[Outgoing]):
    """A scenario's calls, which share one backlog."""

    def __init__(self) -> None:
        self.backlog = Backlog()
        self.requests: list[Outgoing] = []
        """The HTTP requests that may change something, with the test's own."""
        self.are_examined = False
        """Whether a rule wants to know whose rows each statement meets."""

    def append(self, outgoing: Outgoing) -> None:
        """Take a call, before any of its data."""
        outgoing.sent.backlog = outgoing.received.backlog = self.backlog
        super().append(outgoing)
