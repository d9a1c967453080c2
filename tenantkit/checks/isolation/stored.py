"""No tenant's step reads, returns, changes or deletes what another tenant owns."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from tenantkit.checks.destinations import finding_at
from tenantkit.checks.owners import call_envelope
from tenantkit.model.outside import OutsideCall
from tenantkit.model.ownership import Ownership
from tenantkit.model.policy import Policy
from tenantkit.model.refs import StepUse
from tenantkit.model.stored import Inventory, Item
from tenantkit.model.trace import Call, Trace
from tenantkit.model.verdict import Finding, Place, Verdict

# Any tenant may read what another merely wrote, such as an exchange rate.
_STATED = ("column", "field", "key")
_READ_FIX = (
    "a query or a key that lacks the tenant. If the step picks out its own in code, list it in "
    "`filters_in_code`; if tenants share this on purpose, declare it as a shared Destination"
)
_WRITE_FIX = "a statement or a key that lacks the tenant: add the tenant to its condition"


def check_stored(trace: Trace, policy: Policy) -> Verdict:
    """The part of the isolation check that is about rows, keys, objects and files."""
    judge = _Judge(trace, policy)
    findings: dict[object, Finding] = {}
    for finding in (*judge.in_calls(), *judge.in_results()):
        findings.setdefault((finding.code, finding.step, finding.tenant), finding)
    # A comparison knows less about the cause, so it adds only what no call has shown.
    for finding in judge.between_inventories():
        if all((f.code, f.tenant) != (finding.code, finding.tenant) for f in findings.values()):
            findings[finding.code, finding.tenant] = finding
    count = sum(len(c.read) + len(c.changed) + len(c.deleted) for c in trace.outside_calls)
    return Verdict("isolation", tuple(findings.values()), {"stored items": count} if count else {})


def foreign_reads(trace: Trace, policy: Policy) -> dict[int, str]:
    """By the `id` of each call that read another tenant's data, that tenant."""
    judge = _Judge(trace, policy)
    calls = (call for call in trace.outside_calls if call.step not in policy.filters_in_code)
    found = ((call, judge.first_foreign(call, call.read, is_read=True)) for call in calls)
    return {id(call): foreign[0] for call, foreign in found if foreign}


