"""Which cases nothing should have changed, and whether they stored what they do alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from tenantkit.checks.comparison import some_of
from tenantkit.checks.recovery.contents import Contents, stored_at, usual_values
from tenantkit.checks.registry import endings
from tenantkit.model.fault import CRASHES, HARMLESS, SUGGESTIONS
from tenantkit.model.policy import Policy
from tenantkit.model.trace import CaseRecord, Trace

SLACK = timedelta(seconds=30)
"""Virtual time also passes as real time does. More than this, and a rule has moved it."""
_SAME_DAY = timedelta(hours=1)


def is_undisturbed(trace: Trace, case: CaseRecord, policy: Policy, began: datetime) -> bool:
    """Whether no fault, limit, other case of its own or jump in time may rightly change it."""
    faults = [f for f in trace.faults if f.kind not in HARMLESS | SUGGESTIONS]
    limits = {label for label, one in endings().items() if one.is_limit}
    others = {other.tenant for other in trace.cases if other is not case}
    return not (
        case.tenant in others
        or any(_shares_limits(case.tenant, other, policy) for other in others)
        or any(f.kind in CRASHES or f.tenant in (None, case.tenant) for f in faults)
        or any(message.probe or message.kind == "action" for message in trace.messages)
        or case.labels & {*limits, "mingled"}
        or case.status == "refused"
        or (case.status == "running" and "stalled" not in case.labels)
        or case.started - began > _SAME_DAY
    )


def was_treated_alike(trace: Trace, case: CaseRecord, clean: Trace) -> bool:
    """Whether it was sent what the clean case was, and nothing kept it waiting for longer."""
    usual = clean.cases[0]
    sent, usually_sent = _sent_to(trace, case), _sent_to(clean, usual)
    if sent - usually_sent:
        return False
    if end_of(trace, case) - case.started <= end_of(clean, usual) - usual.started + SLACK:
        return True
    # It may have waited for a message, a held step, or what a faulted case had taken.
    longest = {call.name: _length(clean, call.name) for call in clean.calls}
    was_held = any(
        _length(trace, name) > longest.get(name, timedelta(0)) + SLACK
        for name in {call.name for call in trace.calls}
    )
    return not (usually_sent or was_held or any(f.kind not in HARMLESS for f in trace.faults))


def is_fresh(trace: Trace, case: CaseRecord, clean: Trace) -> bool:
    """Whether its effects were read as soon after its end, so that none can have expired."""
    age, usual = (
        (one.ended or its.started) - end_of(one, its)
        for one, its in ((trace, case), (clean, clean.cases[0]))
    )
    return age <= usual + _SAME_DAY


def stored_differences(
    alone: Sequence[Trace], twice: Trace, trace: Trace, tenant: str
) -> list[str]:
    """What the tenant has in the stores after each run alone, and lacks now.

    A value counts if the second case of `twice` stores it too, so that no serial number does.
    """
    usual, now = [_owned(one, tenant) for one in alone], _owned(trace, tenant)
    both, unowned = _owned(twice, tenant), _owned(trace, None)
    lines = []
    for shelf, records in usual[0].shelves.items():
        fewest = min(len(one.on(shelf)) for one in usual)
        # What a second case does not store again may be a cache, or a row that tenants share.
        is_per_case = len(both.on(shelf)) >= 2 * len(records)
        if not is_per_case or now.unread or unowned.on(shelf):
            continue
        if len(now.on(shelf)) < fewest:
            lines.append(f"missing  {records[0].label}")
            continue
        always, repeated = usual_values(usual, shelf), both.values(shelf)
        lost = {v for v in always - now.values(shelf) if repeated[v] >= 2 * always[v]}
        if paths := {path: None for r in records for v, path in r.part.fields.items() if v in lost}:
            lines.append(f"changed  {records[0].label}: {some_of([*paths])}")
    return lines


def _owned(trace: Trace, tenant: str | None) -> Contents:
    stored = stored_at(trace)
    shelves = {s: [r for r in held if r.owner == tenant] for s, held in stored.shelves.items()}
    return replace(stored, shelves={shelf: held for shelf, held in shelves.items() if held})


def _shares_limits(name: str, other: str, policy: Policy) -> bool:
    mine, theirs = (set(_groups_of(one, policy)) for one in (name, other))
    return not mine.isdisjoint(theirs)


def _groups_of(name: str, policy: Policy) -> Iterator[str]:
    if tenant := policy.tenant(name):
        yield tenant.cap_group or tenant.name
        for parent in tenant.ancestors:
            if parent.budget or parent.max_concurrent or parent.rate_limit:
                yield parent.name


def _sent_to(trace: Trace, case: CaseRecord) -> Counter[object]:
    own = {run.workflow for run in trace.runs_of(case)}
    messages = (m for m in trace.messages if m.kind not in ("log", "query", "start"))
    sent = Counter[object]((m.kind, m.name) for m in messages if m.workflow in own)
    return sent + Counter(
        (one.approve, one.tenant, one.pool, one.early, one.by_requester, one.error is None)
        for one in trace.decisions
        if one.concerns(case)
    )


def end_of(trace: Trace, case: CaseRecord) -> datetime:
    """When the case ended, or else its last event."""
    ends = [run.events[-1].time for run in trace.runs_of(case) if run.events]
    return case.ended or max(ends, default=case.started)


def _length(trace: Trace, step: str) -> timedelta:
    calls = (call for call in trace.calls if call.name == step)
    return max((call.ended or trace.ended or call.started) - call.started for call in calls)
