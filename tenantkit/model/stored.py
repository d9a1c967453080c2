"""What is stored outside Temporal, in one form for rows, keys, objects and files."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

Basis = Literal["", "column", "field", "key", "canary", "writer"]

MOST_ITEMS = 20_000
"""The most items that are read of one store, or kept of one call."""


@dataclass(frozen=True)
class Entry:
    """A row, key, object or file as its store has it. A trace keeps only hashes of it."""

    collection: str
    """Its table, bucket or folder."""
    key: object = None
    """What identifies it within the collection."""
    data: Any = None
    """A mapping of its fields, or its whole content."""
    _: KW_ONLY
    tenant: object = None
    """An id of the tenant that owns it, if the data does not show that."""


@dataclass(frozen=True)
class Store:
    """A database, cache or bucket whose contents can be listed."""

    url: str
    """Its name in findings, and for a `Destination` to match."""
    entries: Callable[[], Iterable[Entry] | Awaitable[Iterable[Entry]]]
    """Lists all that it holds now. It must not change anything."""


class Unreadable(Exception):
    """A store cannot be listed. The text says why, and quotes nothing that is stored."""


@dataclass(frozen=True, kw_only=True)
class Part:
    """A record in an item, without its ids and times: the whole, a line, or a list's element."""

    path: str = ""
    """That of the list that it is in."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """By a digest of its path and value, each field's path. A number's begins with `#`."""
    cases: tuple[str, ...] = ()
    """The keys of the cases that it names."""
    may_be_log: bool = False
    """Whether its names suggest that each attempt may rightly add one."""


@dataclass(frozen=True, kw_only=True)
class Item:
    """What a trace keeps of an `Entry`. Equal data has equal digests within one test process."""

    store: str
    """A URL, as `OutsideCall.destination` has it."""
    collection: str = ""
    key: str = ""
    """A digest of its key. Empty if that is not known, as for most rows in a statement."""
    name: str = ""
    """Its key as it may be shown: tenants' ids, and `…` for the rest."""
    has_case_key: bool = False
    """Whether a case's business key is a part of its key."""
    matched: tuple[str, ...] = ()
    """The declared patterns that match `store/collection/key`, longest first."""
    is_shared: bool = False
    """Whether the longest of those is declared as shared."""
    owner: str | None = None
    """The name of a tenant, or of a parent organisation."""
    basis: Basis = ""
    """What shows the owner. `column` is declared, and `field` only has a telling name."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """A digest of each field. Content that has no fields is under the empty name."""
    canaries: tuple[str, ...] = ()
    """The tenants whose canary is in its key or its content."""
    parts: tuple[Part, ...] = ()
    """In an inventory, what to compare with another run's. Audit rows and locks have none."""

    @property
    def label(self) -> str:
        """How a finding names it."""
        return "/".join(filter(None, (self.collection, self.name))) or self.store


@dataclass(frozen=True)
class Setting:
    """A setting of a database connection, such as the one that row-level security reads."""

    name: str
    tenant: str | None = None
    """The tenant that its value names. None if it is not set."""


@dataclass(frozen=True, kw_only=True)
class Scoping:
    """How an SQL statement chose its rows."""

    columns: tuple[str, ...] = ()
    """Those of its tables, each as `table.column`, if a `column:` locator is declared."""
    unscoped: tuple[Item, ...] = ()
    """The tables with a declared tenant column that it did not hold to one tenant."""
    relies_on: tuple[Setting, ...] = ()
    """The settings that decide which rows it sees, and that its own attempt did not make."""
    leaves: tuple[Setting, ...] = ()
    """Those that it made, and that were still on an open connection when the scenario ended."""
    gap: str = ""
    """Why it is not known whose rows it touched."""


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """What one store held at one moment."""

    store: str
    alias: str = ""
    """The store's URL without the scenario's folder, so that scenarios can be compared."""
    moment: str = ""
    """What the rule that asked for it called the moment."""
    order: int = 0
    """Its position in the scenario's record, as in `Call.start_order`."""
    items: tuple[Item, ...] = ()
    is_declared: bool = False
    """Whether it is one of the adapter's `outside_stores`."""
    unread_because: str = ""
    """Why `items` is not all that it held."""
