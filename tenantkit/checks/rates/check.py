"""No window of time holds more of a tenant's calls than its rate limit."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import accumulate

from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.locating import locating
from tenantkit.checks.rates.part import RateLimit
from tenantkit.checks.steps import at_call, at_case, in_seconds
from tenantkit.model.durations import format_duration
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Call, CaseRecord, Trace
from tenantkit.model.verdict import Finding, Verdict

# A call starts a short, variable time after the limiter admits it.
_LATENESS = timedelta(seconds=10)
RATE_REACHED = Evidence(
    "rate limits reached",
    "rate/never-reached",
    "no tenant asked for more calls than its limit allows",
    "`rate_limit.steps` are not the activities that run, or cases are slower than the limit",
)


def counted_calls(calls: Sequence[Call], rules: RateLimit) -> list[Call]:
    """The attempts that did their work. A failed one may have been rejected by the limiter."""
    done = [
        call
        for call in calls
        if call.name in rules.steps
        and (call.status == "completed" or any(value.role == "result" for value in call.values))
    ]
    if rules.counts_retries:
        return done
    first = {call.use: call for call in reversed(done)}
    return [call for call in done if first[call.use] is call]


@locating
def check_rate_limits(trace: Trace, policy: Policy) -> Verdict:
    """Check that no sliding window holds more of a tenant's calls than its rate limit."""
    findings, reached, total, rules = [], 0, 0, policy.part(RateLimit)
    for tenant in policy.tenants:
        if rules is None or tenant.rate_limit is None:
            continue
        calls = counted_calls([call for call in trace.calls if call.tenant == tenant.name], rules)
        peak = _busiest(calls, rules.per - min(_LATENESS, rules.per / 4))
        total += len(calls)
        is_refused = any("over-rate" in c.labels for c in trace.cases if c.tenant == tenant.name)
        asked_for_more = len(calls) > tenant.rate_limit
        window_over_half_full = 2 * len(peak) > tenant.rate_limit
        if is_refused or (asked_for_more and window_over_half_full):
            reached += 1
        if len(peak) > (allowed := int(tenant.rate_limit * rules.burst)):
            span = in_seconds(max(map(_end, peak)) - peak[0].started)
            burst = f" ({allowed} in a burst)" if rules.burst > 1 else ""
            hint = "; for fixed windows, set `rate_limit.burst`" if rules.burst == 1 else ""
            findings.append(
                Finding(
                    "rate/exceeded",
                    f"{tenant.name} made {len(peak)} calls within {span}, against a limit of "
                    f"{tenant.rate_limit} in {format_duration(rules.per)}{burst}",
                    places=(at_call("first", peak[0]), at_call("over", peak[allowed])),
                    likely="a retry or a parallel branch that bypasses the limiter, or a window "
                    f"that continue-as-new resets{hint}",
                    step=_commonest_step(peak),
                    cause="the limit",
                    tenant=tenant.name,
                )
            )
    examined = {"limited calls": total, "rate limits reached": reached}
    return require(Verdict("rate", tuple(findings), examined), RATE_REACHED)


def check_unslowed(alone: Trace, trace: Trace, policy: Policy, *, tenant: str) -> Verdict:
    """A tenant that is within its own limit is served as fast as it is alone."""
    rules = policy.part(RateLimit)
    assert rules is not None
    case = next(case for case in trace.cases if case.tenant == tenant)
    usual, taken = _time_taken(alone, alone.cases[0], rules), _time_taken(trace, case, rules)
    # The rest of a fixed window may be short, so a timer that it does not need alone counts too.
    has_waited = _timers(trace, case) > _timers(alone, alone.cases[0])
    findings = []
    if "over-rate" in case.labels or taken > usual + rules.per / (20 if has_waited else 2):
        fate = "rejected" if "over-rate" in case.labels else f"{in_seconds(taken - usual)} late"
        findings.append(
            Finding(
                "rate/shared-limit",
                f"{tenant} is within its rate limit, but its case is {fate} when another tenant "
                "exceeds its own limit",
                places=(at_case(case),),
                tenant=tenant,
            )
        )
    served = bool(counted_calls(trace.calls_of(case), rules))
    return Verdict("rate", tuple(findings), {"bystanders": served})


def _timers(trace: Trace, case: CaseRecord) -> int:
    return sum(event.kind == "TimerFired" for run in trace.runs_of(case) for event in run.events)


def _end(call: Call) -> datetime:
    return call.ended or call.started


def _busiest(calls: Sequence[Call], window: timedelta) -> list[Call]:
    """The fullest window. Calls must lie wholly in it, as an activity may wait for a slot."""
    calls = sorted(calls, key=lambda call: call.started)
    starts = [call.started for call in calls]
    # Each call lies in a range of the windows that begin at a call, so only its ends are noted.
    changes = [0] * (len(calls) + 1)
    for position, call in enumerate(calls):
        changes[bisect_right(starts, _end(call) - window, hi=position + 1)] += 1
        changes[position + 1] -= 1
    counts = list(accumulate(changes))
    first = counts.index(max(counts))
    return [call for call in calls[first:] if _end(call) < starts[first] + window]


def _commonest_step(calls: Sequence[Call]) -> str:
    """Which call goes over the limit is chance, where steps or cases run in parallel."""
    return Counter(sorted(call.name for call in calls)).most_common(1)[0][0]


def _time_taken(trace: Trace, case: CaseRecord, rules: RateLimit) -> timedelta:
    calls = counted_calls(trace.calls_of(case), rules)
    return max((call.started for call in calls), default=case.started) - case.started
