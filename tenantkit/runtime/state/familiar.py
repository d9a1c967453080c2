"""Telling which runs a replay would learn nothing new from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from tenantkit.model.history import Run

_ALWAYS_REPLAYED = 3
"""Of each workflow's runs, since nondeterminism need not show every time."""
# These tend to differ on every run, with a trace's id or an error's wording.
_IGNORED_ROLES = ("header", "failure")


class FamiliarRuns:
    """What has replayed without a finding in this process. `code` stands for what ran it."""

    def __init__(self) -> None:
        self._counts = Counter[Hashable]()
        self._seen = defaultdict[Hashable, set[int]](set)

    def has(self, code: Hashable, run: Run) -> bool:
        """Whether each of its steps and values has come up before."""
        return self._counts[code] >= _ALWAYS_REPLAYED and self._seen[code].issuperset(_parts(run))

    def add(self, code: Hashable, run: Run) -> None:
        """Note a run that has replayed without a finding."""
        self._counts[code] += 1
        self._seen[code].update(_parts(run))


def _parts(run: Run) -> Iterator[int]:
    previous = ""
    for event in run.events:
        values = [value for value in event.values if value.role not in _IGNORED_ROLES]
        is_read = not any(value.unreadable for value in values)
        data = repr([(value.key, value.data) for value in values]) if is_read else run.run_id
        yield hash((previous, event.kind))
        yield hash((event.kind, "" if event.begun_by else event.name, event.seconds, data))
        previous = event.kind
