"""Running a rule's independent scenarios, each apart from the rest and within the time budget."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Generic, TypeVar

from temporalio.service import RPCError

from tenantkit.checks.recovery.survival import steps_that_failed_by_themselves
from tenantkit.model.errors import UsageError, did_you_mean
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.suites.engine.conclusion import has_evidence
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.refusals import refused

__tracebackhide__ = True

T = TypeVar("T")
_TRIES_TO_CONFIRM = 2


@dataclass(frozen=True, eq=False)
class Unit(Generic[T]):
    """One scenario."""

    name: str
    work: Callable[[Lab], Awaitable[T]]
    _: KW_ONLY
    step: str | None = None
    is_needed: bool = False
    """Whether it runs even when the time budget is used up."""


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What a unit ran and found. It has no result if it ended the rule."""

    lab: Lab
    result: T | None
    ends_rule: bool

    @property
    def findings(self) -> list[Finding]:
        """Those of all its verdicts."""
        return [finding for verdict in self.lab.verdicts for finding in verdict.findings]


async def run_apart(
    lab: Lab, work: Callable[[Lab], Awaitable[T]], keep: Keep = Keep.NOTHING
) -> Outcome[T]:
    """Run it in a separate lab. Unless its outcome is gathered, only `keep` of it counts."""
    with lab.apart(keep) as own:
        own.counts_baselines = False
        try:
            return Outcome(own, await work(own), ends_rule=False)
        except RuleEnded:
            pass
        except RPCError as error:
            own.add(refused(error))
    return Outcome(own, None, ends_rule=True)


async def gather(lab: Lab, outcome: Outcome[T], keep: Keep = Keep.EVERYTHING) -> None:
    """Take an outcome into the rule's verdicts. Each clean run that it used counts once."""
    tenants = {tenant.name: tenant for tenant in lab.tenants}
    for name, review in outcome.lab.baselines:
        await lab.baseline(tenants[name], review=review)
    lab.absorb(outcome.lab, keep)


async def sweep(lab: Lab, units: Sequence[Unit[T]]) -> list[Outcome[T]]:
    """Run the units that the plan allows, and gather what they find."""
    gathered = []
    async for _, outcome in outcomes(lab, units):
        await gather(lab, outcome)
        gathered.append(outcome)
        if outcome.ends_rule or (lab.stops_early and lab.is_violated):
            raise RuleEnded
    return gathered


async def outcomes(lab: Lab, units: Sequence[Unit[T]]) -> AsyncIterator[tuple[Unit[T], Outcome[T]]]:
    """Each unit that the plan allows, in order, with an outcome that is not gathered yet."""
    for unit in units:
        if unit.step in lab.plan.leave_out:
            continue
        if is_out_of_time(lab) and not unit.is_needed:
            lab.plan.untried.append(unit.name)
            continue
        lab.plan.show(unit.name)
        yield unit, await _unless_by_chance(lab, unit)


async def _unless_by_chance(lab: Lab, unit: Unit[T]) -> Outcome[T]:
    """A step that fails at random may use up the attempts that a fault left it."""
    outcome = await run_apart(lab, unit.work, Keep.RECORDS)
    failing = [finding for finding in outcome.findings if finding.fails]
    if {finding.code for finding in failing} != {"recovery/outcome-changed"}:
        return outcome
    traces = (scenario.trace for scenario in outcome.lab.scenarios)
    steps = [step for trace in traces for step in steps_that_failed_by_themselves(trace)]
    for _ in range(_TRIES_TO_CONFIRM if steps else 0):
        again = await run_apart(lab, unit.work, Keep.RECORDS)
        if not (again.ends_rule or any(finding.fails for finding in again.findings)):
            likely = f"{steps[0]} fails at random, since another try went well"
            doubts = tuple(replace(f, severity="warning", likely=likely) for f in failing)
            again.lab.add(Verdict("recovery", doubts))
            return again
    return outcome


def is_out_of_time(lab: Lab) -> bool:
    """Not before the rule has its evidence for this kind of case, or the budget would fail it."""
    return lab.plan.is_out_of_time and (lab.is_violated or has_evidence(lab))


def gaps_of(lab: Lab) -> list[str]:
    """What the sweeps did not try. Raises if a step that is left out is unknown."""
    plan, traces = lab.plan, lab.traces
    if traces and not any(trace.has_other_steps for trace in traces):
        known = {step for trace in traces for step in trace.steps}
        for name in sorted({*plan.leave_out} - known):
            raise UsageError(
                f"`leave_out` names {name!r}, which no worker has.{did_you_mean(name, known)}"
            )
    gaps = [f"left out: {', '.join(sorted(plan.leave_out))}"] if plan.leave_out else []
    if plan.untried:
        untried = "".join(f"\n    {name}" for name in dict.fromkeys(plan.untried))
        gaps.append(f"not tried within {plan.seconds:g} seconds:{untried}")
    return gaps
