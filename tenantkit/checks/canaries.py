"""Finding tenants' canaries in decoded data."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tenantkit.model.history import Value


class Canaries:
    """Searches text, keys and nested data, whatever the letters' case."""

    def __init__(self, by_tenant: Mapping[str, str]) -> None:
        self._tenant_of = {canary.lower(): tenant for tenant, canary in by_tenant.items()}
        self._pattern = re.compile("|".join(map(re.escape, self._tenant_of)))

    def within(self, values: Iterable[Value]) -> Iterator[tuple[str, str]]:
        """Each tenant whose canary is among the values, with where, as in `input 0.name`."""
        if not self._tenant_of:
            return
        for value in values:
            for tenant, path in self._search(value.data, value.key):
                yield tenant, f"{value.role} {path}"

    def _search(self, data: Any, path: str) -> Iterator[tuple[str, str]]:
        if isinstance(data, str):
            for canary in self._pattern.findall(data.lower()):
                yield self._tenant_of[canary], path
        elif isinstance(data, dict):
            for key, item in data.items():
                yield from self._search(key, path)
                if isinstance(item, str | dict | list):
                    yield from self._search(item, f"{path}.{key}")
        elif isinstance(data, list):
            for index, item in enumerate(data):
                yield from self._search(item, f"{path}.{index}")
