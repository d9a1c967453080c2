"""Budget checks: no tenant overspends, and the platform's counters are accurate."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from tenantkit.checks.budget.periods import MONTHS_DIFFER, numberings
from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.locating import locating
from tenantkit.checks.owners import notes_on
from tenantkit.checks.steps import at_call, at_case, in_seconds, severity_of_ending
from tenantkit.model.answers import ask
from tenantkit.model.durations import format_duration
from tenantkit.model.errors import UsageError
from tenantkit.model.policy import Policy
from tenantkit.model.refs import StepUse
from tenantkit.model.store import as_object
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, Trace
from tenantkit.model.verdict import Finding, Place, Verdict

Charge = tuple[Call, float]
_ROUNDING = 1e-9
PAID_STEPS = Evidence(
    "paid steps", "budget/no-evidence", "no paid step ran for a tenant that has a budget"
)


def charges(trace: Trace, policy: Policy) -> dict[str, list[Charge]]:
    """Each tenant's completed paid steps with their prices, in order. Retries cost nothing."""
    completions = {
        (run.run_id, event.step_id): event
        for run in trace.runs
        for event in run.events
        if event.kind == "ActivityTaskCompleted"
    }
    paid: dict[str, dict[StepUse, Charge]] = defaultdict(dict)
    for call in (call for call in trace.calls if call.name in policy.costs):
        use = call.use
        if call.status == "handed-off" and use in completions:
            results = (v.data for v in completions[use].values if v.role == "result")
            call = replace(call, status="completed", result=as_object(next(results, None)))
        if call.status == "completed" and call.tenant:
            price = _price(call, policy)
            if isinstance(price, str):
                raise UsageError(f"the price of {call.name} in `budget.costs` raised {price}")
            paid[call.tenant].setdefault(use, (call, price))
    return {tenant: list(by_step.values()) for tenant, by_step in paid.items()}


def _price(call: Call, policy: Policy) -> float | str:
    cost = policy.costs[call.name]
    return ask(cost, call) if callable(cost) else cost


def is_metered(call: Call, policy: Policy) -> bool:
    """Whether the call's price comes from its result, so that it cannot be known beforehand."""
    blind = replace(call, result=None, answers=(), values=())
    return _price(blind, policy) != _price(call, policy)


@locating
def check_budget(trace: Trace, policy: Policy) -> Verdict:
    """Check each tenant's real spending against its budget and the platform's counter."""
    paid = charges(trace, policy)
    limited = [tenant for tenant in policy.tenants if tenant.budget is not None]
    findings = [
        finding
        for tenant in limited
        for finding in _overspending(tenant, _dearest_period(trace, policy, tenant, paid), policy)
    ]
    findings += _miscounts(trace, policy, paid)
    stops = sum("out-of-budget" in case.labels for case in trace.cases)
    examined = {
        "limits": len(limited),
        "paid steps": sum(len(paid.get(tenant.name, ())) for tenant in limited),
        "stops": stops,
        "counter readings": sum(len(checkpoint.spent) for checkpoint in trace.checkpoints),
    }
    verdict = Verdict("budget", tuple(findings), examined, notes_on(trace), recounted=("limits",))
    # A case stopped before its first paid step is also evidence that the limit works.
    return require(verdict, replace(PAID_STEPS, least=0 if stops else 1))


def check_reservations(trace: Trace, policy: Policy) -> Verdict:
    """Between checkpoints, no idle tenant is charged for more than may have been done.

    Each stretch is judged by itself, or one case's refund could hide another's overcharge.
    """
    findings, readings = [], 0
    for before, checkpoint in zip((None, *trace.checkpoints), trace.checkpoints, strict=False):
        since = before.order if before else -1
        calls = [c for c in trace.calls if since < c.start_order < checkpoint.order]
        # A platform cannot tell whether an attempt that timed out or was cancelled did its work.
        owed = [c for c in calls if c.name in policy.costs and (c.ran or c.status != "failed")]
        for tenant, total in checkpoint.spent.items():
            counted = total - (before.spent[tenant] if before else 0)
            prices = [_price(call, policy) for call in owed if call.tenant == tenant]
            known = [price for price in prices if not isinstance(price, str)]
            if tenant in checkpoint.active or len(known) < len(prices):
                continue
            readings += 1
            if total < -_ROUNDING:
                findings.append(
                    Finding(
                        "budget/undercounted",
                        f"{tenant}'s counter says {total:g}, which is less than nothing",
                        likely="a refund that is repeated when its response is lost",
                        tenant=tenant,
                    )
                )
            if counted > sum(known) + _ROUNDING:
                findings.append(
                    Finding(
                        "budget/overcharged",
                        f"{tenant}'s counter says {counted:g}, but the steps that it began cost "
                        f"{sum(known):g}",
                        places=_troubled_steps(calls, policy, tenant),
                        likely="a reservation that is kept when the case fails or is cancelled, "
                        "or is repeated when its response is lost",
                        tenant=tenant,
                    )
                )
    return Verdict("recovery", tuple(findings), {"counter readings": readings})


