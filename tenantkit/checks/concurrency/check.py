"""Concurrency checks: a tenant's cap is reached but not exceeded, and permits are released."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.locating import locating
from tenantkit.checks.owners import notes_on
from tenantkit.checks.steps import at_case, ending, is_step, severity_of_ending
from tenantkit.model.policy import Policy
from tenantkit.model.trace import CaseRecord, Checkpoint, Trace
from tenantkit.model.verdict import Finding, Verdict

_ENDED_BADLY = ("failed", "cancelled", "terminated", "timed-out")
CAP_REACHED = Evidence("caps reached", "concurrency/cap-never-reached", "no tenant reached its cap")


@dataclass(frozen=True)
class _Stay:
    """The interval, in recorded order, during which a case certainly held a permit."""

    case: CaseRecord
    group: str
    entered: float
    left: float
    since: datetime | None = None

    def covers(self, order: float) -> bool:
        return self.entered <= order < self.left


@locating
def check_concurrency(trace: Trace, policy: Policy, *, timeout: timedelta | None = None) -> Verdict:
    """Check that no tenant exceeds its cap, and no case waits while a permit is free.

    It counts the cases that are in the capped step, and looks for waiting cases at checkpoints.
    A case that was kept there for longer than `timeout` may rightly have lost its permit.
    """
    capped = [t for t in policy.tenants if t.max_concurrent is not None]
    groups = {t.name: t.cap_group or t.name for t in capped}
    caps = {groups[t.name]: t.max_concurrent or 0 for t in capped}
    stays = [_stay(trace, policy, c, groups[c.tenant]) for c in trace.cases if c.tenant in groups]
    by_group: dict[str, list[_Stay]] = defaultdict(list)
    for stay in stays:
        by_group[stay.group].append(stay)
    peaks = {group: len(_fullest(own)) for group, own in by_group.items()}
    findings = [
        Finding(
            "concurrency/cap-exceeded",
            f"{group} had {len(inside)} cases in progress at once, against a cap of {caps[group]}",
            places=tuple(at_case(stay.case, "admitted") for stay in inside),
            likely="> where >= is meant, an await between counting and taking a permit, or a "
            "release that frees another case's permit",
            tenant=by_group[group][0].case.tenant,
        )
        for group, own in by_group.items()
        if len(inside := _fullest(_cut_short(own, timeout))) > caps[group]
    ]
    for checkpoint in trace.checkpoints:
        findings += (
            f for group in by_group for f in _kept_out(checkpoint, group, caps[group], stays)
        )
    most = max(peaks.values(), default=0)
    examined = {
        "caps": len(by_group),
        "caps reached": sum(peak >= caps[group] for group, peak in peaks.items()),
        "cases": len(stays),
        "at most at once": most,
    }
    verdict = Verdict(
        "concurrency",
        tuple(dict.fromkeys(findings)),
        examined,
        notes_on(trace),
        recounted=("caps", "at most at once"),
    )
    lack = f"{CAP_REACHED.lack}; the most at once was {most}"
    return require(verdict, replace(CAP_REACHED, lack=lack))


def check_deadlock(trace: Trace, policy: Policy) -> Verdict:
    """Check that cases which complete alone also do when they all ask for a permit at once.

    At the first checkpoint, those that got one are held in the capped step.
    """
    stays = [_stay(trace, policy, case, "") for case in trace.cases]
    admitted = [stay.case for stay in stays if stay.covers(trace.checkpoints[0].order)]
    stuck = [c for c in admitted if c.status != "completed" or c.labels & {"failed", "over-cap"}]
    tenant = policy.tenant(trace.cases[0].tenant)
    # Permits that are taken short of the capped step, before any case has ended, have not leaked.
    if tenant and len(admitted) < (tenant.max_concurrent or 0):
        stuck += (case for case in trace.cases if _fails_for_its_child(trace, case))
    findings = [
        Finding(
            "concurrency/deadlock",
            f"{case.tenant}'s case completes alone, but not when all of the tenant's permits are "
            "in use",
            severity=severity_of_ending(case),
            places=(at_case(case, ending(case)),),
            tenant=case.tenant,
        )
        for case in stuck[:1]
    ]
    return Verdict("concurrency", tuple(findings), {"admitted cases": len(admitted)})


def _fails_for_its_child(trace: Trace, case: CaseRecord) -> bool:
    runs = list(trace.runs_of(case))
    has_begun = any(run.parent_run_id for run in runs)
    return "stalled" in case.labels or (has_begun and case.status == "failed" and not case.labels)


def check_refill(trace: Trace, policy: Policy, *, tenants: Sequence[str], after: int) -> Verdict:
    """Check that a cap's worth of cases, started after position `after`, were all admitted."""
    cases = (case for case in trace.cases if case.tenant in tenants and case.start_order > after)
    stays, tenant = [_stay(trace, policy, case, "") for case in cases], tenants[0]
    busy = {stay.case.workflow for stay in stays if stay.case.is_turn and stay.entered < math.inf}
    kept_out = [s.case for s in stays if s.entered == math.inf and s.case.workflow not in busy]
    findings = [
        Finding(
            "concurrency/permit-leak",
            f"once its cases have ended, only {len(stays) - len(kept_out)} of {tenant}'s "
            f"{len(stays)} permits can be taken",
            places=(at_case(case, "not admitted"),),
            likely="a permit that is taken before the `try`, or again on a retry; for a lease "
            "that expires by the machine's clock, set the adapter's `virtual_clock`",
            tenant=tenant,
        )
        for case in kept_out[:1]
    ]
    return Verdict("recovery", tuple(findings), {"permits taken again": len(stays) - len(kept_out)})


