"""Ending a case's parallel steps in one order after another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from tenantkit.checks.order.parallel import Scheduled, head_start, parallel_steps
from tenantkit.checks.order.steps import check_finished, check_order, check_same, is_race
from tenantkit.model.fault import Fault
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.suites.engine.agenda import grouped_by
from tenantkit.suites.engine.fault_names import as_code
from tenantkit.suites.engine.grouping import sweep_in_groups
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.engine.references import judge_against
from tenantkit.suites.engine.sweep import Unit

__tracebackhide__ = True

Order = tuple[Fault, ...]
_MOST_HELD = 12
_MARGIN = timedelta(seconds=1)


class _Set(NamedTuple):
    """Steps that are open at the same time."""

    review: bool
    as_begun: Order
    others: tuple[Order, ...]

    @property
    def name(self) -> str:
        return " beside ".join(dict.fromkeys(str(fault.step) for fault in self.as_begun))


async def sweep_orders(lab: Lab) -> None:
    """A clean run's order is a matter of chance, so the reference is the order of their starts."""
    lab.topics.add("recovery")
    sets: dict[str, _Set] = {}
    for review in lab.review_choices:
        trace = await lab.clean_run(lab.tenants[0], review=review)
        for steps in parallel_steps(trace, trace.runs_of(trace.cases[0])):
            kept = [step for step in steps if step.name not in lab.plan.leave_out][:_MOST_HELD]
            if len(kept) > 1:
                one = _Set(review, _ending_last(lab, kept), (*_other_orders(lab, trace, kept),))
                sets.setdefault(one.name, one)
    if not sets:
        raise NotChecked("a clean run has no parallel steps whose order could be changed")

    def alone(one: _Set) -> Unit[object]:
        return Unit(one.name, partial(_try, [one]))

    await sweep_in_groups(lab, grouped_by(sets.values(), lambda one: one.review), alone, _try)
    if lab.scenarios and not any(scenario.trace.faults for scenario in lab.scenarios):
        raise NotChecked("the parallel steps are children with no activity to hold them at")


def _ending_last(lab: Lab, steps: Sequence[Scheduled]) -> Order:
    return tuple(Fault("end-last", s.name, tenant=lab.tenants[0].name, nth=s.nth) for s in steps)


def _other_orders(lab: Lab, clean: Trace, steps: Sequence[Scheduled]) -> Iterator[Order]:
    """In reverse, the last branch runs to its end first. The first one gets its turn too."""
    yield _ending_last(lab, steps[::-1])
    first = [step for step in steps if step.task == steps[0].task]
    if 1 < len(first) < len(steps):
        yield _ending_last(lab, first[1:])
    leads = zip(_ending_last(lab, steps), (head_start(clean, s, steps) for s in steps), strict=True)
    quick = [(fault, round(lead.total_seconds())) for fault, lead in leads if lead]
    if quick and lab.skips_time:
        yield tuple(replace(f, delay=timedelta(seconds=lead) + _MARGIN) for f, lead in quick)


async def _try(sets: Sequence[_Set], lab: Lab) -> dict[_Set, None] | None:
    """None if one of several is a race, whose rightful differences could hide another's."""
    run = partial(_run, lab, review=any(one.review for one in sets))
    as_begun = tuple(fault for one in sets for fault in one.as_begun)
    uses = {(str(fault.step), fault.nth or 1) for fault in as_begun}
    references = [await run(as_begun)]
    if not sets or references[0].cases[0].status == "running":
        return dict.fromkeys(sets)
    rounds = range(max(len(one.others) for one in sets))
    orders = [tuple(f for s in sets for f in (*s.others, *[s.as_begun] * n)[n]) for n in rounds]
    orders.append(tuple(replace(fault, kind="end-together") for fault in as_begun))
    may_differ = False
    for order in orders:
        trace = await run(order)
        if may_differ or trace.cases[0].status == "running":
            continue
        is_together = order is orders[-1]
        if not is_together and is_race(references[0], trace, uses):
            if len(sets) > 1:
                return None
            note = f"not compared: {sets[0].name} is a race, of which either may be the winner"
            lab.add(Verdict("recovery", notes=(note,)))
            may_differ = True
            continue
        when = f"with parallel steps ending in {'one task' if is_together else 'another order'}"
        same = partial(check_same, trace=trace, policy=lab.policy, when=when)
        await judge_against(references, lambda _: run(as_begun), same)
        verdict = check_order(references, trace, lab.policy, when)
        _add(lab, verdict, order, f"\ncompared with {as_code(as_begun)}")
        may_differ = bool(verdict.findings)
    return dict.fromkeys(sets)


async def _run(lab: Lab, order: Order, *, review: bool) -> Trace:
    async with lab.scenario("replay", when=as_code(order)) as kit:
        kit.inject(*order)
        await lab.run_case(kit, lab.tenants[0], review=review)
        await kit.settle()  # A step that the run has left behind still ends.
    _add(lab, check_finished(kit.trace), order)
    return kit.trace


def _add(lab: Lab, verdict: Verdict, order: Order, more: str = "") -> None:
    step = str(order[-1].step) if order else None
    findings = tuple(replace(finding, step=step) for finding in verdict.findings)
    lab.add(replace(verdict, findings=findings), when=as_code(order) + more)
