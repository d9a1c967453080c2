"""Sweeping the faults that end a case. One tenant's cases share a scenario, one after another."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from tenantkit.checks.registry import has_failed
from tenantkit.model.fault import Fault
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import CaseRecord, Trace
from tenantkit.runtime.controls.disturbances import stretch_attempts
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.agenda import grouped_by
from tenantkit.suites.engine.fault_names import as_code, name_of
from tenantkit.suites.engine.grouping import sweep_in_groups
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.sweep import Unit, is_out_of_time, sweep
from tenantkit.suites.recovery.release_checks import ledgers_judged_after
from tenantkit.suites.recovery.series import Earlier
from tenantkit.suites.recovery.trial import crashes_workers, trial

__tracebackhide__ = True

_WORTH_SHARING = 3


@dataclass(frozen=True)
class Ending:
    """A case that has these faults, or that is cancelled just after the step."""

    step: str
    faults: tuple[Fault, ...] = ()
    review: bool = False
    cancels: bool = False
    at_timer: bool = False
    """Whether the cancellation comes during the timer that follows the step."""
    stretch: timedelta = timedelta(0)
    """What is added to the step's timeouts, where it has too many attempts to wait for."""

    @property
    def hangs(self) -> bool:
        """Whether every attempt at its step times out."""
        return any(fault.attempt is None for fault in self.faults)

    @property
    def when(self) -> str:
        """How a finding puts it."""
        if not self.cancels:
            return as_code(self.faults)
        faults = f", with {as_code(self.faults)}" if self.faults else ""
        moment = "during the timer" if self.at_timer else "just"
        return f"cancelled {moment} after {self.step}{faults}"


@dataclass(frozen=True)
class _Ended:
    aftermath: frozenset[str]
    """The steps that it ran because it ended, which might harm another tenant's case."""
    clean_up: Sequence[str]
    """Those among them to crash after, if the case undid something."""
    had_bystander: bool


async def sweep_endings(lab: Lab, endings: Sequence[Ending]) -> None:
    """Try each, and then a crash after each clean-up step that they led to."""
    ended = await sweep_in_groups(lab, await _groups(lab, endings), unit_of, _together)
    crashes: dict[str, Ending] = {}
    for ending in (ending for ending in endings if ending in ended):
        for name in ended[ending].clean_up:
            crash = Fault("crash-after", name, tenant=lab.tenants[0].name)
            crashes.setdefault(name, replace(ending, faults=(*ending.faults, crash)))
    units = [replace(unit_of(ending), step=name) for name, ending in crashes.items()]
    harmless = {step for one in ended.values() if one.had_bystander for step in one.aftermath}
    harmless = set() if lab.is_violated else harmless
    for outcome in await sweep(lab, units):
        if outcome.result and not outcome.findings:
            harmless |= outcome.result.aftermath
    # Only a series' last case has a bystander, so each other aftermath meets one here.
    unseen = [ending for ending, one in ended.items() if not one.had_bystander]
    for ending in sorted(unseen, key=lambda one: -len(ended[one].aftermath)):
        if not ended[ending].aftermath <= harmless:
            for outcome in await sweep(lab, [unit_of(ending)]):
                harmless |= frozenset() if outcome.findings else ended[ending].aftermath


def cancellations_at_timers(clean: Trace) -> list[Ending]:
    """One for each step whose first use is followed by a timer that the case waits out."""
    steps = []
    for run in clean.runs_of(clean.cases[0]):
        kinds = ("ActivityTaskCompleted", "TimerFired")
        ends = [event for event in run.events if event.kind in kinds]
        for at, (step, timer) in enumerate(itertools.pairwise(ends)):
            is_first = all(earlier.name != step.name for earlier in ends[:at])
            if (step.kind, timer.kind) == kinds and is_first:
                steps.append(step.name)
    return [Ending(step, cancels=True, at_timer=True) for step in dict.fromkeys(steps)]


def unit_of(ending: Ending) -> Unit[_Ended]:
    """The scenario in which it is the only ending."""

    async def run(lab: Lab) -> _Ended:
        return (await _run([ending], lab))[ending]

    name = ending.when if ending.cancels else name_of(ending.faults)
    return Unit(name, run, step=ending.step)


