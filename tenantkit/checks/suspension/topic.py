"""How suspension fits into the harness and the suites."""

from __future__ import annotations

from collections.abc import Iterator

from tenantkit.checks.shapes import are_names, length_problems
from tenantkit.checks.suspension.part import Suspension
from tenantkit.checks.topic import Part, Topic


def _problems(suspension: Suspension) -> Iterator[str]:
    if not are_names(suspension.stops):
        yield "`suspension.stops` must list activities, or their names"
    yield from length_problems("suspension.within", suspension.within or None)


SUSPENSION = Topic(
    "suspension", part=Part("suspension", Suspension, steps=["stops"], problems=_problems)
)
