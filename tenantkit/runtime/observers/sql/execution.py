"""One run of a statement, as the drivers' hooks fill it in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenantkit.model.stored import MOST_ITEMS, Entry
from tenantkit.runtime.observers.sql.sessions import Assignment, Session
from tenantkit.runtime.observers.stores.contents import Document

Row = tuple[Any, ...]

CONTROL = ("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "PRAGMA")


@dataclass(eq=False)
class Execution:
    """The `source` of a statement's `Outgoing`."""

    database: Any
    """The `Database` that it went to."""
    session: Session | None = None
    results: list[tuple[Sequence[str], Row]] = field(default_factory=list)
    """Each row that came back, after its columns' names."""
    assigned: list[Assignment] = field(default_factory=list)
    gap: str = ""
    """Why it is not known whose rows it touched."""

    # The rest is known only where a scenario examines statements.
    examined: int = 0
    """How many sets of parameters have been dealt with."""
    columns: list[str] = field(default_factory=list)
    """Those of its tables, each as `table.column`."""
    collections: dict[tuple[str, str], str] = field(default_factory=dict)
    """For each table as the statement names it, the one that the search path led to."""
    parents: dict[str, list[str]] = field(default_factory=dict)
    """For each table with no tenant column, those through which its rows have an owner."""
    documents: set[str] = field(default_factory=set)
    """The tables with neither a tenant column nor a foreign key."""
    unscoped: list[str] = field(default_factory=list)
    relies_on: list[tuple[str, str | None]] = field(default_factory=list)
    """Each setting that its attempt did not make, with the tenant that it names."""
    targets: list[Entry] = field(default_factory=list)
    """The rows that it was about to change."""
    least_changed: int = 0
    """How many rows it must report as changed, for `targets` to be among them."""
    owners: dict[str, dict[Row, list[Any]]] = field(default_factory=dict)
    """By table, and by the text of a row that it could return, the owner of each such row."""

    def kind_of(self, collection: str) -> type[Entry]:
        """Some of a row's columns do not show whether its table has a tenant column."""
        return Document if collection in self.documents else Entry

    def fetched(self, names: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
        """Keep rows that came back."""
        for row in rows:
            if len(self.results) >= MOST_ITEMS:
                self.gap = f"only the first {MOST_ITEMS:,} rows that came back were searched"
                return
            self.results.append((names, tuple(row)))
