"""A fault to inject, as plain data that prints as the code that makes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from datetime import timedelta
from typing import Any, Literal

from tenantkit.model.errors import UsageError

FaultKind = Literal[
    "fail",
    "fail-for-good",
    "fail-after",
    "lose-ack",
    "hang",
    "delay",
    "rate-limit",
    "malformed",
    "crash-before",
    "crash-after",
    "shutdown",
    "fail-call",
    "fail-after-call",
    "overlap",
    "land-late",
    "interleave",
    "fail-task",
    "delay-task",
    "crash-before-task",
    "crash-after-task",
    "suggest-continue",
    "end-last",
    "end-together",
    "message-during",
    "early-message",
    "repeat-message",
]
"""The keys of `KINDS`, for users' type checkers."""
Moved = Literal["result", "start", "message"]


@dataclass(frozen=True)
class Behaviour:
    """What a kind of fault does."""

    effect: Literal[
        "error", "no-answer", "delay", "bad-result", "turns", "suggestion", "order", "shutdown"
    ]
    _: KW_ONLY
    on_task: bool = False
    """Whether it strikes a workflow task rather than an activity."""
    after_work: bool = False
    """Whether it strikes once the activity has run, or the server has recorded the task."""
    at_call: bool = False
    """Whether it strikes one of the activity's outside calls, partway through its work."""
    lingers: Literal["beside-retry", "after-close"] | None = None
    """When the attempt does its work after all, though the server has given it up."""
    moves: Moved | None = None
    """What comes at another moment: a step's result, a workflow's start, or a message."""
    ends: Literal["last", "together", "after-message"] | None = None
    """When that result comes."""
    crashes: bool = False
    ends_case: bool = False
    """Whether the step is lost for good, so that no retry can save the case."""
    error_type: str = "InjectedFault"
    retry_after: timedelta | None = None
    """When its error says to retry, unless the fault has a `delay`."""

    @property
    def repeats_step(self) -> bool:
        """Whether an activity does its work and the server never hears, so that it runs again."""
        return self.effect == "no-answer" and self.after_work and not self.on_task

    @property
    def repeats_work(self) -> bool:
        """Whether some or all of an activity's work is done twice."""
        return self.repeats_step or self.at_call or self.lingers is not None

    @property
    def adds_task(self) -> bool:
        """Whether a workflow task is lost, so that its retry is one more task of the run."""
        return self.on_task and self.effect in ("error", "no-answer") and not self.after_work

    def crashes_at(self, *, is_local: bool) -> bool:
        """A local activity is acknowledged with its workflow task, so only a crash loses that."""
        return self.crashes or (self.repeats_step and is_local)


KINDS: Mapping[FaultKind, Behaviour] = {
    "fail": Behaviour("error"),
    "fail-for-good": Behaviour("error", ends_case=True),
    "fail-after": Behaviour("error", after_work=True),
    "lose-ack": Behaviour("no-answer", after_work=True),
    "hang": Behaviour("no-answer"),
    "delay": Behaviour("delay"),
    "rate-limit": Behaviour("error", error_type="RateLimited", retry_after=timedelta(seconds=30)),
    "malformed": Behaviour("bad-result", after_work=True),
    "crash-before": Behaviour("no-answer", crashes=True),
    "crash-after": Behaviour("no-answer", after_work=True, crashes=True),
    "shutdown": Behaviour("shutdown", error_type="WorkerShutdown"),
    "fail-call": Behaviour("error", at_call=True),
    "fail-after-call": Behaviour("error", at_call=True, after_work=True),
    "overlap": Behaviour("no-answer", lingers="beside-retry"),
    "land-late": Behaviour("no-answer", lingers="after-close"),
    "interleave": Behaviour("turns"),
    "fail-task": Behaviour("error", on_task=True),
    "delay-task": Behaviour("delay", on_task=True),
    "crash-before-task": Behaviour("no-answer", on_task=True, crashes=True),
    "crash-after-task": Behaviour("no-answer", on_task=True, after_work=True, crashes=True),
    "suggest-continue": Behaviour("suggestion", on_task=True),
    "end-last": Behaviour("order", moves="result", ends="last"),
    "end-together": Behaviour("order", moves="result", ends="together"),
    "message-during": Behaviour("order", moves="result", ends="after-message"),
    "early-message": Behaviour("order", moves="start"),
    "repeat-message": Behaviour("order", moves="message"),
}
CRASHES = frozenset({"crash", *(name for name, kind in KINDS.items() if kind.crashes)})
"""The kinds of a trace's faults that killed the workers, with that of `kit.crash()`."""
BAD_RESULTS = frozenset(name for name, kind in KINDS.items() if kind.effect == "bad-result")
SUGGESTIONS = frozenset(name for name, kind in KINDS.items() if kind.effect == "suggestion")
REORDERINGS = frozenset(name for name, kind in KINDS.items() if kind.effect == "order")
"""The kinds that fail nothing, and only change when a result or a message comes."""
HARMLESS = frozenset(name for name, kind in KINDS.items() if kind.effect == "turns")
"""The kinds that only choose among the orders in which an undisturbed run may go."""
ROUTINE = SUGGESTIONS | {name for name, kind in KINDS.items() if kind.effect == "shutdown"}
"""The kinds that are part of normal operation, so that no case may fail of them."""
INJECTED = "injected by tenantkit"
"""Marks the message of each injected failure, so that it is not mistaken for a bug."""


@dataclass(frozen=True, repr=False)
class Fault:
    """What goes wrong, and exactly where. Pass it to `kit.inject`."""

    kind: FaultKind
    step: str | Callable[..., Any] | None = None
    """The activity, or the workflow or message where its kind strikes one. None means any."""
    _: KW_ONLY
    tenant: str | None = None
    nth: int | None = 1
    """Which use of the step, or which workflow task of a run, from 1. None means all."""
    attempt: int | None = 1
    """Which attempt of the activity, from 1. None means all."""
    call: int = 1
    """Which of the attempt's outside calls, from 1."""
    delay: timedelta | None = None
    """How long a delay lasts, when a rate limit says to retry, or how long a shutdown must wait."""
    up_to: timedelta | None = None
    """If set, the delay is a seeded random duration between `delay` and this."""
    value: Any = None
    """What `malformed` returns. The default fits no declared type."""

    def __post_init__(self) -> None:
        if not isinstance(self.kind, str) or self.kind not in KINDS:
            raise UsageError(f"{self.kind!r} is not a fault kind; choose from {', '.join(KINDS)}")
        if self.behaviour.effect == "delay" and self.delay is None and self.up_to is None:
            raise UsageError(f"a {self.kind} fault needs `delay` or `up_to`")
        if not all(isinstance(length, timedelta | None) for length in (self.delay, self.up_to)):
            raise UsageError("a fault's `delay` and `up_to` must be timedeltas")
        if any(count is not None and count < 1 for count in (self.nth, self.attempt, self.call)):
            raise UsageError("a fault's `nth`, `attempt` and `call` count from 1")
        if self.call != 1 and not self.behaviour.at_call:
            raise UsageError(f"a {self.kind} fault strikes no outside call, so it takes no `call`")

    @property
    def behaviour(self) -> Behaviour:
        """What its kind does."""
        return KINDS[self.kind]

    def __repr__(self) -> str:
        parts = [repr(self.kind)] + ([repr(self.step)] if self.step else [])
        for field in fields(self)[2:]:
            if (value := getattr(self, field.name)) != field.default:
                parts.append(f"{field.name}={value!r}".replace("datetime.timedelta", "timedelta"))
        return f"Fault({', '.join(parts)})"
