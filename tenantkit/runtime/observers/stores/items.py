"""Turning entries, which are in clear, into a trace's items, which are not."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from tenantkit.checks.offboarding.part import Offboarding
from tenantkit.checks.recovery.parts import stored_parts
from tenantkit.histories.plain import plain
from tenantkit.model.outside import Destination, OutsideCall, safe_url
from tenantkit.model.ownership import Ownership
from tenantkit.model.stored import Basis, Entry, Inventory, Item, Part
from tenantkit.model.trace import Trace
from tenantkit.model.withholding import digest_of
from tenantkit.runtime.observers.stores.contents import Document, decoded
from tenantkit.runtime.observers.summaries import field_name
from tenantkit.runtime.state.outgoing import contents_of
from tenantkit.runtime.state.scenario_state import ScenarioState


class Items:
    """Makes one scenario's items."""

    def __init__(
        self, state: ScenarioState, declared: Sequence[Destination], case_keys: Iterable[str]
    ) -> None:
        # A shorter one, or a small number, is in many a name by chance.
        telling = {key for key in case_keys if len(key) > (5 if key.isdecimal() else 2)}
        any_key = "|".join(map(re.escape, telling)) or "(?!)"
        self._case_key = re.compile(rf"(?<![^\W_])(?:{any_key})(?![^\W_])")
        self.ownership = Ownership(state.policy)
        self._state = state
        self._shown: dict[str, str] = {}
        self._declared = sorted(declared, key=lambda one: -len(one.pattern))

    def of(self, url: str, entries: Iterable[Entry]) -> tuple[Item, ...]:
        """The items for some entries of the store at this URL."""
        if not entries:
            return ()
        store = self.shown(url)
        return tuple(self._item(url, store, entry) for entry in entries)

    def held(self, url: str, entries: Sequence[Entry], trace: Trace) -> tuple[Item, ...]:
        """The same for an inventory, which may be compared with another scenario's."""

        def parts(entry: Entry) -> tuple[Part, ...]:
            key, data = (plain(one, contents_of) for one in (entry.key, entry.data))
            name = self.steady(entry.collection).rstrip("/").rpartition("/")[2]
            return stored_parts(name, self.steady(_text(key)), data, trace, self.digest)

        pairs = zip(self.of(url, entries), entries, strict=True)
        return tuple(replace(item, parts=parts(entry)) for item, entry in pairs)

    def shown(self, url: str) -> str:
        """A store's URL, as a trace has it."""
        if url not in self._shown:
            matched = [one for one in self._declared if one.matches(url)]
            safe = safe_url(url, matched, self._state.policy.lists)
            self._shown[url] = url if self._state.show_values else safe
        return self._shown[url]

    def steady(self, text: str) -> str:
        """A text without what differs from one scenario to the next, such as its folder."""
        for varying in self._state.recorder.varying:
            text = text.replace(varying, "")
        return text

    def digest(self, data: Any) -> str:
        """The digest of a key or a field. `7` and `"7"` have the same one."""
        return digest_of(self.steady(_text(data)))

    def _item(self, url: str, store: str, entry: Entry) -> Item:
        key = "" if entry.key is None else _text(plain(entry.key, contents_of))
        data = plain(entry.data, contents_of)
        fields = data if isinstance(data, dict) else {} if data is None else {"": data}
        canaries = self._state.canaries.tenants_in([key, data])
        owner, basis = self._owner(entry, key, fields, canaries)
        address = "/".join(filter(None, (url.rstrip("/"), entry.collection.strip("/"), key)))
        matched = [one for one in self._declared if one.matches(address)]
        return Item(
            store=store,
            collection=self.steady(entry.collection),
            key=self.digest(key) if key else "",
            name=key if self._state.show_values else self._name(url, entry, key),
            has_case_key=bool(self._case_key.search(self.steady(f"{entry.collection}/{key}"))),
            matched=tuple(one.shown().pattern for one in matched),
            is_shared=any(one.shared for one in matched[:1]),
            owner=owner,
            basis=basis,
            fields={field_name(name): self.digest(value) for name, value in fields.items()},
            canaries=tuple(canaries),
        )

    def _name(self, url: str, entry: Entry, key: str) -> str:
        """What the adapter keeps by name is shown as it wrote that, so that checks can tell."""
        whole = entry.key
        if url.startswith("file:") and isinstance(whole, list):
            whole = whole[0]  # The file that a record is in.
        promise = self._state.policy.part(Offboarding)
        for glob in promise.keeps if promise and isinstance(whole, str) else ():
            path = f"/{entry.collection}/{whole}"
            if fnmatchcase(path, f"*/{glob}") and not fnmatchcase(path, f"*/{glob}/*"):
                return glob.rpartition("/")[2]
        return self.ownership.shown(key)

    def _owner(
        self, entry: Entry, key: str, fields: dict[str, Any], canaries: Sequence[str]
    ) -> tuple[str | None, Basis]:
        if owner := self.ownership.named(entry.tenant):
            return owner, "column"
        owner, basis = self.ownership.of_fields(fields, entry.collection)
        if owner:
            return owner, basis
        if isinstance(entry, Document) and (owner := self._named_inside(fields, entry.collection)):
            return owner, "field"
        # A row's key is made of its columns, which say what they hold.
        if isinstance(entry.key, str) and (
            owner := self.ownership.of_key(f"{self.steady(entry.collection)}/{self.steady(key)}")
        ):
            return owner, "key"
        return (canaries[0], "canary") if len(canaries) == 1 else (None, "")

    def _named_inside(self, row: dict[str, Any], table: str) -> str | None:
        """Beside a tenant column, even an empty one, a tenant in JSON is only mentioned."""
        if any(self.ownership.basis_of(column, table) for column in row):
            return None
        documents = (one for one in map(decoded, row.values()) if isinstance(one, dict))
        owners = {self.ownership.of_fields(one)[0] for one in documents} - {None}
        return owners.pop() if len(owners) == 1 else None


def _text(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data, sort_keys=True)


def with_writers(
    inventories: Iterable[Inventory], calls: Sequence[OutsideCall]
) -> tuple[Inventory, ...]:
    """Give each item whose data shows no owner to the tenant that wrote it, if only one did."""
    writers: dict[object, set[str | None]] = {}
    shapes: dict[tuple[str, str], set[tuple[str, ...]]] = {}
    operations = {call.operation.lower() for call in calls}
    for call in calls:
        for item in call.written:
            # A row that is inserted is known only by the values that it was given.
            names = () if item.key else tuple(sorted(item.fields))
            # Where rows are updated, their ids are likely to stay.
            is_updated = f"update {item.collection.lower()}" in operations
            ids = tuple(name for name in names if is_updated and name.split("_")[-1] == "id")
            for shape in {names, ids or names}:
                shapes.setdefault((item.store, item.collection), set()).add(shape)
                writers.setdefault(_mark(item, shape), set()).add(call.tenant)

    def owned(item: Item) -> Item:
        known = shapes.get((item.store, item.collection), ())
        matched = [names for names in known if _mark(item, names) in writers]
        closest = (names for names in matched if not any({*names} < {*more} for more in matched))
        tenants = {tenant for names in closest for tenant in writers[_mark(item, names)]}
        if item.owner or len(tenants) != 1 or None in tenants:
            return item
        return replace(item, owner=tenants.pop(), basis="writer")

    return tuple(replace(one, items=tuple(map(owned, one.items))) for one in inventories)


def _mark(item: Item, names: Sequence[str]) -> object:
    values = tuple((name, item.fields.get(name)) for name in names)
    return item.store, item.collection, values or item.key