async def _groups(lab: Lab, endings: Sequence[Ending]) -> list[list[Ending]]:
    steps = (await lab.baseline(lab.tenants[0])).steps

    def group_of(ending: Ending) -> Hashable:
        lost = [str(fault.step) for fault in ending.faults if fault.behaviour.ends_case]
        return ledgers_judged_after(lab, steps, lost)

    may_share = lab.plan.is_grouped and len(endings) >= _WORTH_SHARING and not is_out_of_time(lab)
    if may_share and (await lab.run_once("later cases", _are_later_cases_alike))[1]:
        return grouped_by(endings, group_of)
    return [[ending] for ending in endings]


async def _are_later_cases_alike(lab: Lab) -> bool:
    """Whether a case under another key, and a second case, can each stand for a first one."""
    victim = lab.tenants[0]

    async def run(kit: Harness, key: str | None) -> None:
        await lab.complete(kit, await kit.start(victim, key))

    try:
        async with trial(
            lab, [victim], when="", earlier=[Earlier(run)], counts_ledgers=False
        ) as kit:
            await run(kit, None)
    except Exception:
        return False
    is_done = all(case.status == "completed" and not has_failed(case) for case in kit.trace.cases)
    return is_done and not lab.is_violated


async def _together(group: Sequence[Ending], lab: Lab) -> dict[Ending, _Ended] | None:
    if not group:
        async with trial(lab, lab.tenants[:2], when="with no fault") as kit:
            await lab.complete_all(kit, [await kit.start(tenant) for tenant in lab.tenants[:2]])
        return {}
    ended = await _run(group, lab)
    unfired = {*lab.scenarios[-1].unfired}
    return {ending: one for ending, one in ended.items() if not unfired & {*ending.faults}}


async def _run(series: Sequence[Ending], lab: Lab) -> dict[Ending, _Ended]:
    """Only the last has a bystander, whose case has the same key."""
    *first, last = series
    victim, *others = tenants = lab.tenants[:2]
    faults = [fault for ending in series for fault in ending.faults]
    clean = {
        review: await lab.baseline(victim, review=review) for review in {e.review for e in series}
    }
    views: list[Trace] = []
    async with trial(
        lab,
        tenants,
        when=last.when,
        faults=last.faults,
        step=None if first else last.step,
        reviewed=[victim] if last.review else (),
        losing=[victim],
        earlier=[Earlier(partial(_end, lab, e, ()), e.faults, e.review, True) for e in first],
        views=views,
        # No code runs at a workflow timeout, so a lease or a sweeper has to give those back.
        counts_ledgers=not last.hangs,
        restartable=any(crashes_workers(faults, baseline) for baseline in clean.values()),
    ) as kit:
        await _end(lab, last, others, kit, None)
    return {
        ending: _ended(
            ending, view, clean[ending.review].steps, had_bystander=ending is last or not others
        )
        for ending, view in zip(series, views, strict=True)
    }


async def _end(
    lab: Lab, ending: Ending, others: Sequence[Tenant], kit: Harness, key: str | None
) -> None:
    victim = lab.tenants[0]
    hold = kit.stub(ending.step, tenant=victim).holds(after=True) if ending.cancels else None
    if ending.stretch:
        stretch_attempts(kit, ending.step, ending.stretch)
    run = await kit.start(victim, key, **lab.case_options(review=ending.review))
    alongside = [await kit.start(tenant) for tenant in others]
    if hold is None:
        await lab.complete_all(kit, [run, *alongside])
        return
    await lab.lead_to(kit, run, ending.step, beside=alongside)
    if ending.at_timer:
        hold.remove()
        await kit.settle()
    await lab.cancel(run)
    await kit.settle()
    hold.remove()
    await lab.complete_all(kit, alongside)
    await run.ends()


def _ended(ending: Ending, trace: Trace, usual: Sequence[str], *, had_bystander: bool) -> _Ended:
    case: CaseRecord = trace.cases[0]
    names = [call.name for call in trace.calls_of(case)]
    unusual = {*names} - {*usual}
    later = names[names.index(ending.step) + 1 :] if ending.step in names else []
    aftermath = unusual.union(later if has_failed(case) else ()) - {ending.step}
    # A fault would hit a step's first use, so one that the case had already run is left out.
    clean_up = (aftermath - {*names[: len(names) - len(later)]}) | unusual
    has_undone = any(effect.undoes for effect in trace.effects)
    return _Ended(frozenset(aftermath), sorted(clean_up) if has_undone else [], had_bystander)
