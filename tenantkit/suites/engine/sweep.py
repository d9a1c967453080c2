"""Running a rule's independent scenarios: in shards, in several processes, or within a budget."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from temporalio.service import RPCError

from tenantkit.checks.recovery.writes import writes_of
from tenantkit.model.errors import UsageError, did_you_mean
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.collect import read_effects
from tenantkit.suites.engine.lab import Attempted, Lab, NotChecked, RuleEnded
from tenantkit.suites.engine.refusals import refused

__tracebackhide__ = True


@dataclass(frozen=True)
class Unit:
    """One scenario. It can be pickled, so `work` is a module's function or a partial of one."""

    name: str
    work: Callable[[Lab], Awaitable[Any]]
    step: str | None = field(default=None, kw_only=True)
    is_sharded: bool = field(default=True, kw_only=True)
    """False for one that every shard needs, or that follows from this shard's own results."""
    options: Mapping[str, Any] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What a unit ran and found."""

    verdicts: Sequence[Verdict]
    scenarios: Sequence[Attempted]
    topics: set[str]
    baselines: Sequence[tuple[str, bool]]
    result: Any
    ends_rule: bool


async def run_unit(lab: Lab, unit: Unit) -> Outcome:
    """Run it in a separate lab, so that the outcome is the same in any process."""
    own, result, ends_rule = lab.fresh(unit.options), None, False
    own.counts_baselines = False
    try:
        result = await unit.work(own)
    except RuleEnded:
        ends_rule = True
    except RPCError as error:
        own.add(refused(error), when=unit.name)
        ends_rule = True
    return Outcome(
        verdicts=own.verdicts,
        scenarios=own.scenarios,
        topics=own.topics,
        baselines=list(own.baselines),
        result=result,
        ends_rule=ends_rule,
    )


async def sweep(lab: Lab, units: Sequence[Unit]) -> list[Outcome]:
    """Run the units that the plan allows, and gather what they find."""
    gathered = []
    async with contextlib.aclosing(outcomes(lab, units)) as each:
        async for _, outcome in each:
            await gather(lab, outcome)
            gathered.append(outcome)
            if outcome.ends_rule or (lab.stops_early and lab.is_violated):
                raise RuleEnded
    return gathered


async def gather(lab: Lab, outcome: Outcome) -> None:
    """Take an outcome into the rule's verdicts. Each clean run that it used counts once."""
    tenants = {tenant.name: tenant for tenant in lab.tenants}
    for name, review in outcome.baselines:
        await lab.baseline(tenants[name], review=review)
    lab.add(*outcome.verdicts)
    lab.scenarios += outcome.scenarios
    lab.topics |= outcome.topics


async def outcomes(lab: Lab, units: Sequence[Unit]) -> AsyncGenerator[tuple[Unit, Outcome], None]:
    """Each unit that the plan allows, in order, with an outcome that is not gathered yet."""
    plan, begun = lab.plan, list[Unit]()
    wanted = [unit for unit in units if unit.step not in plan.leave_out]
    ours = [unit for unit in wanted if not unit.is_sharded or plan.owns(unit.name)]
    plan.elsewhere += len(wanted) - len(ours)
    if plan.seconds is not None and lab.baselines and len({unit.step for unit in ours}) > 1:
        first = (await lab.kept("steps with effects", _steps_with_effects))[1] or ()
        ours.sort(key=lambda unit: unit.step not in first)
    total = plan.tried + len(ours)

    def within_the_time() -> Iterator[Unit]:
        for unit in ours:
            if plan.is_out_of_time:
                plan.untried.append(unit.name)
                continue
            plan.tried += 1
            plan.show(f"{plan.tried}/{total} {unit.name}")
            begun.append(unit)
            yield replace(unit, options=lab.options)

    try:
        if plan.in_jobs is None:
            for unit in within_the_time():
                yield begun.pop(0), await run_unit(lab, unit)
        else:
            with contextlib.closing(plan.in_jobs(within_the_time())) as results:
                for outcome in results:
                    yield begun.pop(0), outcome
    finally:
        plan.show("")


def gaps_of(lab: Lab) -> list[str]:
    """What the sweeps did not try. Raises if they tried nothing, or a step is unknown."""
    plan, traces = lab.plan, lab.traces
    if plan.elsewhere and not plan.tried:
        raise NotChecked("all its scenarios belong to other shards")
    if traces and not any(trace.has_other_steps for trace in traces):
        known = {step for trace in traces for step in trace.steps}
        for name in sorted({*plan.leave_out} - known):
            raise UsageError(
                f"`leave_out` names {name!r}, which no worker has.{did_you_mean(name, known)}"
            )
    gaps = [f"left out: {', '.join(sorted(plan.leave_out))}"] * bool(plan.leave_out)
    if plan.untried:
        untried = "".join(f"\n    {name}" for name in plan.untried)
        gaps.append(f"not tried within {plan.seconds:g} seconds:{untried}")
    return gaps


async def _steps_with_effects(lab: Lab) -> set[str]:
    """Those that write, or after which the adapter lists more effects."""
    tenant = lab.tenants[0]
    clean = await lab.baseline(tenant)
    writers = {(w.run_id, w.step_id) for w in writes_of(clean.trace, clean.trace.cases[0])}
    found = {call.name for call in clean.uses if (call.run_id, call.step_id) in writers}
    if not lab.has("effects"):
        return found
    steps = dict.fromkeys(call.name for call in clean.uses if call.kind == "activity")
    async with lab.scenario() as kit:
        holds = [kit.stub(step).holds(after=True) for step in steps]
        run, effects, calls = await kit.start(tenant), 0, 0
        for step, hold in zip(steps, holds, strict=True):
            await lab.lead_to(kit, run, step)
            async with kit._scenario.watchdog.waiting("the adapter's effects()"):
                before, effects = effects, len(await read_effects(kit._scenario))
            found |= {call.name for call in run.calls()[calls:] if effects > before}
            calls = len(run.calls())
            hold.remove()
    return found
