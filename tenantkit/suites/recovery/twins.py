"""The same cases with no fault, whose stores a disturbed scenario's are compared with."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from tenantkit.checks.recovery.stores import Compared, compare_stores, is_comparable
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.runtime.controls.stores import take_inventory
from tenantkit.suites.engine.lab import Lab

_MOST_TWINS = 6


async def compare_with_twins(
    lab: Lab,
    trace: Trace,
    tenants: Sequence[Tenant],
    reviewed: Collection[Tenant],
    everyone: Sequence[Tenant],
) -> Compared:
    """Add clean runs for as long as there is a difference that they might explain.

    `everyone` has the settings that the disturbed scenario had, since a platform may store them.
    """
    trace = _without_probes(trace)
    twins: list[Trace] = []
    compared = Compared()
    for number in range(_MOST_TWINS if is_comparable(trace) else 0):
        twin = await _twin(lab, tenants, reviewed, everyone, number)
        if twin is None or not is_comparable(twin):
            # Too few clean runs cannot tell what varies anyway, so the calls are judged.
            return Compared()
        twins.append(twin)
        compared = compare_stores(twins, trace, lab.policy)
        if not compared.verdict.findings:
            break
    return compared


def _without_probes(trace: Trace) -> Trace:
    """The cases that count permits start after the stores were read, and never end."""
    read = min((inventory.order for inventory in trace.inventories), default=0)
    calls = tuple(call for call in trace.calls if call.start_order < read)
    later = {call.use for call in trace.calls} - {call.use for call in calls}
    return replace(
        trace,
        cases=tuple(case for case in trace.cases if case.start_order < read),
        calls=calls,
        outside_calls=tuple(call for call in trace.outside_calls if call.use not in later),
    )


async def _twin(
    lab: Lab,
    tenants: Sequence[Tenant],
    reviewed: Collection[Tenant],
    everyone: Sequence[Tenant],
    number: int,
) -> Trace | None:
    """A fault changes which tenant comes first, so the twins take them in different orders."""
    order, is_in_turn = tenants[:: -1 if number % 2 else 1], number in (1, 2)

    async def run(own: Lab) -> Trace:
        async with own.scenario(tenants=everyone, reconciles=False) as kit:
            for group in [[tenant] for tenant in order] if is_in_turn else [order]:
                runs = [await kit.start(t, **own.case_options(review=t in reviewed)) for t in group]
                await own.complete_all(kit, runs)
            await own.reconcile(kit)
            await kit.settle()
            await take_inventory(kit)
        return kit.trace

    cases = tuple((tenant.name, tenant in reviewed) for tenant in tenants)
    return (await lab.run_once(("twin", cases, repr(everyone), number), run))[1]