class _Judge:
    def __init__(self, trace: Trace, policy: Policy) -> None:
        self._trace, self._policy, self._ownership = trace, policy, Ownership(policy)
        self._attempts = {call.use: call for call in trace.calls}

    def in_calls(self) -> Iterator[Finding]:
        for call in self._trace.outside_calls:
            if call.step not in self._policy.filters_in_code:
                yield from self._touched(call, "read", call.read, is_read=True)
            yield from self._touched(call, "changed", call.changed)
            yield from self._touched(call, "deleted", call.deleted)
            # Only a declared column proves that a new record was filed under another tenant.
            filed = tuple(item for item in call.written if item.basis == "column")
            yield from self._touched(call, "wrote", filed)
            yield from self._misfiled(call)

    def _misfiled(self, call: OutsideCall) -> Iterator[Finding]:
        """A canary shows whose data a record is, also where no tenant's step wrote it."""
        for item in (item for item in call.written if item.basis in ("column", "field")):
            for tenant in (name for name in item.canaries if call.tenant in (None, name)):
                if owner := self._other_owner(item, tenant, call.use):
                    message = f"{tenant}'s data was written to {item.label} as {owner}'s"
                    likely = "a tenant's id that is cached, or taken from the first of a batch"
                    code = "isolation/foreign-write"
                    yield finding_at(call, code, message, likely, "violation", tenant)

    def first_foreign(
        self, call: OutsideCall, items: tuple[Item, ...], *, is_read: bool
    ) -> tuple[str, Item] | None:
        tenant = call.tenant
        for item in items if tenant else ():
            # Whoever owns it, no other tenant's data belongs in what this one reads.
            marked = (name for name in item.canaries if is_read and name != tenant)
            owner = self._other_owner(item, str(tenant), call.use) or next(marked, None)
            if owner and not item.is_shared:
                return owner, item
        return None

    def _touched(
        self, call: OutsideCall, did: str, items: tuple[Item, ...], *, is_read: bool = False
    ) -> Iterator[Finding]:
        if found := self.first_foreign(call, items, is_read=is_read):
            owner, item = found
            yield finding_at(
                call,
                "isolation/foreign-data" if is_read else "isolation/foreign-write",
                f"{call.tenant}'s {call.step} {did} {owner}'s data in {item.label}",
                _READ_FIX if is_read else _WRITE_FIX,
                "violation",
            )

    def _other_owner(self, item: Item, tenant: str, use: StepUse | None) -> str | None:
        is_stated = item.basis in _STATED and not item.is_shared
        return item.owner if is_stated and self._is_other(item.owner, tenant, use) else None

    def _is_other(self, owner: str | None, tenant: str, use: StepUse | None) -> bool:
        """A step that was told to work for the owner is judged as a foreign identity."""
        if owner is None or not self._policy.are_unrelated(owner, tenant):
            return False
        call = self._attempts.get(use) if use else None
        ids = self._policy.identify(call_envelope(call)) if call else ()
        return all(self._ownership.named(one) != owner for _, one in ids)

    def in_results(self) -> Iterator[Finding]:
        for call in self._trace.calls:
            results = (v.data for v in call.values if v.role == "result" and not call.stubbed)
            for record in (record for result in results for record in _records(result)):
                owner, _ = self._ownership.of_fields(record)
                if call.tenant and self._is_other(owner, call.tenant, call.use):
                    yield Finding(
                        "isolation/foreign-data",
                        f"{call.tenant}'s {call.name} returned a record that belongs to {owner}",
                        places=(_place(call),),
                        likely="a query or a cache key that lacks the tenant",
                        step=call.name,
                        tenant=call.tenant,
                    )
                    break

    def between_inventories(self) -> Iterator[Finding]:
        """Triggers, cascades, procedures and the adapter's own stores show only in this way."""
        by_store: dict[str, list[Inventory]] = {}
        for inventory in self._trace.inventories:
            by_store.setdefault(inventory.store, []).append(inventory)
        for inventories in by_store.values():
            for before, after in itertools.pairwise(inventories):
                if not after.unread_because and (call := self._only_worker(before, after)):
                    yield from self._lost(before, after, call)

    def _only_worker(self, before: Inventory, after: Inventory) -> Call | None:
        """A step of the one tenant that can have changed the store meanwhile."""
        steps = [
            call
            for call in self._trace.calls
            if call.start_order < after.order and (call.end_order or after.order) > before.order
        ]
        if len({call.tenant for call in steps}) != 1 or steps[0].tenant is None:
            return None
        if self._trace.has_other_steps:
            return None
        if after.is_declared:
            return steps[0]
        # Keys expire and files are rotated with no step's doing. Rows do not.
        uses = {call.use for call in steps}
        calls = [c for c in self._trace.outside_calls if c.destination == after.store]
        if any(call.kind != "sql" or (call.write and not call.tenant) for call in calls):
            return None
        during = sorted((c for c in calls if c.use in uses), key=lambda c: c.write != "replaces")
        return self._attempts[during[0].use] if during else None

    def _lost(self, before: Inventory, after: Inventory, call: Call) -> Iterator[Finding]:
        kept = {_content(item) for item in after.items}
        keys = {(item.collection, item.key) for item in after.items if item.key}
        for item in before.items:
            owner = self._other_owner(item, str(call.tenant), None)
            if owner and _content(item) not in kept:
                did = "changed" if (item.collection, item.key) in keys else "changed or deleted"
                yield Finding(
                    "isolation/foreign-write",
                    f"{call.tenant}'s case {did} {owner}'s data in {item.label} of {item.store}",
                    places=(Place("found", call.workflow_id, call.run_id, None, item.store),),
                    likely=_WRITE_FIX,
                    tenant=call.tenant,
                )
                return


def _content(item: Item) -> object:
    return item.collection, item.key, item.owner, frozenset(item.fields.items())


def _records(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict):
        yield data
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _records(item)


def _place(call: Call) -> Place:
    subject = f"attempt {call.attempt} of {call.kind} {call.name}"
    what = f"{subject}, result"
    return Place(
        "found", call.workflow_id, call.run_id, None, what, subject=subject, step=call.name
    )
