"""Idempotency keys of finished work."""

from dataclasses import dataclass, field

# Far longer than an activity attempt lives, and short enough to keep the state small.
RETENTION_SECONDS = 600


@dataclass
class FinishedKeys:
    """Stops a delayed attempt from reopening work that a later message has closed."""

    finished_at: dict[str, float] = field(default_factory=dict)

    def __contains__(self, key: str) -> bool:
        return key in self.finished_at

    def add(self, key: str, now: float) -> None:
        oldest = now - RETENTION_SECONDS
        self.finished_at = {old: at for old, at in self.finished_at.items() if at > oldest}
        self.finished_at[key] = now
