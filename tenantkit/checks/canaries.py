"""Finding tenants' canaries in decoded data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tenantkit.checks.encodings import readings
from tenantkit.model.history import Value

# Fewer characters than this could turn up by chance.
_TELLING_LENGTH = 10


class Canaries:
    """Searches text, keys and nested data: in any letter case, encoded, or cut at either end."""

    def __init__(self, by_tenant: Mapping[str, str]) -> None:
        whole = {canary.lower(): tenant for tenant, canary in by_tenant.items()}
        self._tenant_of = whole | {
            end: tenant
            for canary, tenant in whole.items()
            for end in (canary[:_TELLING_LENGTH], canary[-_TELLING_LENGTH:])
            if sum(end in other for other in whole) == 1
        }
        self._pattern = re.compile("|".join(map(re.escape, self._tenant_of)))
        self._known: dict[str, list[str]] = {}

    def within(self, values: Iterable[Value]) -> Iterator[tuple[str, str]]:
        """Each tenant whose canary is among the values, with where, as in `input 0.name`."""
        if not self._tenant_of:
            return
        for value in values:
            for tenant, path in self._search(value.data, value.key):
                yield tenant, f"{value.role} {path}"

    def tenants_in(self, data: Any) -> list[str]:
        """The tenants whose canary is in this plain data."""
        found = self._search(data, "") if self._tenant_of else ()
        return list(dict.fromkeys(tenant for tenant, _ in found))

    def _in_text(self, text: str) -> list[str]:
        if text not in self._known:
            found = (
                c for reading in readings(text) for c in self._pattern.findall(reading.lower())
            )
            self._known[text] = list(dict.fromkeys(self._tenant_of[canary] for canary in found))
        return self._known[text]

    def _search(self, data: Any, path: str) -> Iterator[tuple[str, str]]:
        if isinstance(data, str):
            for tenant in self._in_text(data):
                yield tenant, path
        elif isinstance(data, list) and data and all(type(i) is int and 0 <= i < 256 for i in data):
            # Temporal's JSON converter writes a bytes field as a list of integers.
            yield from self._search(bytes(data).decode("latin-1"), path)
        elif isinstance(data, dict):
            for key, item in data.items():
                yield from self._search(key, path)
                if isinstance(item, str | dict | list):
                    yield from self._search(item, f"{path}.{key}")
        elif isinstance(data, list):
            for index, item in enumerate(data):
                yield from self._search(item, f"{path}.{index}")
