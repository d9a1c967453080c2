"""Two tenants do not use one file, object, key or lock, unless it is declared as shared.

Correct platforms share some without saying so. Adding to a log or a counter is therefore left
alone, and so is an update of what was just read, unless the name has the case's key in it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from tenantkit.checks.destinations import finding_at
from tenantkit.model.outside import OutsideCall
from tenantkit.model.policy import Policy
from tenantkit.model.refs import StepUse
from tenantkit.model.stored import Item
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Severity

_LIKELY = (
    "put the tenant in its name. If tenants share it on purpose, "
    "declare it as a Destination with shared=True"
)


@dataclass
class _History:
    """What has happened to one item."""

    writer: str | None = None
    written: Item | None = None
    was_replaced: bool = False
    is_deleted: bool = False
    readers: set[StepUse] = field(default_factory=set)


def collisions_in(trace: Trace, policy: Policy) -> list[Finding]:
    """One finding for each step, pair of tenants and kind of meeting."""
    found: dict[object, Finding] = {}
    for finding in _meetings(trace, policy):
        found.setdefault((finding.code, finding.step, finding.tenant), finding)
    return list(found.values())


def _meetings(trace: Trace, policy: Policy) -> Iterator[Finding]:
    histories: dict[object, _History] = {}

    def followed(items: tuple[Item, ...]) -> Iterator[tuple[Item, _History]]:
        for item in (item for item in items if item.key and not item.is_shared):
            yield item, histories.setdefault((item.store, item.collection, item.key), _History())

    # A row has its own key, which the database keeps unique.
    for call in (call for call in trace.outside_calls if call.kind != "sql" and not call.error):
        for item, history in followed(call.read):
            history.readers.add(call.use)
            if call.step not in policy.filters_in_code:
                yield from _read(call, item, history)
        for item, history in followed(call.written):
            yield from _misplaced(call, item, policy)
            is_everyones = item.basis == "key" and policy.tenant(item.owner) is None
            if writer := None if is_everyones else _writer_of(call, item):
                yield from _written(call, item, writer, history)
            if call.took_effect or history.writer is None:
                history.writer, history.written, history.is_deleted = writer, item, False
                history.was_replaced = call.write == "replaces" and call.use not in history.readers
        for item, history in followed(call.deleted):
            yield from _deleted(call, item, history)
            history.is_deleted = True


def _writer_of(call: OutsideCall, item: Item) -> str | None:
    """Work that serves every tenant may use one scratch file for each in turn."""
    is_a_cases = item.has_case_key and len(item.canaries) == 1
    return call.tenant or (item.canaries[0] if is_a_cases else None)


def _written(call: OutsideCall, item: Item, writer: str, history: _History) -> Iterator[Finding]:
    if history.written is None or history.writer in (None, writer):
        return
    message = f"{history.writer} and {writer} both write {_name(call, item)}"
    overwrites = call.write == "replaces" and item.fields and call.use not in history.readers
    is_a_lock = history.is_deleted or not call.took_effect
    if item.has_case_key or (overwrites and (is_a_lock or item.fields != history.written.fields)):
        yield _finding(call, "isolation/id-collision", message, writer)


def _read(call: OutsideCall, item: Item, history: _History) -> Iterator[Finding]:
    """An item whose data shows no owner is its writer's."""
    is_anothers = call.tenant and history.writer not in (None, call.tenant)
    if is_anothers and not (item.owner or item.canaries or history.is_deleted):
        message = f"{call.tenant} read {_name(call, item)}, which {history.writer} wrote"
        if item.has_case_key:
            yield _finding(call, "isolation/foreign-data", message, call.tenant)
        elif history.was_replaced:
            yield _finding(call, "isolation/shared-cache", message, call.tenant, "warning")


def _deleted(call: OutsideCall, item: Item, history: _History) -> Iterator[Finding]:
    """One whose name or fields say whose it is has been judged by those."""
    is_anothers = call.tenant and history.writer not in (None, call.tenant)
    is_private = item.has_case_key or history.writer in item.canaries
    if is_anothers and is_private and item.basis in ("", "canary") and not history.is_deleted:
        message = f"{call.tenant} deleted {_name(call, item)}, which {history.writer} wrote"
        yield _finding(call, "isolation/foreign-write", message, call.tenant)


def _misplaced(call: OutsideCall, item: Item, policy: Policy) -> Iterator[Finding]:
    """One tenant's data under another's name, whoever put it there."""
    if item.basis != "key" or item.owner is None:
        return
    for tenant in [call.tenant] if call.tenant else item.canaries:
        if policy.are_unrelated(item.owner, tenant):
            message = f"{tenant}'s data was written to {_name(call, item)}, which is {item.owner}'s"
            likely = "a name or a folder that is cached, or chosen, without the tenant"
            yield finding_at(call, "isolation/foreign-write", message, likely, "violation", tenant)


def _name(call: OutsideCall, item: Item) -> str:
    return call.destination if call.kind == "file" else f"{item.label} of {item.store}"


def _finding(
    call: OutsideCall, code: str, message: str, tenant: str | None, severity: Severity = "violation"
) -> Finding:
    return finding_at(call, code, message, _LIKELY, severity, tenant)
