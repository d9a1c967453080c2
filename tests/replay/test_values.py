import pytest

from tenantkit.replay.values import differences


def paths(was, now, lossy=False):
    return [spot.masked(str.isalpha) for spot in differences(was, now, "input", lossy=lossy)]


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}, []),
        ([float("nan")], [float("nan")], []),
        ({"a": [1]}, {"a": [True]}, ["input.a.0"]),
        ({"a": None}, {}, ["input.a"]),
        (["x", "y"], ["y", "x"], ["input (order only)"]),
        ({"ann@example.com": 1}, {"ann@example.com": 2}, ["input.*"]),
    ],
)
def test_differences_are_found_by_meaning(was, now, expected):
    assert paths(was, now) == expected


def test_a_readable_export_is_forgiven_only_what_javascript_does_to_numbers():
    was, now = [2**63 + 1, "rate 1.0"], [9223372036854776000, "rate 1"]
    assert paths(was, now, lossy=True) == []
    assert paths(was, now) == ["input.0", "input.1"]
    assert paths(["rate 1.0", 5], ["rate 2", "5"], lossy=True) == ["input.0", "input.1"]
