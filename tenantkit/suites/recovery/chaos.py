"""The chaos suite."""

from __future__ import annotations

import dataclasses
import itertools
import random
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from tenantkit.model.fault import Fault, FaultKind
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.suites.engine.conclusion import FAULTS, Survey
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.suite import SweepSuite, rule
from tenantkit.suites.engine.sweep import Outcome, Unit, gather, outcomes, run_apart
from tenantkit.suites.recovery.suite import fail_at_each_step
from tenantkit.suites.recovery.transient import faults_at_each_use
from tenantkit.suites.recovery.trial import COMPARED, as_code, crashes_workers, trial

# Repeats make the cheap faults, and those with the worst record, the likeliest.
_COMMON: Sequence[FaultKind] = ("fail", "lose-ack")
_KINDS: Sequence[FaultKind] = (
    *list(_COMMON) * 5,
    "hang",
    "delay",
    "rate-limit",
    "crash-before",
    "crash-after",
)
_MOST_SHRINKING_RUNS = 60


class ChaosSuite(SweepSuite):
    """Seeded combinations of faults, over all the adapter's tenants at once."""

    needs = ("effects",)
    _topic = "recovery"

    runs: int = 20
    """How many plans to try."""
    steps_per_tenant: int = 2
    """How many of each tenant's steps a plan hits, each on one or two attempts in a row."""

    def _survey(self) -> Survey:
        return fail_at_each_step

    @rule(sees=[COMPARED, FAULTS])
    async def test_combinations_of_faults(self, lab: Lab) -> None:
        """Each plan's cases must end as their clean runs do, or fail openly and be compensated.

        A failure comes with the fewest faults that still cause it. Paste that line into a test
        to work on it; the same --tenantkit-seed gives the same plans.
        """
        plans = {f"plan {n + 1}": await self._plan(lab, n) for n in range(self.runs)}
        units = [Unit(name, partial(_run, plan)) for name, plan in plans.items()]
        async for unit, outcome in outcomes(lab, units):
            # Until a plan has shrunk to one step, a defect that names a step cannot be told.
            if codes := {finding.code for finding in self._new_violations(lab, outcome)}:
                plan = plans[unit.name]
                smallest = await _shrink(lab, plan, codes)
                final = await _try(lab, smallest)
                outcome = final if _violations(final) else outcome
                note = f"{unit.name} shrank from {len(plan)} faults to {len(smallest)}"
                lab.add(Verdict("recovery", notes=(note,)))
            await gather(lab, outcome)
            lab.add(Verdict("recovery", examined={"plans": 1}))
            if self._new_violations(lab, outcome):
                return

    def _new_violations(self, lab: Lab, outcome: Outcome[None]) -> list[Finding]:
        rule = "test_combinations_of_faults"
        return [f for f in _violations(outcome) if not self._is_known(f, rule, lab.settings)]

    async def _plan(self, lab: Lab, number: int) -> list[Fault]:
        chance = random.Random(f"{lab.settings.seed}/chaos/{number}")
        plan = []
        for tenant in lab.tenants:
            baseline = await lab.baseline(tenant)
            # Sorted, since parallel steps begin in either order.
            spots = sorted(faults_at_each_use(baseline, "fail", tenant), key=repr)
            spots = [spot for spot in spots if spot.step not in lab.plan.leave_out]
            for spot in chance.sample(spots, min(self.steps_per_tenant, len(spots))):
                is_retried = spot.step in baseline.retried_steps
                for attempt in range(1, 1 + (chance.choice((1, 2, 2)) if is_retried else 1)):
                    # A local activity's timeouts and delays cannot be skipped.
                    kind = chance.choice(_KINDS if is_retried else _COMMON)
                    delay = timedelta(seconds=chance.randint(1, 5)) if kind == "delay" else None
                    plan.append(dataclasses.replace(spot, kind=kind, attempt=attempt, delay=delay))
        return plan


async def _run(plan: Sequence[Fault], lab: Lab) -> None:
    crashes = crashes_workers(plan, await lab.baseline(lab.tenants[0]))
    async with trial(lab, lab.tenants, when=as_code(plan), faults=plan, restartable=crashes) as kit:
        if not crashes:
            await lab.complete_all(kit, [await kit.start(tenant) for tenant in lab.tenants])
        # A crash also hits whatever else is running, which no seed could pin down.
        for tenant in lab.tenants if crashes else ():
            await lab.run_case(kit, tenant)
    if kit.trace.faults:  # A plan is drawn at random, and one fault may rightly forestall another.
        lab.scenarios[-1] = dataclasses.replace(lab.scenarios[-1], unfired=())


async def _try(lab: Lab, plan: Sequence[Fault]) -> Outcome[None]:
    """An attempt at shrinking, which leaves no findings behind."""
    return await run_apart(lab, partial(_run, plan))


def _violations(outcome: Outcome[None]) -> list[Finding]:
    return [f for f in outcome.findings if f.severity == "violation"]


async def _shrink(lab: Lab, plan: list[Fault], codes: set[str]) -> list[Fault]:
    """Drop whole steps' faults and then single ones, for as long as a finding stays."""
    budget = itertools.count()

    async def still_fails(smaller: list[Fault]) -> bool:
        return next(budget) < _MOST_SHRINKING_RUNS and any(
            finding.code in codes for finding in _violations(await _try(lab, smaller))
        )

    def spot(fault: Fault) -> object:
        return (fault.tenant, fault.step, fault.nth)

    for one in dict.fromkeys(map(spot, plan)):
        if await still_fails(alone := [fault for fault in plan if spot(fault) == one]):
            plan = alone
            break
    position = 0
    while position < len(plan):
        dropped = plan[position]
        # Without an attempt's fault, the next attempt would never come, so later ones move up.
        smaller = [
            dataclasses.replace(f, attempt=(f.attempt or 1) - 1)
            if spot(f) == spot(dropped) and (f.attempt or 0) > (dropped.attempt or 0)
            else f
            for f in plan
            if f is not dropped
        ]
        if await still_fails(smaller):
            plan, position = smaller, 0
        else:
            position += 1
    return plan
