"""Sending each of a case's messages again: once it is idle, and during each later step."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from tenantkit.checks.order.messages import found_run_open, is_overtaken, messages_to_case
from tenantkit.checks.recovery.survival import has_succeeded
from tenantkit.checks.steps import at_case, ending
from tenantkit.model.fault import Fault
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.suites.engine.fault_names import as_code, name_of
from tenantkit.suites.engine.grouping import sweep_in_groups
from tenantkit.suites.engine.lab import Lab, NotChecked, RuleEnded
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.sweep import Unit, sweep
from tenantkit.suites.recovery.trial import trial

__tracebackhide__ = True

NO_MESSAGES = "the adapter sends an ordinary case no signal or update after its start"
Weigh = Callable[[Finding, Trace], Finding | None]
_STUCK, _DOUBLED = "recovery/never-finished", "recovery/doubled-effect"
_NO_ID = "a message that counts each time; if its sender may retry, give it an id and remember that"
_TOO_LATE = (
    "a handler that notes the message as seen only after an await. Note it first, or hold a lock"
)


async def sweep_repeats(lab: Lab) -> None:
    """A repeat that comes when all is idle shows what the platform promises of the others."""
    tenant = lab.tenants[0]
    clean = await lab.baseline(tenant)
    sent = {m.name: m for m in reversed(messages_to_case(clean.trace)) if m.error is None}
    holdable = clean.faults("message-during")
    for name, message in reversed(sent.items()):
        repeat = Fault("repeat-message", name, tenant=tenant.name)
        for calm in await sweep(lab, [Unit(name_of([repeat]), partial(_when_idle, repeat))]):
            if calm.result is None:
                continue
            steps = [fault for fault, call in holdable.items() if call.start_order > message.order]
            during = partial(_during, repeat, calm.result)
            await sweep_in_groups(lab, [steps], partial(_alone, during), during)
    if not any(scenario.trace.faults for scenario in lab.scenarios) and not lab.plan.untried:
        raise NotChecked(NO_MESSAGES)


def _alone(during: Callable[..., Awaitable[object]], step: Fault) -> Unit[object]:
    return Unit(name_of([step]), partial(during, [step]), step=str(step.step))


async def _when_idle(repeat: Fault, lab: Lab) -> Callable[[Finding], bool] | None:
    """Gives which differences are proof if the repeat comes sooner. None if it never came."""

    def weigh(finding: Finding, _: Trace) -> Finding:
        is_stuck = finding.code == _STUCK
        return finding if is_stuck else replace(finding, severity="warning", likely=_NO_ID)

    trace, differs = await _run(lab, [repeat], weigh)
    if not trace.faults:
        return None
    if differs:
        return lambda finding: finding.code == _STUCK
    if found_run_open(trace, str(repeat.step)):
        return lambda finding: True
    # Only the run's end kept the repeat out, so its result may well tell of one.
    return lambda finding: finding.code in (_STUCK, _DOUBLED)


async def _during(
    repeat: Fault, is_proof: Callable[[Finding], bool], steps: Sequence[Fault], lab: Lab
) -> dict[Fault, None] | None:
    def weigh(finding: Finding, trace: Trace) -> Finding | None:
        if not is_proof(finding) or (len(steps) == 1 and is_overtaken(trace, str(repeat.step))):
            return None
        return finding if finding.code == _STUCK else replace(finding, likely=_TOO_LATE)

    trace, _ = await _run(lab, [repeat, *steps], weigh)
    if len(steps) > 1 and not has_succeeded(trace.cases[0]):
        return None
    return {step: None for step in steps if step not in lab.scenarios[-1].unfired}


async def _run(lab: Lab, faults: Sequence[Fault], weigh: Weigh) -> tuple[Trace, bool]:
    """Also gives whether the case differs from a clean run in any way."""
    tenant, when = lab.tenants[0], as_code(faults)
    with lab.apart(Keep.RECORDS) as own:
        own.counts_baselines = False
        try:
            step = str(faults[-1].step) if len(faults) <= 2 else None
            async with trial(
                own, [tenant], when=when, faults=faults, step=step, counts_ledgers=False
            ) as kit:
                run = await kit.start(tenant)
                if not own.is_reviewed(run):
                    await own.try_finish(kit, run)
                await own.complete(kit, run)
                await kit.settle()
        except RuleEnded:
            lab.absorb(own)
            raise
    trace, case = kit.trace, kit.trace.cases[0]
    if case.status != "running" and not has_succeeded(case):
        message = f"after a repeated message, the case ended as {ending(case)}"
        failed = Finding(
            "recovery/outcome-changed", message, severity="warning", places=(at_case(case),)
        )
        own.add(Verdict("recovery", (failed,)), when=when)

    def is_difference(finding: Finding) -> bool:
        return finding.code.startswith("recovery/") and finding.code != "recovery/no-effects"

    def edit(verdict: Verdict) -> Verdict:
        weighed = (weigh(f, trace) if is_difference(f) else f for f in verdict.findings)
        return replace(verdict, findings=tuple(filter(None, weighed)))

    lab.absorb(own, edit=edit)
    return trace, any(is_difference(f) for verdict in own.verdicts for f in verdict.findings)
