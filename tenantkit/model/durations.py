"""How a length of time is written in messages and reports."""

from __future__ import annotations

from datetime import timedelta


def format_duration(length: timedelta | float) -> str:
    """Such as `2d 3h`, `1m 4.25s` or `12ms`, exact to the millisecond. A number is seconds."""
    total = round(1000 * (length.total_seconds() if isinstance(length, timedelta) else length))
    if 0 < abs(total) < 1000:
        return f"{total}ms"
    minutes, milliseconds = divmod(abs(total), 60_000)
    counts = (minutes // 1440, minutes // 60 % 24, minutes % 60, milliseconds / 1000)
    parts = [f"{count:g}{unit}" for count, unit in zip(counts, "dhms", strict=True) if count]
    return ("-" if total < 0 else "") + (" ".join(parts) or "0s")


def format_roughly(seconds: float) -> str:
    """Rounded to its two largest units, for a label."""
    if seconds < 60:
        return format_duration(float(f"{seconds:.3g}"))
    step = 1 if seconds < 3600 else 60 if seconds < 86_400 else 3600
    return format_duration(round(seconds / step) * step)
