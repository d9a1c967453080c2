"""The chaos suite."""

from __future__ import annotations

import dataclasses
import itertools
import random
from collections.abc import Hashable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from tenantkit.checks.order.parallel import parallel_steps
from tenantkit.checks.recovery.survival import survived
from tenantkit.model.fault import Fault, FaultKind
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.suites.engine.agenda import grouped_by
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.conclusion import FAULTS, Survey
from tenantkit.suites.engine.fault_names import as_code
from tenantkit.suites.engine.grouping import sweep_in_groups
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.suite import SweepSuite, rule
from tenantkit.suites.engine.sweep import Outcome, Unit, gather, run_apart
from tenantkit.suites.recovery.outside_calls import spots_among
from tenantkit.suites.recovery.suite import fail_at_each_step
from tenantkit.suites.recovery.transient import may_repeats_cancel_out
from tenantkit.suites.recovery.trial import COMPARED, crashes_workers, trial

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


class _Plan(NamedTuple):
    name: str
    round: int
    """No two plans of a round hit the same use of a tenant's step."""
    faults: tuple[Fault, ...]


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
        clean = await lab.baseline(lab.tenants[0])
        groups = grouped_by(await self._plans(lab), lambda plan: _group_of(plan, clean))
        if lab.plan.is_grouped and len(groups) < self.runs and await may_repeats_cancel_out(lab):
            groups = [[plan] for group in groups for plan in group]

        def alone(plan: _Plan) -> Unit[None]:
            return Unit(plan.name, partial(self._run_and_shrink, plan))

        await sweep_in_groups(lab, groups, alone, _together)

    async def _run_and_shrink(self, plan: _Plan, lab: Lab) -> None:
        outcome = await _try(lab, plan.faults)
        # Until a plan has shrunk to one step, a defect that names a step cannot be told.
        if codes := {finding.code for finding in self._new_violations(lab, outcome)}:
            smallest = await _shrink(lab, list(plan.faults), codes)
            final = await _try(lab, smallest)
            outcome = final if _violations(final) else outcome
            note = f"{plan.name} shrank from {len(plan.faults)} faults to {len(smallest)}"
            lab.add(Verdict("recovery", notes=(note,)))
        await gather(lab, outcome)
        lab.add(Verdict("recovery", examined={"plans": 1}))
        if self._new_violations(lab, outcome):
            raise RuleEnded

    def _new_violations(self, lab: Lab, outcome: Outcome[None]) -> list[Finding]:
        rule = "test_combinations_of_faults"
        return [f for f in _violations(outcome) if not self._is_known(f, rule, lab.settings)]

    async def _plans(self, lab: Lab) -> list[_Plan]:
        """Steps are dealt as from a pack of cards, so that a round's plans can share a scenario."""
        chance, each = random.Random(f"{lab.settings.seed}/chaos"), self.steps_per_tenant
        packs = []
        for tenant in lab.tenants:
            clean = await lab.baseline(tenant)
            # Sorted, since parallel steps begin in either order.
            spots = sorted(clean.faults("fail"), key=repr)
            packs.append((clean, [spot for spot in spots if spot.step not in lab.plan.leave_out]))
        per_round = max(min(len(pack) for _, pack in packs) // max(each, 1), 1)
        plans = []
        for number in range(self.runs):
            round_, hand = divmod(number, per_round)
            faults: list[Fault] = []
            for clean, pack in packs:
                if not hand:
                    chance.shuffle(pack)
                for spot in pack[hand * each : (hand + 1) * each]:
                    faults += _faults_at(spot, clean, chance)
            plans.append(_Plan(f"plan {number + 1}", round_, tuple(faults)))
        return plans


def _faults_at(spot: Fault, clean: Baseline, chance: random.Random) -> Iterator[Fault]:
    is_retried = spot.step in clean.retried_steps
    for attempt in range(1, 1 + (chance.choice((1, 2, 2)) if is_retried else 1)):
        # A local activity's timeouts and delays cannot be skipped.
        kind = chance.choice(_KINDS if is_retried else _COMMON)
        delay = timedelta(seconds=chance.randint(1, 5)) if kind == "delay" else None
        fault = dataclasses.replace(spot, kind=kind, attempt=attempt, delay=delay)
        yield _varied(fault, clean, random.Random(f"{hash(chance.getstate()[1])}/{fault}"))


def _varied(fault: Fault, clean: Baseline, chance: random.Random) -> Fault:
    """Sometimes a hung attempt goes on, a failure comes partway, or a late step ends last."""
    spots = list(spots_among([c for c in clean.trace.outside_calls if c.step == fault.step]))
    if fault.kind == "hang" and chance.random() < 1 / 2:
        return dataclasses.replace(fault, kind="overlap")
    if fault.kind == "delay" and _is_parallel(fault, clean) and chance.random() < 1 / 2:
        return dataclasses.replace(fault, kind="end-last", attempt=1, delay=None)
    if fault.kind == "fail" and spots and chance.random() < 1 / 4:
        kind, call, _ = chance.choice(spots)
        return dataclasses.replace(fault, kind=kind, call=call)
    return fault


def _is_parallel(fault: Fault, clean: Baseline) -> bool:
    """Only steps that one task schedules are parallel in every run, as a seed needs."""
    sets = parallel_steps(clean.trace, clean.trace.runs_of(clean.trace.cases[0]))
    return any(fault.step == s.name for some in sets for s in some if s.task == some[0].task)


def _group_of(plan: _Plan, clean: Baseline) -> Hashable:
    """None if it may use up a step's attempts. Tenants take turns only in a plan that crashes."""
    if any(clean.attempts_allowed.get(str(fault.step)) == fault.attempt for fault in plan.faults):
        return None
    return plan.round, crashes_workers(plan.faults, clean)


async def _together(group: Sequence[_Plan], lab: Lab) -> dict[_Plan, None] | None:
    trace = await _run([fault for plan in group for fault in plan.faults], lab)
    if not all(survived(trace, case) for case in trace.cases[: len(lab.tenants)]):
        return None
    # A delay lets its attempt succeed, so a later attempt's fault need not fire.
    unfired = lab.scenarios[-1].unfired
    missed = {fault for fault in unfired if fault.attempt == 1 and not fault.behaviour.at_call}
    tried = [plan for plan in group if missed.isdisjoint(plan.faults)]
    lab.add(Verdict("recovery", examined={"plans": len(tried)}))
    return dict.fromkeys(tried)


async def _run(plan: Sequence[Fault], lab: Lab) -> Trace:
    crashes = crashes_workers(plan, await lab.baseline(lab.tenants[0]))
    when = as_code(plan) if plan else "with no fault"
    async with trial(lab, lab.tenants, when=when, faults=plan, restartable=crashes) as kit:
        if not crashes:
            await lab.complete_all(kit, [await kit.start(tenant) for tenant in lab.tenants])
        # A crash also hits whatever else is running, which no seed could pin down.
        for tenant in lab.tenants if crashes else ():
            await lab.run_case(kit, tenant)
    return kit.trace


async def _try(lab: Lab, plan: Sequence[Fault]) -> Outcome[None]:
    """Its findings count only once they are gathered."""

    async def run(own: Lab) -> None:
        # A plan is drawn at random, and one fault may rightly forestall another.
        if (await _run(plan, own)).faults:
            own.scenarios[-1] = dataclasses.replace(own.scenarios[-1], unfired=())

    return await run_apart(lab, run)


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