def check_affordable(
    trace: Trace, policy: Policy, *, tenant: str, full_cost: float, limit: float
) -> Verdict:
    """For a tenant whose limit covers its cases: none was stopped, and no step was dropped."""
    cases = [case for case in trace.cases if case.tenant == tenant]
    spent = sum(price for _, price in charges(trace, policy).get(tenant, []))
    findings = []
    if spent < full_cost * len(cases) - _ROUNDING or any(
        "out-of-budget" in c.labels for c in cases
    ):
        findings.append(
            Finding(
                "budget/refused-within-limit",
                f"{tenant} was stopped after work worth {spent:g}, though its limit of {limit:g} "
                "covers all that it asked for",
                places=tuple(at_case(case) for case in cases[:3]),
                likely=">= where > is meant, or a counter that other tenants also add to",
                tenant=tenant,
            )
        )
    return Verdict("budget", tuple(findings), {"affordable cases": len(cases)})


def check_graceful(trace: Trace) -> Verdict:
    """Check that each case completed, or ended in a way that `Budget.stopped` recognises."""
    findings = [
        Finding(
            "budget/ungraceful-stop",
            f"{case.tenant}'s case has status {case.status} instead of stopping cleanly when the "
            "budget ran out",
            severity=severity_of_ending(case),
            places=(at_case(case, str(case.outcome)),),
            tenant=case.tenant,
        )
        for case in trace.cases
        if case.status != "completed" and "out-of-budget" not in case.labels
    ]
    return Verdict("budget", tuple(findings), {"cases": len(trace.cases)})


def _first_uses(trace: Trace, tenant: str, paid: Sequence[Charge]) -> list[datetime]:
    own = [case for case in trace.cases if case.tenant == tenant]
    starts = [case.started for case in (*trace.cases[:1], *own[:1])]
    return [*starts, *(call.started for call, _ in paid[:1])]


def _dearest_period(
    trace: Trace, policy: Policy, tenant: Tenant, paid: Mapping[str, Sequence[Charge]]
) -> Sequence[Charge]:
    """The charges of its dearest period, where periods lie as best suits the platform."""
    own = sorted(paid.get(tenant.name, ()), key=lambda charge: charge[0].started)
    if policy.budget_period is None or not own:
        return paid.get(tenant.name, ())

    def dearest(numbers: Sequence[int]) -> list[Charge]:
        periods = itertools.groupby(zip(numbers, own, strict=True), lambda pair: pair[0])
        return max(([charge for _, charge in pairs] for _, pairs in periods), key=_peak)

    moments, first_uses = [call.started for call, _ in own], _first_uses(trace, tenant.name, own)
    return min(map(dearest, numberings(moments, policy.budget_period, first_uses)), key=_peak)


def _peak(paid: Sequence[Charge]) -> float:
    return max(itertools.accumulate(price for _, price in paid))


def _may_be_refilled(trace: Trace, policy: Policy, paid: Mapping[str, Sequence[Charge]]) -> int:
    """The position of the first checkpoint at which a new period may have begun."""
    starts = [case.started for case in trace.cases[:1]]
    starts += (charged[0][0].started for charged in paid.values())
    if policy.budget_period is None or not starts:
        return len(trace.checkpoints)
    moments = [min(starts), *(checkpoint.time for checkpoint in trace.checkpoints)]
    ways = numberings(moments, policy.budget_period, moments[:1])
    return min(sum(number <= first for number in later) for first, *later in ways)


def _overspending(tenant: Tenant, paid: Sequence[Charge], policy: Policy) -> Iterator[Finding]:
    assert tenant.budget is not None
    spent = 0.0
    for call, price in paid:
        spent += price
        if spent > tenant.budget + policy.overshoot + _ROUNDING:
            total = sum(price for _, price in paid)
            allowed = f" and an overshoot of {policy.overshoot:g}" if policy.overshoot else ""
            likely = (
                "a budget check that comes after the spend, races with other cases, or uses a "
                "counter that was reset; or an adapter that ignores tenant.budget"
            )
            if is_metered(call, policy):
                likely += ". Reserve the most that a call can cost, or set `budget.overshoot`"
            yield Finding(
                "budget/overspent",
                f"{tenant.name} spent {total:g} against a limit of {tenant.budget:g}{allowed}",
                places=(at_call("crossed", call),),
                likely=likely,
                step=call.name,
                tenant=tenant.name,
                cause="the limit",
            )
            return


