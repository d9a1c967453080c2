"""What was tried, what could not be, and the findings that fail no test."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypedDict

from tenantkit.report.text import printable

_NAMED = 3


class Entry(TypedDict):
    """One recording's share of the summary, as plain data that xdist can carry."""

    workflow_type: str
    tried: list[str]
    cut_short: list[str]
    left_out: list[str]
    obstacle: str


class Summary:
    """Kept by the process that sees every result."""

    def __init__(self) -> None:
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        self._shown: dict[str, tuple[str, list[str]]] = {}

    def add(self, test: str, entries: list[Entry], findings: list[tuple[str, str]]) -> None:
        """`findings` are each cause's key and text."""
        for entry in entries:
            self._entries[entry["workflow_type"]].append(entry)
        for key, text in findings:
            self._shown.setdefault(key, (text, []))[1].append(test)

    def lines(self, *, verbose: bool) -> Iterator[str]:
        """Each cause once, and then each workflow type."""
        for text, (test, *more) in self._shown.values():
            yield printable(f"{test} and {len(more)} more" if more else test)
            yield f"{text}\n"
        for name, entries in sorted(self._entries.items()):
            yield from map(printable, _lines_of(name, entries, verbose))
        everything = [entry for entries in self._entries.values() for entry in entries]
        paths = sum(bool(entry["tried"]) for entry in everything)
        scenarios = sum(len(entry["tried"]) for entry in everything)
        line = f"tried {scenarios} disturbances on {paths} paths"
        if left := sum(len(entry["left_out"]) for entry in everything):
            line += f"; the time budget left out {left}, and --tenantkit-time-budget gives more"
        yield line


def _lines_of(name: str, entries: list[Entry], verbose: bool) -> Iterator[str]:
    tried = Counter(kind for entry in entries for kind in entry["tried"])
    yield f"{name}: {', '.join(f'{n} {kind}' for kind, n in tried.items()) or 'nothing tried'}"
    rows = {
        "could not try": [entry["obstacle"] for entry in entries if entry["obstacle"]],
        "ended early": [reason for entry in entries for reason in entry["cut_short"]],
        "out of time": [sentence for entry in entries for sentence in entry["left_out"]],
    }
    for label, texts in rows.items():
        counted = list(Counter(texts).items())
        for text, count in counted if verbose else counted[:_NAMED]:
            yield f"  {label:<13}  {text}{f' ({count} times)' * (count > 1)}"
        if len(counted) > _NAMED and not verbose:
            yield f"  {label:<13}  {len(counted) - _NAMED} more, which -v lists"
