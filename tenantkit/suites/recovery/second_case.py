"""Running a tenant's second case after its first, and by itself."""

from __future__ import annotations

from dataclasses import replace

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.comparison import effects_of
from tenantkit.checks.evidence import require
from tenantkit.checks.recovery.contents import Contents, effects_as_contents, stored_at
from tenantkit.checks.recovery.second_case import Left, check_second_case
from tenantkit.checks.recovery.survival import has_succeeded
from tenantkit.checks.registry import causes_in
from tenantkit.checks.steps import ending
from tenantkit.model.trace import Trace
from tenantkit.runtime.controls.hooks import effects_now
from tenantkit.runtime.controls.stores import take_inventory
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.recovery.trial import EFFECTS

_KEYS = ("case-1", "case-2")
_MOST_RUNS_ALONE = 5


async def try_a_second_case(lab: Lab) -> None:
    """It is run alone again for as long as chance might explain a finding."""
    await lab.baseline(lab.tenants[0])
    lab.topics.add("recovery")
    both, (between, after) = await _run(lab, *_KEYS)
    if _is_one_request(both):
        raise NotChecked("the adapter's start() makes the same request whatever `case.key` is")
    alone: list[Left] = []
    while len(alone) < _MOST_RUNS_ALONE:
        trace, (contents,) = await _run(lab, _KEYS[1])
        alone.append(Left(trace, contents))
        verdict = check_second_case(alone, Left(both, after), between)
        if not verdict.findings:
            break
    judged = require(verdict, EFFECTS)
    causes = causes_in(both, lab.policy) if judged.findings != verdict.findings else ()
    lab.add(*causes, judged, when="a tenant's second case")


def _is_one_request(trace: Trace) -> bool:
    first, second = trace.cases
    sent = [message.values for message in trace.messages if message.kind != "log"]
    return first.workflow == second.workflow and second.key not in repr(sent)


async def _run(lab: Lab, *keys: str) -> tuple[Trace, list[Contents]]:
    """The trace, and what was left after each case."""
    tenant, effects = lab.tenants[0], []
    async with lab.scenario(when=f"running {' and then '.join(keys)}", reconciles=False) as kit:
        for key in keys:
            run = await answer_or_refusal(kit.start(tenant, key))
            if isinstance(run, Exception):
                raise NotChecked(f"a tenant has no second case to judge: {key} was refused")
            await lab.complete(kit, run)
            await lab.reconcile(kit)
            await kit.settle()
            if lab.has("effects"):
                effects.append(await effects_now(kit))
            else:
                await take_inventory(kit, key)
    trace = kit.trace
    for case in (case for case in trace.cases if not has_succeeded(case)):
        raise NotChecked(f"a tenant has no second case to judge: {case.key} {ending(case)}")
    if effects:
        own = (effects_of(replace(trace, effects=one), lab.policy, tenant.name) for one in effects)
        return trace, [effects_as_contents(one, trace) for one in own]
    return trace, [stored_at(trace, key) for key in keys]