def _unreported(trace: Trace, policy: Policy, tenant: str) -> float:
    """The cost of metered attempts that ran but did not complete. Providers bill these too."""
    lost = (c for c in trace.calls if c.name in policy.costs and c.status != "completed")
    prices = (_price(c, policy) for c in lost if c.tenant == tenant and is_metered(c, policy))
    return sum(price for price in prices if not isinstance(price, str))


def _miscounts(
    trace: Trace, policy: Policy, paid: Mapping[str, Sequence[Charge]]
) -> Iterator[Finding]:
    reported = set()
    refilled = _may_be_refilled(trace, policy, paid)
    for position, checkpoint in enumerate(trace.checkpoints):
        real = {
            tenant: sum(
                p for call, p in charged if (call.end_order or call.start_order) < checkpoint.order
            )
            for tenant, charged in paid.items()
        }
        for tenant, counted in checkpoint.spent.items():
            own = real.get(tenant, 0)
            # A counter may run ahead while a case holds a reservation.
            spare = math.inf if tenant in checkpoint.active else _unreported(trace, policy, tenant)
            least = own if position < refilled else -math.inf
            is_fair = least - _ROUNDING < counted < own + spare + _ROUNDING
            if is_fair or tenant in reported:
                continue
            reported.add(tenant)
            message = f"{tenant}'s counter says {counted:g}, but its completed steps cost {own:g}"
            if _is_shared(tenant, checkpoint.spent, real):
                yield Finding("budget/shared-counter", message, tenant=tenant)
            elif counted > own:
                likely = (
                    "a retry that is charged again, or a failed step that keeps its reservation"
                )
                places = _troubled_steps(trace.calls, policy, tenant)
                yield Finding(
                    "budget/overcharged", message, places=places, likely=likely, tenant=tenant
                )
            else:
                likely = (
                    "a counter that continue-as-new resets, a lost update, a part of a metered "
                    "cost that is left out, or a refund whose key lacks the tenant"
                )
                yield Finding("budget/undercounted", message, likely=likely, tenant=tenant)


def _is_shared(tenant: str, counted: Mapping[str, float], real: Mapping[str, float]) -> bool:
    """Whether the tenant's counter holds everyone's spending, and not by coincidence."""
    if abs(counted[tenant] - sum(real.values())) >= _ROUNDING:
        return False
    # Had its own spending gone to a shared counter, another tenant's would be wrong as well.
    others = [other for other in real if other != tenant]
    return not real.get(tenant) or any(
        abs(counted.get(other, 0) - real[other]) >= _ROUNDING for other in others
    )


def _troubled_steps(calls: Sequence[Call], policy: Policy, tenant: str) -> tuple[Place, ...]:
    """The first few attempts that did not complete, those at paid steps first."""
    troubled = [c for c in calls if c.tenant == tenant and c.status != "completed"]
    troubled.sort(key=lambda call: call.name not in policy.costs)
    return tuple(at_call(call.status, call) for call in troubled[:3])


def check_refills(
    tenant: str, period: timedelta, tries: Sequence[tuple[datetime, bool]]
) -> Verdict:
    """Check refill times, from cases tried at intervals after the budget ran out.

    A period may begin at any time, so only the distance between two refills is known.
    """
    findings, refills, empty_since = [], list[tuple[datetime, datetime]](), tries[0][0]
    for (before, was_served), (moment, is_served) in itertools.pairwise(tries):
        if is_served and not was_served:
            refills.append((before, moment))
        elif was_served and not is_served:
            empty_since = moment
        elif not is_served and moment - empty_since > period * (1 + MONTHS_DIFFER):
            findings.append(
                Finding(
                    "budget/never-refilled",
                    f"{tenant}'s budget is still empty {in_seconds(moment - empty_since)} after "
                    f"it ran out, though its period is {format_duration(period)}",
                    likely="a period whose start moves at each request or continue-as-new; if it "
                    "is read from the machine's clock, set the adapter's `virtual_clock`",
                    tenant=tenant,
                )
            )
            break
    for (earliest, _), (_, latest) in itertools.pairwise(refills):
        if latest - earliest < period * (1 - MONTHS_DIFFER):
            findings.append(
                Finding(
                    "budget/refilled-early",
                    f"{tenant}'s budget was refilled twice within {in_seconds(latest - earliest)}, "
                    f"though its period is {format_duration(period)}",
                    tenant=tenant,
                )
            )
    return Verdict("budget", tuple(findings[:1]), {"refills": len(refills)})
