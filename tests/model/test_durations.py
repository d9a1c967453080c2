from datetime import timedelta

import pytest

from tenantkit.model.durations import format_duration


@pytest.mark.parametrize(
    ("length", "text"),
    [
        (0, "0s"),
        (0.012, "12ms"),
        (59.9996, "1m"),
        (64.25, "1m 4.25s"),
        (-90, "-1m 30s"),
        (timedelta(days=2, milliseconds=59_999), "2d 59.999s"),
    ],
)
def test_a_duration_is_exact_to_the_millisecond(length, text):
    assert format_duration(length) == text
