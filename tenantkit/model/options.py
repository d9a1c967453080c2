"""The timeouts and retry policies that the platform's code asked for. Lengths are in seconds."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    """What a run asked for as it scheduled an activity. Zero stands for no limit."""

    run_id: str
    step: str
    attempts: int = 0
    attempt_timeout: float = 0
    total_timeout: float = 0
    pauses: float = 0
    """The sum of the pauses between all its attempts."""
    run_timeout: float = 0
    """The shorter of the run's own timeout and its execution's."""

    @property
    def longest(self) -> float | None:
        """How long its attempts may take in all, or None if nothing bounds them."""
        working = self.attempts * self.attempt_timeout
        bounds = (working + self.pauses if working else 0, self.total_timeout)
        return min(filter(None, bounds), default=None)


@dataclass(frozen=True, kw_only=True)
class AttemptError:
    """What an activity or a workflow raised under a policy with `non_retryable_error_types`."""

    run_id: str
    step: str
    step_id: str = ""
    """Empty for the workflow's own error."""
    attempt: int = 1
    type: str = ""
    """The one name that Temporal compares with the policy's."""
    classes: tuple[str, ...] = ()
    """The qualified names of its class and then of that one's bases."""
    non_retryable_types: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ScheduleOptions:
    """A schedule as a client last set it."""

    id: str
    workflow_type: str
    repeats: bool = True
    skips_overlaps: bool = True
    has_timeout: bool = False
    """Whether its workflow has a run timeout or an execution timeout."""
    location: str | None = None
