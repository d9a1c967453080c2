"""Finding tenants' canaries in decoded data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tenantkit.checks.isolation.encodings import WINDOW, Search, Stream
from tenantkit.model.history import Value

# Fewer characters than this could turn up by chance.
_TELLING_LENGTH = 10


class Canaries:
    """Searches text, keys and nested data: in any letter case, encoded, or cut at either end."""

    def __init__(self, by_tenant: Mapping[str, str]) -> None:
        self.of = by_tenant
        """Each tenant's canary."""
        whole = {canary.lower().encode(): tenant for tenant, canary in by_tenant.items()}
        self._tenant_of = {
            end if sum(end in other for other in whole) == 1 else canary: tenant
            for canary, tenant in whole.items()
            for end in (canary[:_TELLING_LENGTH], canary[-_TELLING_LENGTH:])
        }
        self._shortest = min(map(len, self._tenant_of), default=0)
        self._known: dict[str, tuple[list[str], bool]] = {}

    def within(self, values: Iterable[Value]) -> Iterator[tuple[str, str]]:
        """Each tenant whose canary is among the values, with where, as in `input 0.name`."""
        if not self._tenant_of:
            return
        for value in values:
            for tenant, path in self._search(value.data, value.key):
                yield tenant, f"{value.role} {path}"

    def tenants_in(self, data: Any) -> list[str]:
        """The tenants whose canary is in this plain data."""
        return list(dict.fromkeys(tenant for tenant, _ in self.search_in(data)))

    def search_in(self, data: Any) -> Iterator[tuple[str, str]]:
        """Each tenant whose canary is in this plain data, with its path, as in `.note.0`."""
        return self._search(data, "") if self._tenant_of else iter(())

    def lost(self, whole: str, shown: str) -> list[str]:
        """The canaries that are in a text, and not in what is shown of it."""
        kept = self.tenants_in(shown)
        return [self.of[tenant] for tenant in self.tenants_in(whole) if tenant not in kept]

    def search(self) -> Search:
        """A new search, for data that comes as a stream."""
        return Search(list(self._tenant_of))

    def tenants_found(self, search: Search) -> list[str]:
        """The tenants whose canary that search has met."""
        return list(dict.fromkeys(self._tenant_of[needle] for needle in search.found))

    def searched(self, text: str) -> tuple[list[str], bool]:
        """The tenants whose canary is in a text, and whether the search was whole."""
        if text not in self._known:
            search = self.search()
            stream = Stream(search)
            for start in range(0, len(text) if search.needles else 0, WINDOW):
                window = text[start : start + WINDOW].encode("latin-1", "replace")
                stream.feed(window, is_last=start + WINDOW >= len(text))
            self._known[text] = self.tenants_found(search), search.is_whole
        return self._known[text]

    def _in_text(self, text: str) -> list[str]:
        return self.searched(text)[0] if len(text) >= self._shortest else []

    def _search(self, data: Any, path: str) -> Iterator[tuple[str, str]]:
        if isinstance(data, str):
            for tenant in self._in_text(data):
                yield tenant, path
        elif isinstance(data, list) and data and all(type(i) is int and 0 <= i < 256 for i in data):
            # Temporal's JSON converter writes a bytes field as a list of integers.
            yield from self._search(bytes(data).decode("latin-1"), path)
        elif isinstance(data, dict):
            for key, item in data.items():
                if not isinstance(key, str) or len(key) >= self._shortest:
                    yield from self._search(key, path)
                if isinstance(item, str | dict | list):
                    yield from self._search(item, f"{path}.{key}")
        elif isinstance(data, list):
            for index, item in enumerate(data):
                yield from self._search(item, f"{path}.{index}")
