"""What makes an activity choose another endpoint: a large input, a retry, or an outage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenantkit.checks.steps import ending
from tenantkit.model.fault import Fault
from tenantkit.model.outside import Destination, address_of, matching
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Call, CaseRecord, Trace
from tenantkit.runtime.controls.disturbances import pad_canaries, take_endpoints_down
from tenantkit.runtime.controls.platform import destinations
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.probes import fire_each, reach_each, run_or_be_refused, went_through

__tracebackhide__ = True

_MOST_ATTEMPTS = 6
_WORD = " lorem"
_WORDS = (20_000, 5_000, 1_000, 200, 20)


class _Endpoint(NamedTuple):
    """One that a step calls. It has no port, since that may differ from scenario to scenario."""

    tenant: Tenant
    step: str
    host: str
    position: int
    """That of its declaration among the adapter's destinations."""


async def with_a_large_input(tenants: Sequence[Tenant], lab: Lab) -> None:
    """A platform may limit its inputs, so smaller ones follow until a case goes through."""
    stopped: dict[Tenant, CaseRecord] = {}
    for words in _WORDS:
        async with lab.scenario("residency") as kit:
            pad_canaries(kit, _WORD * words)
            for tenant in tenants:
                await run_or_be_refused(lab, kit, tenant)
        cases = {case.tenant: case for case in reversed(kit.trace.cases)}
        stopped = {t: cases[t.name] for t in tenants if not went_through(cases[t.name])}
        if not (tenants := list(stopped)) or lab.is_violated:
            return
    for tenant, case in () if lab.has("sizes") else stopped.items():
        lab.missed(
            f"a large input never got through {tenant.name}'s case: with a canary that is only "
            f"{len(_WORD) * _WORDS[-1]} characters longer, it is {ending(case)}",
            "put `case.canary` in a field of free text, or declare the adapter's `sizes`",
        )


async def with_each_step_retried(tenants: Sequence[Tenant], lab: Lab) -> None:
    """Each step that Temporal retries fails once."""

    async def run(faults: Sequence[Fault]) -> None:
        async with lab.scenario("residency") as kit:
            kit.inject(*faults)
            for tenant in tenants:
                if any(fault.tenant == tenant.name for fault in faults):
                    await run_or_be_refused(lab, kit, tenant)

    steps = {tenant.name: (await lab.baseline(tenant)).retried_steps for tenant in tenants}
    await fire_each(lab, (Fault("fail", s, tenant=t) for t in steps for s in steps[t]), run)


async def with_endpoints_down(tenants: Sequence[Tenant], lab: Lab) -> None:
    """The region's endpoints refuse each attempt but the last, since a failover may come late.

    A refusal may end its step or its case, so what has had one is spared in the next scenario.
    """
    usual = [e for t in tenants for e in _called_in(await lab.clean_run(t), t)]
    allowed = {tenant: (await lab.baseline(tenant)).attempts_allowed for tenant in tenants}

    def refusals(tenant: Tenant, call: Call) -> int:
        if call.kind != "activity" or not lab.skips_time:  # Its back-off would take real time.
            return 1
        return max(1, min(allowed[tenant].get(call.name, _MOST_ATTEMPTS), _MOST_ATTEMPTS) - 1)

    async def run(left: Sequence[_Endpoint]) -> set[_Endpoint]:
        spared, refused = {*usual} - {*left}, set[_Endpoint]()

        def is_down(call: Call, url: str) -> bool:
            matched = [one.shown() for one in declared if one.matches(url)]
            endpoint = _endpoint(tenant, call.name, url, matched, [one.shown() for one in declared])
            if endpoint is None or endpoint in spared or call.attempt > refusals(tenant, call):
                return False
            refused.add(endpoint)
            return True

        async with lab.scenario("residency") as kit:
            declared = destinations(kit)
            for tenant in dict.fromkeys(endpoint.tenant for endpoint in left):
                take_endpoints_down(kit, is_down)
                await run_or_be_refused(lab, kit, tenant)
        return refused

    for endpoint in await reach_each(usual, run):
        lab.missed(
            f"{endpoint.tenant.name}'s {endpoint.step} never met an outage of {endpoint.host}, "
            "which it calls in a clean run",
            "a call that depends on chance or on an earlier scenario: reset that in world()",
        )


def _called_in(clean: Trace, tenant: Tenant) -> Iterator[_Endpoint]:
    for call in clean.outside_calls:
        if call.kind == "http" and call.attempt == 1:
            matched, declared = matching(clean.destinations, call), clean.destinations
            if endpoint := _endpoint(tenant, call.step, call.destination, matched, declared):
                yield endpoint


def _endpoint(
    tenant: Tenant,
    step: str,
    url: str,
    matched: Sequence[Destination],
    declared: Sequence[Destination],
) -> _Endpoint | None:
    """None for a URL outside the tenant's region."""
    if not (own := [one for one in matched if one.region == tenant.region]):
        return None
    closest = max(own, key=lambda one: len(one.pattern))
    return _Endpoint(tenant, step, address_of(url).rpartition(":")[0], declared.index(closest))
