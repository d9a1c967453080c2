"""Sweeping the faults that a correct platform survives, many to a scenario."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tenantkit.checks.budget.check import check_reservations
from tenantkit.checks.recovery.survival import survived
from tenantkit.model.fault import KINDS, Fault, FaultKind
from tenantkit.model.trace import Trace
from tenantkit.suites.engine.agenda import grouped_by
from tenantkit.suites.engine.fault_names import as_code, name_of
from tenantkit.suites.engine.grouping import run_group, sweep_in_groups
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.engine.sweep import Unit
from tenantkit.suites.recovery.footprints import footprints_of
from tenantkit.suites.recovery.trial import crashes_workers, run_together, trial

__tracebackhide__ = True

_AROUND_A_TASK: Sequence[FaultKind] = ("crash-before-task", "crash-after-task")


class Placed(NamedTuple):
    """A fault, and whether the case needs a review in order to meet it."""

    fault: Fault
    review: bool = False


async def at_each_step(lab: Lab, kind: FaultKind) -> list[Placed]:
    """A fault for each use of each step, and for the steps that only a review adds."""
    victim = lab.tenants[0]
    ordinary = await lab.baseline(victim)
    placed = [Placed(fault) for fault in ordinary.faults(kind)]
    if lab.can_review:
        faults = (await lab.baseline(victim, review=True)).faults(kind)
        placed += (Placed(fault, True) for fault in faults if fault.step not in ordinary.steps)
    if lab.plan.seconds is not None:
        writers = (await footprints_of(lab)).writers
        placed.sort(key=lambda one: one.fault.step not in writers)
    return placed


async def sweep_steps(lab: Lab, kind: FaultKind) -> None:
    """Try a fault of this kind at each use of each step."""
    await sweep_groups(lab, await groups_of(lab, kind, await at_each_step(lab, kind)))


async def sweep_overlaps(lab: Lab) -> None:
    """Let each step that is retried after a timeout run beside its retry."""
    placed = []
    for one in await at_each_step(lab, "overlap"):
        if one.fault.step in (await lab.baseline(lab.tenants[0], review=one.review)).retried_steps:
            placed.append(one)
    if not placed:
        raise NotChecked("no activity gets a second attempt")
    await sweep_groups(lab, await groups_of(lab, "overlap", placed))


async def sweep_groups(lab: Lab, groups: Sequence[Sequence[Placed]]) -> None:
    """Try each group's faults in one scenario, and narrow down any that fails."""
    await sweep_in_groups(lab, groups, _alone, _together)


async def may_repeats_cancel_out(lab: Lab) -> bool:
    """Whether one step's repeat might hide another's. It takes two that each do harm alone."""
    clean = await lab.baseline(lab.tenants[0])
    placed = [
        Placed(fault)
        for fault in clean.faults("lose-ack")
        if fault.step not in lab.plan.leave_out and clean.attempts_allowed.get(str(fault.step)) != 1
    ]
    # Two that cancel out are in different groups, so one group need not be tried.
    for group in sorted(await groups_of(lab, "lose-ack", placed), key=len)[:-1]:
        outcome = await run_group(lab, partial(_together, group))
        if not outcome or len(outcome.result or ()) < len(group) or outcome.lab.is_violated:
            return True
    return False


async def groups_of(lab: Lab, kind: FaultKind, placed: Sequence[Placed]) -> list[list[Placed]]:
    """Those that can share a scenario without one hiding what another does."""
    may_cancel_out = KINDS[kind].repeats_work and lab.plan.is_grouped
    lowered = (await footprints_of(lab)).lowered if may_cancel_out else {}
    clean = {p.review: await lab.baseline(lab.tenants[0], review=p.review) for p in placed}
    costs = lab.policy.costs
    guarded = [lab.policy.capped_step, *costs]

    def group_of(one: Placed) -> Hashable:
        step, steps = str(one.fault.step), clean[one.review].steps
        if clean[one.review].attempts_allowed.get(step) == 1:
            return None
        # What may be repeated, or may have cost anything, could excuse what another step does.
        is_excused = _is_metered(lab) and KINDS[kind].effect == "no-answer" and step in costs
        is_excused |= may_cancel_out and step in lab.policy.at_least_once
        if not may_cancel_out:
            return one.review, is_excused
        # A permit or an amount that is taken twice, and given back twice, would look right.
        sides = ({*steps[: steps.index(step)]} & {*names} for names in (guarded[:1], guarded[1:]))
        is_later = one.fault.nth != 1 and bool(lab.policy.capped_step or costs)
        may_give_back = tuple(bool(before) or is_later for before in sides)
        gives_back = lowered.get((step, one.fault.nth), frozenset())
        return one.review, is_excused, may_give_back, gives_back

    return grouped_by(placed, group_of)


async def sweep_workflow_tasks(lab: Lab) -> None:
    """Crash the workers before, and after, each workflow task."""
    victim = lab.tenants[0]
    clean = await lab.baseline(victim)
    tasks: Counter[str] = Counter()
    for run in clean.trace.runs_of(clean.trace.cases[0]):
        count = sum(event.kind == "WorkflowTaskCompleted" for event in run.events)
        tasks[run.workflow_type] = max(tasks[run.workflow_type], count)
    placed = [
        Placed(Fault(kind, name, tenant=victim.name, nth=nth))
        for name, count in tasks.items()
        for nth in range(1, count + 1)
        for kind in _AROUND_A_TASK
    ]
    await sweep_in_groups(lab, grouped_by(placed, lambda one: one.fault.kind), _alone, _together)


def _alone(placed: Placed) -> Unit[object]:
    fault = placed.fault
    return Unit(name_of([fault]), partial(_run, [fault], placed.review), step=str(fault.step))


async def _together(group: Sequence[Placed], lab: Lab) -> dict[Placed, object] | None:
    faults: dict[Placed, Fault] = {}
    lost_tasks: Counter[object] = Counter()
    for one in group:
        faults[one] = fault = one.fault
        if fault.behaviour.adds_task:
            faults[one] = replace(fault, nth=(fault.nth or 1) + lost_tasks[fault.step])
            lost_tasks[fault.step] += 1
    trace = await _run([*faults.values()], any(one.review for one in group), lab)
    unfired = lab.scenarios[-1].unfired
    fired: dict[Placed, object] = {one: None for one in group if faults[one] not in unfired}
    return fired if survived(trace, trace.cases[0]) and _is_charged_once(lab, trace) else None


def _is_metered(lab: Lab) -> bool:
    return any(map(callable, lab.policy.costs.values()))


def _is_charged_once(lab: Lab, trace: Trace) -> bool:
    """A paid step's repeat may be charged, and that allowance could hide another step's charge."""
    last = {call.use: call for call in trace.calls}
    once = check_reservations(replace(trace, calls=tuple(last.values())), lab.policy)
    return _is_metered(lab) or not once.findings


async def _run(faults: Sequence[Fault], review: bool, lab: Lab) -> Trace:
    tenants = lab.tenants[:2]
    async with trial(
        lab,
        tenants,
        when=as_code(faults) if faults else "with no fault",
        faults=faults,
        step=str(faults[0].step) if len(faults) == 1 else None,
        reviewed=tenants[:1] if review else (),
        restartable=crashes_workers(faults, await lab.baseline(tenants[0], review=review)),
    ) as kit:
        await run_together(lab, kit, tenants, review=review)
    return kit.trace
