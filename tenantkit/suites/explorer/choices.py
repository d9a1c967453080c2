"""The choices that make one path differ from an ordinary case, and the order to try them in."""

from __future__ import annotations

import dataclasses
import enum
import heapq
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tenantkit.contracts.variations import Key, changed

_VALUE_WIDTH = 60


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One way in which a path departs from what would have happened by itself."""

    kind: Literal["result", "failure", "wait"]
    step: str
    """The activity; for a wait, `review` or `finish`."""
    nth: int = 1
    """Which use of the step within the case."""
    spot: tuple[str | int, ...] = ()
    """The fields and list positions that lead to the changed part of a result."""
    value: Any = None
    """That part's new value; for a wait, `deny`, `approve late`, `deny late` or `silence`."""
    result: Any = dataclasses.field(default=None, compare=False)
    """The step's whole result, with the change made."""

    @property
    def field(self) -> str:
        """The changed part by name, such as `address.verified`. Empty for the whole result."""
        return ".".join(map(str, self.spot))

    def __str__(self) -> str:
        step = f"{self.step} (use {self.nth})" if self.nth > 1 else self.step
        if self.kind != "result":
            return f"{step} fails" if self.kind == "failure" else f"{step} gets {self.value}"
        value = self.value
        shown = f"{type(value).__name__}.{value.name}" if isinstance(value, enum.Enum) else None
        part = f"{self.field}=" if self.spot else ""
        return f"{step} returns {part}{shown or repr(value)[:_VALUE_WIDTH]}"


@dataclass(frozen=True)
class Path:
    """The options that a case is started with, and the choices made along its way."""

    options: Mapping[str, Any]
    choices: tuple[Choice, ...] = ()

    @property
    def fails_a_step(self) -> bool:
        """Whether any step is made to fail."""
        return any(choice.kind == "failure" for choice in self.choices)

    def then(self, *choices: Choice) -> Path:
        """This path with more choices."""
        return Path(self.options, (*self.choices, *choices))

    def __str__(self) -> str:
        start = [f"a case with {dict(self.options)}"] if self.options else []
        return ", then ".join([*start, *map(str, self.choices)]) or "an ordinary case"


@dataclass(frozen=True)
class Fork:
    """A step or a wait that a path went through, and what else it could have done there."""

    step: str
    nth: int
    after: frozenset[str]
    """The steps that led to it. The same step after others is another place in the code."""
    choices: Sequence[Choice]


class Frontier:
    """The paths still to run: breadth first, answers before failures, new ground before the rest.

    Each choice is tried once at each place. Further combinations of answers are spare work, for
    whatever budget is left.
    """

    def __init__(
        self, roots: Sequence[Path], rules_out: Callable[[Sequence[Choice]], bool], max_spare: int
    ) -> None:
        self._spare_left = max_spare
        self.ruled_out = 0
        self._rules_out = rules_out
        self._queue: list[tuple[bool, bool, int, int, Path]] = []
        self._order = itertools.count()
        self._tried: set[Hashable] = set()
        self._steps: set[str] = set()
        self._queued: set[Hashable] = set()
        for root in roots:
            self._push(root, spare=False)

    def waiting(self, *, spare: bool) -> list[Path]:
        """The paths not yet run, of one sort."""
        return [entry[-1] for entry in sorted(self._queue) if entry[0] == spare]

    def pop(self, most: int) -> list[Path]:
        """The next paths to run. They are of one rank, so that none could come between them."""
        paths: list[Path] = []
        rank = self._queue[0][:3] if self._queue else None
        while self._queue and self._queue[0][:3] == rank and len(paths) < most:
            if self._queue[0][0] and not self._spare_left:
                break
            is_spare, *_, path = heapq.heappop(self._queue)
            self._spare_left -= is_spare
            paths.append(path)
        return paths

    def extend(self, path: Path, forks: Sequence[Fork]) -> None:
        """Queue what could have gone otherwise on a path, from its last choice on."""
        last = path.choices[-1] if path.choices else None
        places = [(fork.step, fork.nth) for fork in forks]
        start = (
            places.index((last.step, last.nth)) if last and (last.step, last.nth) in places else 0
        )
        for fork in forks[start:]:
            # Every failure leads to the same clean-up, which need not fail once for each.
            if path.fails_a_step and fork.step in self._steps:
                continue
            for choice in fork.choices:
                if not any(_clash(choice, earlier) for earlier in path.choices):
                    self._consider(path, fork, choice)
        self._steps |= {fork.step for fork in forks}

    def _consider(self, path: Path, fork: Fork, choice: Choice) -> None:
        key = (fork.after, _change(choice))
        is_spare = key in self._tried
        # A third turn of a loop shows nothing that the second did not.
        turns = sum(_change(earlier) == _change(choice) for earlier in path.choices)
        if is_spare and (choice.kind == "failure" or path.fails_a_step or turns >= 2):
            return
        if not self._rules_out((*path.choices, choice)):
            self._tried.add(key)
            self._push(path.then(choice), spare=is_spare)
            return
        self.ruled_out += 1
        # An answer that cannot come alone may come with another, as a denial does with its reason.
        for other in fork.choices if choice.kind == "result" and not is_spare else ():
            both = _together(choice, other)
            if both and not self._rules_out((*path.choices, *both)):
                self._tried.add(key)
                self._push(path.then(*both), spare=False)

    def _push(self, path: Path, *, spare: bool) -> None:
        identity = (repr(path.options), frozenset((_change(c), c.nth) for c in path.choices))
        if identity not in self._queued:
            self._queued.add(identity)
            rank = (spare, path.fails_a_step, len(path.choices), next(self._order))
            heapq.heappush(self._queue, (*rank, path))


def _spot(choice: Choice) -> tuple[str | int, ...]:
    """The changed part, in a form that is the same in every run."""
    return tuple(part.position if isinstance(part, Key) else part for part in choice.spot)


def _change(choice: Choice) -> Hashable:
    return choice.step, choice.kind, _spot(choice), repr(choice.value)


def _clash(choice: Choice, earlier: Choice) -> bool:
    """Whether the choice would undo an earlier one, or make it pointless."""
    if (choice.step, choice.nth) != (earlier.step, earlier.nth):
        return False
    return choice.kind != "result" or _spot(earlier)[: len(choice.spot)] == _spot(choice)


def _together(choice: Choice, other: Choice) -> tuple[Choice, Choice] | None:
    if _clash(choice, other) or _clash(other, choice):
        return None
    try:
        result = changed(choice.result, other.spot, other.value)
    except Exception:
        return None  # The type's own validation refuses the pair.
    return dataclasses.replace(choice, result=result), dataclasses.replace(other, result=result)
