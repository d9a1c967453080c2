"""Bringing a disturbance to each of its targets, though one target may hide the next."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import TypeVar

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.registry import has_failed
from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import CaseRecord
from tenantkit.runtime.controls.cases import has_ended
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.ledger import is_for

__tracebackhide__ = True

T = TypeVar("T")


async def reach_each(
    targets: Iterable[T], attempt: Callable[[Sequence[T]], Awaitable[Collection[T]]]
) -> list[T]:
    """Try all at once, and then those not reached, for as long as that helps. Gives the rest."""
    left = list(dict.fromkeys(targets))
    while left:
        reached = await attempt(left)
        before, left = left, [target for target in left if target not in reached]
        if left == before:
            break
    return left


async def fire_each(
    lab: Lab, faults: Iterable[Fault], scenario: Callable[[Sequence[Fault]], Awaitable[None]]
) -> None:
    """Run the scenario with the faults that have not fired yet. The rule names any that never do.

    A case may not survive an earlier fault, and some steps run only in a tenant's first case.
    """

    def has_fired(fault: Fault) -> bool:
        records = (record for one in lab.scenarios for record in one.trace.faults)
        return any(is_for(fault, record.tenant, record.step) for record in records)

    async def attempt(left: Sequence[Fault]) -> list[Fault]:
        await scenario(left)
        return list(filter(has_fired, left))

    await reach_each((fault for fault in faults if not has_fired(fault)), attempt)


async def run_or_be_refused(lab: Lab, kit: Harness, tenant: Tenant) -> None:
    """Run a case that the platform may refuse or fail. An error that leaves it open is raised."""
    run = await answer_or_refusal(kit.start(tenant))
    if isinstance(run, Exception):
        return
    if isinstance(error := await answer_or_refusal(lab.complete(kit, run)), Exception):
        await kit.settle()
        if not has_ended(run):
            raise error


def went_through(case: CaseRecord) -> bool:
    """Whether the case came to its end without failing."""
    return case.status != "running" and not has_failed(case)
