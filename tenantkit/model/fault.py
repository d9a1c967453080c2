"""A fault to inject, as plain data that prints as the code that makes it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from datetime import timedelta
from typing import Any, Literal, get_args

from tenantkit.model.errors import UsageError

ActivityFaultKind = Literal[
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
]
TaskFaultKind = Literal["fail-task", "delay-task", "crash-before-task", "crash-after-task"]
INJECTED = "injected by tenantkit"
"""Marks the message of each injected failure, so that it is not mistaken for a bug."""


@dataclass(frozen=True, repr=False)
class Fault:
    """What goes wrong, and exactly where. Pass it to `kit.inject`."""

    kind: ActivityFaultKind | TaskFaultKind
    step: str | Callable[..., Any] | None = None
    """The activity, or for a `-task` fault the workflow. None means any."""
    _: KW_ONLY
    tenant: str | None = None
    nth: int | None = 1
    """Which use of the step, or which workflow task of a run, from 1. None means all."""
    attempt: int | None = 1
    """Which attempt of the activity, from 1. None means all."""
    delay: timedelta | None = None
    """How long a delay lasts, or when a rate limit says to retry."""
    up_to: timedelta | None = None
    """If set, the delay is a seeded random duration between `delay` and this."""
    value: Any = None
    """What `malformed` returns. The default fits no declared type."""

    def __post_init__(self) -> None:
        kinds = get_args(ActivityFaultKind) + get_args(TaskFaultKind)
        if self.kind not in kinds:
            raise UsageError(f"{self.kind!r} is not a fault kind; choose from {', '.join(kinds)}")
        if self.kind.startswith("delay") and self.delay is None and self.up_to is None:
            raise UsageError(f"a {self.kind} fault needs `delay` or `up_to`")
        if not all(isinstance(length, timedelta | None) for length in (self.delay, self.up_to)):
            raise UsageError("a fault's `delay` and `up_to` must be timedeltas")
        if any(count is not None and count < 1 for count in (self.nth, self.attempt)):
            raise UsageError("a fault's `nth` and `attempt` count from 1")

    @property
    def on_workflow_task(self) -> bool:
        """Whether it targets a workflow task rather than an activity."""
        return self.kind.endswith("-task")

    def __repr__(self) -> str:
        parts = [repr(self.kind)] + ([repr(self.step)] if self.step else [])
        for field in fields(self)[2:]:
            if (value := getattr(self, field.name)) != field.default:
                parts.append(f"{field.name}={value!r}".replace("datetime.timedelta", "timedelta"))
        return f"Fault({', '.join(parts)})"
