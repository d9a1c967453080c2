"""Work that rules share, such as clean runs. A pytest run owns one, and so does a suite."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

Shared = dict[Hashable, Any]

# A fixture may make a new adapter for each test, and old ones are of no more use.
_MOST_ADAPTERS = 20


class Cache:
    """Keeps apart what was found for each adapter."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, str], tuple[object, Shared]] = {}

    def of(self, adapter: object, parameters: str = "") -> Shared:
        """A test's parameters count too, since a fixture may set one object up in several ways."""
        key = (id(adapter), parameters)
        # The entry keeps the adapter alive, so that its id is never another's.
        entry = self._entries[key] = self._entries.pop(key, (adapter, {}))
        for old in list(self._entries)[:-_MOST_ADAPTERS]:
            del self._entries[old]
        return entry[1]
