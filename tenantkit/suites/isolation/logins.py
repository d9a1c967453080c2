"""Learning whose each credential is, from runs of one tenant at a time."""

from __future__ import annotations

from collections.abc import Set
from contextlib import nullcontext

from tenantkit.checks.isolation.logins import check_logins, used_for_several
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.runtime.controls.caches import is_cached, uncached
from tenantkit.suites.engine.lab import Lab

# Two tenants that each draw one of two keys at random look like their owners once in 2,000 times.
_ROUNDS = 6


async def judge_logins(lab: Lab) -> None:
    """Judge the rule's scenarios so far. Only a credential that served two tenants costs more."""
    if not used_for_several(lab.traces, lab.policy):
        return
    first = {tenant.name: [await lab.clean_run(tenant)] for tenant in lab.tenants}
    # In a cache that outlasts the scenarios, the first tenant's would pass for the platform's.
    common = used_for_several((traces[0] for traces in first.values()), lab.policy)
    cached = common if is_cached(common) else set()
    alone = {name: [] if cached else traces for name, traces in first.items()}
    for number in range(_ROUNDS):
        # The order changes, or keys that are handed out in turn would keep to their tenants.
        for tenant in lab.tenants[:: -1 if number % 2 else 1] if number or cached else ():
            if not (trace := await _alone(lab, tenant, number, cached)):
                lab.missed(
                    f"{tenant.name}'s case broke off when it ran alone again, so it is not known "
                    "whose the credentials are",
                    "state in a module that keeps a case from running twice",
                )
                return
            alone[tenant.name].append(trace)
            if cached:  # An emptied cache now holds this tenant's, which must go in its turn.
                cached |= {digest for call in trace.outside_calls for _, digest in call.credentials}
        verdicts = [(check_logins(alone, s.trace, lab.policy), s.when) for s in lab.scenarios]
        if not any(verdict.findings for verdict, _ in verdicts):
            return
    for verdict, when in verdicts:
        lab.add(verdict, when=when)


async def _alone(lab: Lab, tenant: Tenant, number: int, cached: Set[str]) -> Trace | None:
    async def run(own: Lab) -> Trace:
        with uncached(cached) if cached else nullcontext():
            async with own.scenario() as kit:
                await own.run_case(kit, tenant)
        return kit.trace

    return (await lab.run_once(("logins", tenant.name, number, bool(cached)), run))[1]
