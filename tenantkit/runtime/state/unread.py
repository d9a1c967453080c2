"""What a run's own worker has seen of it since its history was last fetched.

The time-skipping server gives a history only whole. A run that loops over timers and activities
would cost its full length at each jump, were its next timer not known from here.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from tenantkit.sdk.private import Activation, Completion, variants

# These open and close nothing that a run can wait for.
_HARMLESS = frozenset(
    {
        "modify_workflow_properties",
        "notify_has_patch",
        "query_workflow",
        "respond_to_query",
        "set_patch_marker",
        "signal_workflow",
        "update_random_seed",
        "upsert_workflow_search_attributes",
    }
)


@dataclass
class Unread:
    """Replaced by an empty one as the history is fetched."""

    needs_history: bool = False
    """Whether something has happened that only the history can tell."""
    timers: dict[str, datetime | None] = field(default_factory=dict)
    """By id, the earliest that each new timer can fire, or None for a known one that is over."""
    activities: set[int] = field(default_factory=set)
    """The sequence numbers of the new activities that have not ended."""

    @property
    def is_enough(self) -> bool:
        """Whether this and the fetched history together say all that the run waits for."""
        return not self.needs_history and not self.activities

    def note(
        self,
        activation: Activation,
        completion: Completion,
        known_timers: Mapping[str, datetime],
        now: datetime,
    ) -> None:
        """Follow one activation that was not a replay."""
        self.needs_history |= completion.HasField("failed")
        for kind, body in (*variants(activation.jobs), *variants(completion.successful.commands)):
            if kind == "start_timer":
                self.timers[str(body.seq)] = now + body.start_to_fire_timeout.ToTimedelta()
            elif kind in ("fire_timer", "cancel_timer") and str(body.seq) in known_timers:
                self.timers[str(body.seq)] = None
            elif kind in ("fire_timer", "cancel_timer"):
                self.timers.pop(str(body.seq), None)
            elif kind in ("schedule_activity", "schedule_local_activity"):
                self.activities.add(body.seq)
            elif kind == "resolve_activity" and body.seq in self.activities:
                self.activities.remove(body.seq)
            elif kind not in _HARMLESS:
                self.needs_history = True

    def timers_over(self, known: Mapping[str, datetime]) -> list[datetime]:
        """When each timer that is open now fires."""
        return [due for due in {**known, **self.timers}.values() if due is not None]
