"""Adapter declarations that matched nothing in any test of the session."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import pytest

from tenantkit.plugin.failures import records_of
from tenantkit.report.text import printable
from tenantkit.stash import IS_PARTIAL, VERDICTS

Unused = Mapping[str, Sequence[str]]
"""Notes, by the adapter and the check that they are about. Plain data, for xdist."""


def unused_in(item: pytest.Item) -> Unused:
    """One test's share. A rule's verdicts are on all its scenarios together."""
    judged = [(record.adapter_name, record.verdicts) for record in records_of(item)]
    if judged and (overall := item.stash.get(VERDICTS, None)):
        # One class of adapter may declare other things for each of a fixture's parameters.
        parameters = "".join(item.name.partition("[")[1:])
        judged = [(judged[0][0] + parameters, overall)]
    # What a rule did not get to might have matched.
    is_whole = not item.stash.get(IS_PARTIAL, False)
    return _common(
        {f"{adapter} ({verdict.check})": verdict.unmatched if is_whole else []}
        for adapter, verdicts in judged
        for verdict in verdicts
        if verdict.unmatched is not None
    )


def unused_by_all(tests: Iterable[Unused]) -> list[str]:
    """A line for each declaration that matched nothing in any test that relied on it."""
    common = _common(tests).items()
    return [printable(f"{subject}: {note}") for subject, notes in common for note in notes]


def _common(shares: Iterable[Unused]) -> Unused:
    common: dict[str, Sequence[str]] = {}
    for share in shares:
        for subject, notes in share.items():
            common[subject] = [note for note in common.get(subject, notes) if note in notes]
    return common
