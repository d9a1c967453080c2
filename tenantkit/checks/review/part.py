"""What an adapter says of its human reviews."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from tenantkit.model.policy import StepRef
from tenantkit.model.trace import Call


@dataclass(frozen=True, kw_only=True)
class Reviews:
    """How a case reaches a human review, and which steps mark its stages."""

    opened: StepRef
    """The activity that opens the review. The deadline runs from here."""
    gated: Sequence[StepRef]
    """Activities that may run only after an approval, and then run once."""
    refused: Sequence[StepRef] = ()
    """Activities that record a denial or an expiry."""
    deadline: timedelta | None = None
    escalation: StepRef | None = None
    """The activity that runs when the deadline passes."""
    options: Mapping[str, Any] = field(default_factory=lambda: {"review": True})
    """The `case.options` with which `start` makes a case that needs a review."""
    expiry: timedelta | None = None
    """How long after it opens a review expires, and can no longer be approved."""
    requester_may_approve: bool = True
    """Set it to False to test self-approval. `decide` must then honour `by_requester`."""
    content: Callable[[Call], Any] | None = None
    """Extracts what is being approved, such as an amount, from an opening call or a gated call, so
    that the two can be compared. It returns None for a call with no such content.
    """
