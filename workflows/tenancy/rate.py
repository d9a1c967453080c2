"""The rate limit: a sliding window of booked call times."""

from dataclasses import dataclass, field

# A minute and a margin, since a call starts a little after its slot.
WINDOW_SECONDS = 62
# Within that margin, so that rounding does not send back a retry that has waited for its slot.
_EARLY_SECONDS = 0.5


@dataclass
class RateLimit:
    slots: dict[str, float] = field(default_factory=dict)

    def book(self, key: str, now: float, calls_per_minute: int) -> float:
        """Return when the call may start. Asking again gives the same slot."""
        if key not in self.slots:
            self.slots = {old: at for old, at in self.slots.items() if at > now - WINDOW_SECONDS}
            booked = sorted(self.slots.values())
            has_room = len(booked) < calls_per_minute
            self.slots[key] = now if has_room else booked[-calls_per_minute] + WINDOW_SECONDS
        return self.slots[key]

    def book_retry(self, call: str, attempt: int, now: float, calls_per_minute: int) -> float:
        """Return the seconds to wait. An attempt that must wait leaves its slot to the next."""
        key = f"{call}@{attempt}"
        wait = self.book(key, now, calls_per_minute) - now
        if wait < _EARLY_SECONDS:
            return 0.0
        self.slots[f"{call}@{attempt + 1}"] = self.slots.pop(key)
        return wait
