"""The order in which a sweep tries its groups, and narrows down those that go wrong."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")
_HALVED_ABOVE = 4


def grouped_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order of their first members. An item whose key is None stays alone."""
    groups: dict[Hashable, list[T]] = {}
    for position, item in enumerate(items):
        found = key(item)
        groups.setdefault(position if found is None else (found,), []).append(item)
    return list(groups.values())


class Agenda(Generic[T]):
    """Gives each group in turn. What is left of one comes before the next."""

    def __init__(self, groups: Iterable[Sequence[T]]) -> None:
        self._waiting = deque(map(list, groups))
        self._suspects: set[T] = set()

    def __iter__(self) -> Iterator[list[T]]:
        while self._waiting:
            if group := self._waiting.popleft():
                yield group

    def has_suspect(self, group: Sequence[T]) -> bool:
        """Whether a larger group has already shown that something may be wrong here."""
        return not self._suspects.isdisjoint(group)

    def clear(self, group: Sequence[T], tried: Collection[T]) -> None:
        """Nothing went wrong. Those that were not tried go on together, or alone if none was."""
        rest = [item for item in group if item not in tried]
        self._put_first([rest] if tried else [[item] for item in rest])

    def postpone(self, group: Sequence[T]) -> None:
        """The scenario showed nothing either way, so each is tried alone, after all else."""
        self._waiting += ([item] for item in group)

    def single_out(self, group: Sequence[T], suspect: T) -> None:
        """Something went wrong at this member."""
        self._suspects.add(suspect)
        self._put_first([[suspect], [item for item in group if item != suspect]])

    def narrow(self, group: Sequence[T], *, by_halves: bool) -> None:
        """Something went wrong, and any member may be the cause."""
        self._suspects.update(group)
        middle = len(group) // 2
        is_halved = by_halves and len(group) > _HALVED_ABOVE
        self._put_first([group[:middle], group[middle:]] if is_halved else [[one] for one in group])

    def _put_first(self, groups: Sequence[Sequence[T]]) -> None:
        self._waiting.extendleft(map(list, reversed(groups)))
