"""The settings of a PostgreSQL connection, such as the tenant that row-level security reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tenantkit.model.ownership import Ownership
from tenantkit.runtime.state.outgoing import UNKNOWN

MAY_SET = re.compile(r"\b(?:set_config|reset|discard)\b|(?:^|[;/\n])\s*set\b", re.IGNORECASE)

# sqlglot takes most of these for commands that it does not know.
_COMMENTS = r"(?:\s|--[^\n]*+|/\*.*?\*/)*+"
_SET = re.compile(
    rf"""{_COMMENTS}(RE)?SET\s+(?:SESSION\s+|(LOCAL)\s+)?"?([\w."]+)\s*(?:TO\b|=)?\s*(.*)""",
    re.IGNORECASE | re.DOTALL,
)
_DISCARD = re.compile(r"\s*DISCARD\s+ALL", re.IGNORECASE)
_END = re.compile(r"\s*(?:(COMMIT|END)|ROLLBACK|ABORT)\b(?![^;]*\bTO\b)", re.IGNORECASE)


@dataclass(eq=False)
class Assignment:
    """A value that a statement gave to a setting."""

    name: str
    value: Any
    """Empty after a reset, and `UNKNOWN` if it could not be followed."""
    is_local: bool = False
    by: object = None
    """The attempt that made it."""

    def tenant(self, ownership: Ownership) -> str | None:
        """The tenant that its value names, also as a part of a role's or a schema's name."""
        if not isinstance(self.value, str):
            return None
        return ownership.named(self.value) or ownership.of_key(self.value)


@dataclass(eq=False)
class Session:
    """What is in force on one connection. A rollback undoes a SET too."""

    is_open: Callable[[], bool]
    committed: dict[str, Assignment] = field(default_factory=dict)
    ever: dict[tuple[str, str], Assignment] = field(default_factory=dict)
    """One for each name and value that has been assigned."""
    _pending: list[Assignment] = field(default_factory=list)

    def in_force(self) -> dict[str, Assignment]:
        """By name."""
        return self.committed | {one.name: one for one in self._pending}

    def keeps(self, one: Assignment) -> bool:
        """Whether the connection's next user would find this assignment in force."""
        return self.committed.get(one.name) is one and self.is_open()

    def found_idle(self) -> None:
        """If a transaction ended unseen, nothing says whether its settings stayed."""
        for one in self._pending:
            one.value = one.value if one.is_local else UNKNOWN
        self.end(commits=True)

    def end(self, *, commits: bool) -> None:
        """Its transaction has ended."""
        pending, self._pending = self._pending, []
        self.committed |= {one.name: one for one in pending if commits and not one.is_local}

    def forget(self) -> None:
        """The connection has been reset."""
        self.committed, self._pending = {}, []

    def ran(self, text: str, calls: list[Assignment], by: object) -> Iterator[Assignment]:
        """Follow one statement, given its calls of `set_config`. Yields what it assigned."""
        if ended := _END.match(text):
            self.end(commits=bool(ended[1]))
        for one in (*self._assignments(text), *calls):
            # Only these decide which rows a statement sees.
            if "." in one.name or one.name in ("role", "search_path"):
                one.by = by
                self._pending.append(one)
                self.ever[one.name, str(one.value)] = replace(one, by=None)
                yield one

    def _assignments(self, text: str) -> list[Assignment]:
        if _DISCARD.match(text):
            return [Assignment(name, "") for name in self.in_force()]
        if not (found := _SET.match(text)):
            return []
        name, value = found[3].replace('"', "").lower(), found[4].strip()
        if name == "all":
            return [Assignment(name, "") for name in self.in_force() if name != "role"]
        if found[1] or value.lower() in ("default", "none"):
            value = ""
        value = value.replace("'", '"') if name == "search_path" else value.strip("'\"")
        return [Assignment("search_path" if name == "schema" else name, value, bool(found[2]))]
