"""What a trace keeps of a body, a parameter or a log line: its size, a hash and its canaries."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.model.history import Role, Value
from tenantkit.model.withholding import HIDDEN, digest_of
from tenantkit.runtime.state.sent import HEAD, Sent

# A key of any other shape may be data itself.
_FIELD = re.compile(r"(?:[A-Z]?[a-z]{1,16}+[_-]?){1,4}|\d{1,5}")
_COLUMN = re.compile(r"_?(?:[A-Za-z]{1,20}+\d{0,3}+(?:[_-]|$)){0,8}")


def field_name(name: str) -> str:
    """A stored field's name, or a digest of one that may be data itself."""
    return name if _COLUMN.fullmatch(name) else HIDDEN + digest_of(name)


class Summaries:
    """With `show_values`, the start of each value is kept too."""

    def __init__(self, canaries: Canaries, *, show_values: bool) -> None:
        self.show_values = show_values
        self._canaries = canaries
        # Most calls repeat a URL, a statement or their headers.
        self._known: dict[tuple[Role, str, str], Value] = {}

    def of(self, role: Role, key: str, data: Any) -> Value:
        """The summary of some plain data."""
        text = data if isinstance(data, str) else json.dumps(data)
        known = role, key, digest_of(text)
        if known not in self._known:
            shown = data if len(text) <= HEAD else text[:HEAD] + HIDDEN
            value = Value(role, key, shown, size=len(text), digest=known[2])
            self._known[known] = self._summary(value, data)
        return self._known[known]

    def of_sent(self, key: str, sent: Sent, fields: Any) -> tuple[Value, bool]:
        """The summary of a body, given its fields if it has any, and whether all was searched."""
        tenants, digest, is_whole = sent.searched()
        if ("input", key, digest) not in self._known:
            shown = sent.head + HIDDEN if sent.size > HEAD else fields or sent.head
            value = Value("input", key, shown, size=sent.size, digest=digest)
            self._known["input", key, digest] = self._summary(value, fields, tenants)
        return self._known["input", key, digest], is_whole

    def hold_canaries(self, values: Iterable[Value]) -> bool:
        """Whether any tenant's data is among these values."""
        return any(self._canaries.within(values))

    def _summary(self, value: Value, fields: Any, tenants: Sequence[str] = ()) -> Value:
        paths = dict.fromkeys(tenants, "")
        for tenant, path in reversed(list(self._canaries.search_in(fields))):
            paths[tenant] = ".".join(p if _FIELD.fullmatch(p) else "*" for p in path.split(".")[1:])
        found: dict[str, str] = {}
        for tenant, path in paths.items():
            found[path] = f"{found.get(path, '')} {self._canaries.of[tenant]}".lstrip()
        data: Any = found.get("") if found.keys() <= {""} else found
        if self.show_values:
            is_all_shown = paths.keys() <= {*self._canaries.tenants_in(value.data)}
            data = value.data if is_all_shown else {"start": value.data, "rest": data}
        return Value(value.role, value.key, data, size=value.size, digest=value.digest)
