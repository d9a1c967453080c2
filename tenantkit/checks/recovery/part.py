"""What an adapter says of its recovery from faults."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenantkit.model.policy import StepRef


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """Recovery promises beyond the default, which is that all effects happen once or none do."""

    failed: Callable[[Any], bool] | None = None
    """Whether a result says that the case failed, so that its effects must be undone."""
    unknown: Callable[[Any], bool] | None = None
    """Whether a result or an error explicitly reports that the outcome is unknown."""
    commit: StepRef | None = None
    """A saga's commit point. Once this activity has completed, nothing may be undone."""
    at_least_once: Mapping[StepRef, str] = field(default_factory=dict)
    """For each activity whose retry may repeat its effects, a glob of those effects' keys."""
    after_cancel: Sequence[StepRef] = ()
    """The ordinary steps that a cancelled case is meant to go on with, before it completes."""
    reconcile: Callable[[Any], object] | None = None
    """A plain or async function that gets the `Harness` and runs the platform's sweeper."""
