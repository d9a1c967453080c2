"""A time axis on which long waits are folded, so that days and milliseconds share one picture."""

from __future__ import annotations

import bisect
import itertools
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from tenantkit.model.durations import format_roughly

_SHORTEST_FOLD_SECONDS = 0.75
_TYPICAL_GAPS_IN_A_FOLD = 30
_FOLD_PERCENT = 5.0
_ALL_FOLDS_PERCENT = 35.0
_FOLDS_DRAWN = 60
_TICKS = 8


@dataclass(frozen=True)
class Span:
    """A labelled stretch of the axis, in percent of its width."""

    left: float
    width: float
    label: str


class Axis:
    """Linear in time, but for the stretches in which nothing happened."""

    def __init__(self, moments: Iterable[datetime]) -> None:
        self._moments = sorted(set(moments))
        self._gaps = [(b - a).total_seconds() for a, b in itertools.pairwise(self._moments)]
        typical = statistics.median_low(self._gaps) if len(self._gaps) > 3 else 0
        self._limit = max(_SHORTEST_FOLD_SECONDS, _TYPICAL_GAPS_IN_A_FOLD * min(typical, 2))
        folds = sum(gap > self._limit for gap in self._gaps)
        active = sum(gap for gap in self._gaps if gap <= self._limit)
        folded = min(folds * _FOLD_PERCENT, _ALL_FOLDS_PERCENT) if active else 100
        widths = (
            folded / folds if gap > self._limit else gap / active * (100 - folded)
            for gap in self._gaps
        )
        self._positions = [0.0, *itertools.accumulate(widths)]

    def at(self, moment: datetime) -> float:
        """Where one of the axis's moments lies, in percent."""
        index = min(bisect.bisect_left(self._moments, moment), len(self._moments) - 1)
        return round(self._positions[index], 4)

    def elapsed(self, moment: datetime) -> str:
        """Such as `+2d 3h`."""
        return "+" + format_roughly((moment - self._moments[0]).total_seconds())

    def folds(self) -> tuple[Span, ...]:
        """The longest of the folded waits."""
        folded = [(gap, index) for index, gap in enumerate(self._gaps) if gap > self._limit]
        return tuple(
            Span(
                round(self._positions[index], 4),
                round(self._positions[index + 1] - self._positions[index], 4),
                format_roughly(gap),
            )
            for gap, index in sorted(folded, reverse=True)[:_FOLDS_DRAWN]
        )

    def ticks(self) -> tuple[Span, ...]:
        """Labels at about even distances."""
        ticks: list[Span] = []
        for moment, position in zip(self._moments, self._positions, strict=True):
            has_room = not ticks or ticks[-1].left + 100 / _TICKS <= position < 97
            if has_room and self.elapsed(moment) not in (tick.label for tick in ticks[-1:]):
                ticks.append(Span(round(position, 4), 0, self.elapsed(moment)))
        return tuple(ticks)
