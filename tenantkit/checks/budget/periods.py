"""The ways in which a budget's periods may lie, since a policy gives only their length."""

from __future__ import annotations

import calendar
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

MONTHS_DIFFER = 0.08
"""How far a period may be from its declared length, as months are from 30 days."""
_DAY = timedelta(days=1)
_MONTH = timedelta(days=365.25 / 12)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def numberings(
    moments: Sequence[datetime], period: timedelta, first_uses: Sequence[datetime]
) -> Iterator[list[int]]:
    """The number of each moment's period, once for each way in which periods may lie.

    They begin at a midnight UTC or at first use. Those about as long as months may be months.
    """
    moments = [moment.astimezone(UTC) for moment in moments]
    months = round(period / _MONTH)
    is_monthly = abs(period - months * _MONTH) <= period * MONTHS_DIFFER
    midnight = moments[0].replace(hour=0, minute=0, second=0, microsecond=0)
    days = (period * (1 + MONTHS_DIFFER)).days + 1 if period > _DAY else 0
    origins = [*first_uses, _EPOCH, *(midnight - day * _DAY for day in range(days + 1))]
    for origin in origins:
        yield [(moment - origin) // period for moment in moments]
        if is_monthly:
            yield [_months_since(origin.astimezone(UTC), moment) // months for moment in moments]
    for origin in first_uses:
        yield list(_restarting(moments, period, origin))


def _months_since(origin: datetime, moment: datetime) -> int:
    day = min(origin.day, calendar.monthrange(moment.year, moment.month)[1])
    is_early = (moment.day, moment.time()) < (day, origin.time())
    return (moment.year - origin.year) * 12 + moment.month - origin.month - is_early


def _restarting(moments: Sequence[datetime], period: timedelta, start: datetime) -> Iterator[int]:
    """Each period begins with the first use after the last one ended."""
    number = 0
    for moment in moments:
        if moment - start >= period:
            number, start = number + 1, moment
        yield number
