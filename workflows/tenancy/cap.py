"""The concurrency cap: permits handed out first come, first served."""

from dataclasses import dataclass, field

from workflows.tenancy.messages import Permit


@dataclass
class ConcurrencyCap:
    limit: int = 0
    holders: list[Permit] = field(default_factory=list)
    waiting: list[Permit] = field(default_factory=list)
    untold: list[Permit] = field(default_factory=list)
    """Holders that had to wait and have yet to hear that their turn has come."""

    def acquire(self, permit: Permit, limit: int) -> int:
        """Return the permit's place in line, or zero if it is held."""
        self.limit = limit
        self._promote()
        if permit not in self.holders and permit not in self.waiting:
            (self.holders if self._has_room() else self.waiting).append(permit)
        return self.waiting.index(permit) + 1 if permit in self.waiting else 0

    def release(self, permit: Permit) -> None:
        for permits in (self.holders, self.waiting, self.untold):
            if permit in permits:
                permits.remove(permit)
        self._promote()

    def _has_room(self) -> bool:
        return len(self.holders) < self.limit

    def _promote(self) -> None:
        while self.waiting and self._has_room():
            permit = self.waiting.pop(0)
            self.holders.append(permit)
            self.untold.append(permit)
