"""Placing what happens in production every day: a deploy, and a history that grows long."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tenantkit.model.fault import Fault
from tenantkit.model.verdict import Verdict
from tenantkit.suites.engine.agenda import grouped_by
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.recovery.transient import Placed, at_each_step, sweep_groups

__tracebackhide__ = True

T = TypeVar("T")
_MOST_TASKS = 5


async def sweep_shutdowns(lab: Lab) -> None:
    """A step that is retried must survive being cut off, however late its timeout allows that."""
    placed, retried = [], set()
    for fault, review in await at_each_step(lab, "shutdown"):
        clean = await lab.baseline(lab.tenants[0], review=review)
        if fault.step in clean.retried_steps:
            retried.add(fault.step)
            placed.append(Placed(replace(fault, delay=clean.timeouts[str(fault.step)]), review))
        elif fault.step in clean.timeouts and fault.nth == 1:
            placed.append(Placed(fault, review))
    if not placed:
        raise NotChecked("a worker that shuts down lets its local activities finish")
    groups = grouped_by(placed, lambda one: (one.review, one.fault.step in retried))
    with lab.off_the_graph():
        await sweep_groups(lab, groups)


async def sweep_suggestions(lab: Lab) -> None:
    """At every workflow task, and then at single ones among those in which the code asks."""
    victim = lab.tenants[0]
    placed: dict[Fault, bool] = {}
    for review in lab.review_choices:
        clean = await lab.baseline(victim, review=review)
        for every, tasks in zip(suggestions_in(clean), clean.asks.values(), strict=True):
            # No server suggests it in a run's first task, and one spot alone is as good as all.
            later = [task for task in tasks if task > 1]
            singles = _spread(later) if len(later) > 1 and every not in placed else []
            for fault in (every, *(replace(every, nth=task) for task in singles)):
                placed.setdefault(fault, review)
    if not placed:
        raise NotChecked("no workflow asks whether continue-as-new is suggested")
    with lab.off_the_graph():
        await sweep_groups(lab, [[Placed(fault, review)] for fault, review in placed.items()])
    continued = sum(run.status == "continued" for s in lab.scenarios for run in s.trace.runs)
    lab.add(Verdict("recovery", examined={"continuations": continued}))


def suggestions_in(clean: Baseline) -> list[Fault]:
    """For each workflow that asks in a clean run, the suggestion at every task."""
    return [Fault("suggest-continue", name, tenant=tenant, nth=None) for name, tenant in clean.asks]


def _spread(items: Sequence[T]) -> list[T]:
    """A few, with the first and the last among them."""
    spots = {round(n * (len(items) - 1) / (_MOST_TASKS - 1)) for n in range(_MOST_TASKS)}
    return [items[spot] for spot in sorted(spots)]