def _stay(trace: Trace, policy: Policy, case: CaseRecord, group: str) -> _Stay:
    step = policy.capped_step
    calls = [call for call in trace.calls_of(case) if step and is_step(call, step)]
    first_use = [c for c in calls if c.use == calls[0].use]
    if not first_use:
        return _Stay(case, group, math.inf, math.inf)
    # A cancelled or terminated case may release its permit before its step has ended.
    stopped = [
        message.order
        for message in trace.messages
        if message.kind in ("cancel", "terminate") and message.workflow == case.workflow
        if message.order > case.start_order
    ]
    left = min([first_use[-1].end_order or math.inf, *stopped])
    entered = first_use[0].start_order
    return _Stay(case, group, entered, max(left, entered), first_use[-1].started)


def _cut_short(stays: Sequence[_Stay], timeout: timedelta | None) -> Sequence[_Stay]:
    """Each stay ends before the first that began more than `timeout` after it."""
    if timeout is None:
        return stays
    entries = sorted((stay.since, stay.entered) for stay in stays if stay.since)

    def end_of(since: datetime) -> float:
        later = bisect.bisect(entries, (since + timeout, math.inf))
        return entries[later][1] - 0.5 if later < len(entries) else math.inf

    return [replace(s, left=min(s.left, end_of(s.since))) for s in stays if s.since]


def _fullest(stays: Sequence[_Stay]) -> list[_Stay]:
    """The stays that were in progress when the most were."""
    entered = [stay for stay in stays if stay.entered < stay.left]
    changes = sorted([(s.entered, 1) for s in entered] + [(s.left, -1) for s in entered])
    peak, inside, moment = 0, 0, math.inf
    for order, change in changes:
        inside += change
        if inside > peak:
            peak, moment = inside, order
    return [stay for stay in entered if stay.covers(moment)]


def _kept_out(
    checkpoint: Checkpoint, group: str, cap: int, stays: Sequence[_Stay]
) -> Iterator[Finding]:
    now = checkpoint.order
    own = [stay for stay in stays if stay.group == group and stay.case.start_order < now]
    inside = [stay for stay in own if stay.covers(now)]
    gone = [stay for stay in own if stay.left < now]
    last_exit = max((stay.left for stay in gone), default=0)
    waiting = [
        stay
        for stay in own
        if stay.entered > now
        # A turn may be waiting for an earlier turn of its workflow, and not for a permit.
        and not any(o.case.is_turn and o.case.workflow == stay.case.workflow for o in inside)
        and "mingled" not in stay.case.labels
        # A rejection while the cap really was full is not evidence of a leak.
        and not ("over-cap" in stay.case.labels and stay.case.start_order < last_exit)
    ]
    if not waiting or len(inside) >= cap:
        return
    message = f"{group} has {len(inside)} of {cap} permits in use, but a case was not admitted"
    if gone:
        endings = sorted({stay.case.status for stay in gone} & set(_ENDED_BADLY)) or ["completed"]
        yield Finding(
            "concurrency/permit-leak",
            f"{message} after other cases ended ({', '.join(endings)})",
            places=(at_case(gone[0].case), at_case(waiting[0].case, "not admitted")),
            likely="an exit path that does not release the permit. After termination only a lease "
            "can free it, and a lease that expires by the machine's clock needs the adapter's "
            "`virtual_clock`",
            tenant=waiting[0].case.tenant,
        )
    elif any(stay.group != group and stay.covers(now) for stay in stays):
        yield Finding(
            "concurrency/starved",
            f"{message} during another tenant's burst",
            places=(at_case(waiting[0].case, "not admitted"),),
            likely="one cap, or one pool of worker slots, for all tenants",
            tenant=waiting[0].case.tenant,
        )
