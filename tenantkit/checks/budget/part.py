"""What an adapter says of its budgets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from tenantkit.model.policy import StepRef
from tenantkit.model.trace import Call


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What steps cost, and what running out looks like."""

    costs: Mapping[StepRef, float | Callable[[Call], float]]
    """Each paid activity's price, or a function from its call to its price."""
    stopped: Callable[[Any], bool]
    """Whether a case's result, or its error, means that the budget ran out."""
    rollover_within: int = 20
    """The number of cases within which the counter's workflow is sure to continue as new."""
    overshoot: float = 0
    """How much spending may exceed the limit, if a cost is known only after the call."""
    period: timedelta | None = None
    """How often the budget is refilled."""
