"""Transition coverage in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tenantkit.coverage.measure import Coverage
from tenantkit.report.text import printable


def headline(coverage: Coverage) -> str:
    """The coverage in one line."""
    if coverage.origin is None:
        return f"{len(coverage.transitions)} transitions taken"
    taken = coverage.total - len(coverage.untested)
    return (
        f"{taken} of {coverage.total} {coverage.origin} transitions taken ({coverage.percent:g}%)"
    )


def gaps(coverage: Coverage) -> Iterator[tuple[str, Sequence[object]]]:
    """Each list of what the tests missed, under its heading."""
    count = len(coverage.untested)
    these = "this transition" if count == 1 else f"these {count} transitions"
    lists: dict[str, Sequence[object]] = {
        f"production takes {these} that no test does"
        if coverage.origin == "production"
        else f"no test takes {these}": coverage.untested,
        "registered, and reached by no test": coverage.unreached,
        "only ever answered by a stub": coverage.only_stubbed,
        "ran, but not in the coverage target": sorted(coverage.unjudged) if coverage.origin else (),
    }
    return ((heading, items) for heading, items in lists.items() if items)


def format_coverage(coverage: Coverage) -> str:
    """The terminal summary. Without a coverage target, it lists the transitions taken."""
    lines = [headline(coverage)]
    if coverage.origin is None:
        lines += [f"  {transition}" for transition in coverage.transitions]
    for heading, items in gaps(coverage):
        lines += [f"{heading}:", *(f"  {item}" for item in items)]
    return "\n".join(map(printable, lines))
