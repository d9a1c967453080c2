"""Checking that a deleted tenant's data is gone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tenantkit.checks.comparison import effects_of, some_of
from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.checks.offboarding.deletion import Deletion, items_at, version_of
from tenantkit.checks.offboarding.part import Offboarding
from tenantkit.checks.offboarding.usual import Usual
from tenantkit.checks.offboarding.writes import Writes
from tenantkit.checks.steps import at_call
from tenantkit.model.census import Census
from tenantkit.model.policy import Policy
from tenantkit.model.stored import Item
from tenantkit.model.trace import Call, Effect, Trace
from tenantkit.model.verdict import Finding, Verdict

STORED = "items to delete"
_AUDIT = re.compile(r"(?i)(?<![a-z])audit")


class _Left(NamedTuple):
    """One item or effect that outlived its tenant."""

    place: str
    name: str
    writers: Sequence[Call]
    """The steps that may have written it once the deletion had begun."""
    is_effect: bool = False


class DataCheck:
    """Judges what the stores and `effects` held after one deletion."""

    def __init__(self, trace: Trace, policy: Policy, deletion: Deletion, usual: Usual) -> None:
        self._trace, self._policy, self._deletion, self._usual = trace, policy, deletion, usual
        self._tenant = deletion.tenant
        self._promise = policy.part(Offboarding)
        self._writes = Writes(trace, deletion, usual.steps)
        self._before = [item for item in items_at(trace, deletion.before) if self._must_go(item)]
        self._versions = set(map(version_of, self._before))
        self._notes: dict[str, None] = {}

    def verdict(self) -> Verdict:
        """One finding for each table, bucket or folder in which something is left."""
        deletion, groups = self._deletion, defaultdict[object, list[_Left]](list)
        for census in filter(None, (deletion.after, deletion.later)):
            found = defaultdict[object, list[_Left]](list)
            for left in (*self._items_left(census), *self._effects_left(census)):
                found[left.place, self._is_late(left)].append(left)
            groups = found | groups
        findings = [*map(self._finding, groups.values()), *self._unread()]
        self._note_unlisted()
        stored = len(self._before) + len(self._effects(deletion.before))
        return Verdict("offboarding", tuple(findings), {STORED: stored}, tuple(self._notes))

    def _is_kept(self, *names: str) -> bool:
        """A glob covers what is below a folder too, and a table whatever its schema."""
        return any(
            fnmatchcase(name, pattern)
            for glob in (self._promise.keeps if self._promise else ())
            for pattern in (glob, f"*[./]{glob}", f"{glob}/*", f"*/{glob}/*")
            for name in names
        )

    def _is_own(self, item: Item) -> bool:
        if self._tenant in item.canaries:
            return True
        is_common = item.is_shared or (item.collection, item.key) in self._usual.common
        return item.owner == self._tenant and not (item.basis == "writer" and is_common)

    def _must_go(self, item: Item) -> bool:
        is_spared = self._writes.is_only_read(item.store) or self._is_kept(*_names_of(item))
        return self._is_own(item) and not is_spared

    def _items_left(self, census: Census) -> Iterator[_Left]:
        for item in filter(self._is_own, items_at(self._trace, census)):
            is_new = version_of(item) not in self._versions
            if self._is_kept(*_names_of(item)):
                self._notes[f"kept, as declared: {_place_of(item)}"] = None
            elif self._must_go(item) and is_new and self._is_tombstone(item):
                self._notes[f"the deletion left a record of itself in {_place_of(item)}"] = None
            elif self._must_go(item):
                writers = self._writes.since_deletion(item, is_new=is_new)
                yield _Left(_place_of(item), item.label, writers)

    def _is_tombstone(self, item: Item) -> bool:
        """Whether an item that is new or changed has none of the cases' data."""
        if self._tenant in item.canaries or item.collection in self._usual.unobserved:
            return False
        # Cases may write to its table too. A row that is only marked as deleted keeps its key.
        is_added = item.key and all(
            (one.collection, one.key) != (item.collection, item.key) for one in self._before
        )
        is_logged = not item.store.startswith("file:") and _AUDIT.search(item.collection)
        if is_added or is_logged:
            return not self._writes.since_deletion(item, is_new=False)
        return not self._writes.of(item)

    def _effects(self, census: Census) -> list[Effect]:
        """Those that stand for stored data. A payment, say, can never be deleted."""
        effects = effects_of(census, self._policy, self._tenant)
        effects = [effect for effect in effects if not self._is_kept(effect.key)]
        if self._usual.deletes_effects:
            return effects
        if effects and self._usual.has_items:
            self._notes["effects() was not judged, since the deletion removes none of them"] = None
            return []
        canaries = Canaries(self._trace.canaries)
        return [e for e in effects if self._tenant in canaries.tenants_in([e.key, e.data])]

    def _effects_left(self, census: Census) -> Iterator[_Left]:
        before = {effect.key for effect in self._effects(self._deletion.before)}
        for effect in self._effects(census):
            writers = self._writes.since_deletion(None, is_new=effect.key not in before)
            if writers or effect.key in before:
                yield _Left("effects()", effect.key, writers, is_effect=True)

    def _is_late(self, left: _Left) -> bool:
        return bool(left.writers) and {call.use for call in left.writers} <= self._writes.in_flight

    def _finding(self, group: Sequence[_Left]) -> Finding:
        first, tenant = group[0], self._tenant
        writer = first.writers[-1] if first.writers else None
        # Where stores show the data, an effect that remains may be a message that was sent.
        is_certain = not (first.is_effect and self._usual.has_items)
        code, message = "offboarding/data-remains", f"{tenant}'s data remains in {first.place}"
        if writer and self._is_late(first):
            code = "offboarding/late-write"
            message = (
                f"{writer.name} was in flight when {tenant} was deleted, "
                f"and then wrote to {first.place}"
            )
            is_certain &= self._promise is not None
        return Finding(
            code,
            message,
            severity="violation" if is_certain else "warning",
            places=(at_call("found", writer),) if writer else (),
            detail=f"{len(group)} left: {some_of(sorted({left.name for left in group}))}",
            step=writer.name if writer else None,
            tenant=tenant,
        )

    def _unread(self) -> Iterator[Finding]:
        for one in self._trace.inventories:
            is_needed = not self._writes.is_only_read(one.store) and not self._is_kept(one.store)
            if one.moment == self._deletion.after.moment and one.unread_because and is_needed:
                yield Finding(
                    "offboarding/no-evidence",
                    f"{one.alias or one.store} could not be read back: {one.unread_because}",
                    severity="inconclusive",
                    likely="list what it holds in `outside_stores`, or name it in "
                    "`Offboarding.keeps`",
                )

    def _note_unlisted(self) -> None:
        """An endpoint may well store what it is sent, and nothing here can tell."""
        listed = {one.store for one in self._trace.inventories}
        for call in self._trace.outside_calls:
            stores = {call.destination, *(item.store for item in (*call.written, *call.changed))}
            may_store = bool(call.write) or call.kind == "connection"
            if call.tenant == self._tenant and may_store and stores.isdisjoint(listed):
                self._notes[f"not read back, and may keep its data: {call.destination}"] = None


def _names_of(item: Item) -> tuple[str, ...]:
    return item.collection, item.label, item.store


def _place_of(item: Item) -> str:
    if item.store.startswith("file:"):
        return f"the folder {item.collection or '.'}"
    store = item.store.rstrip("/").rpartition("/")[2] or item.store
    return f"{item.collection} ({store})" if item.collection else item.store
