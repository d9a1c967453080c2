"""Sending the messages that end an ordinary case before its run is waiting for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tenantkit.checks.order.messages import check_alike, check_early, messages_to_case
from tenantkit.model.fault import Fault
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.cases import has_had_a_task
from tenantkit.runtime.controls.disturbances import disarm_faults
from tenantkit.runtime.controls.records import heeded_messages, messages_sent, unfired_faults
from tenantkit.runtime.controls.waits import advance_until
from tenantkit.suites.engine.fault_names import as_code, name_of
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.engine.references import judge_against_alone
from tenantkit.suites.engine.sweep import Unit, sweep
from tenantkit.suites.recovery.repeats import NO_MESSAGES

__tracebackhide__ = True


async def sweep_early_messages(lab: Lab) -> None:
    """With the first workflow task, during the first step, and during the last before the wait."""
    tenant = lab.tenants[0]
    clean = await lab.baseline(tenant)
    if not (messages := messages_to_case(clean.trace)):
        raise NotChecked(NO_MESSAGES)
    lab.topics.add("recovery")
    # Unlike `start`, `finish` acts for no tenant.
    due = next((message for message in messages if message.tenant is None), messages[-1])
    before = (f for f, c in clean.faults("message-during").items() if c.start_order < due.order)
    steps = list(before) if lab.has("finish") else []
    workflow = next(clean.trace.runs_of(clean.trace.cases[0])).workflow_type
    faults = [Fault("early-message", workflow, tenant=tenant.name), *steps[:1], *steps[1:][-1:]]
    units = [
        Unit(name_of([fault]), partial(_try, fault, fault is faults[-1]), step=str(fault.step))
        for fault in faults
    ]
    outcomes = await sweep(lab, units[::-1])
    if not any(outcome.result for outcome in outcomes):
        raise NotChecked("the adapter sends nothing until the run is ready, or all was left out")


async def _try(fault: Fault, is_last: bool, lab: Lab) -> bool:
    """Gives whether a message came early."""
    tenant, when = lab.tenants[0], f"{as_code([fault])}, and then the adapter's finish()"
    async with lab.scenario(when=when) as kit:
        kit.inject(fault)
        run = await kit.start(tenant)
        if fault.behaviour.moves == "result":
            await kit.settle()
            if lab.awaits_decision(run):
                await lab.send_decision(kit, run)
                await kit.settle()
        known = len(messages_sent(kit))
        is_refused = await lab.try_finish(kit, run, may_repeat=True)
        is_early = not unfired_faults(kit)
        has_sent = any(m.kind != "query" and not m.error for m in messages_sent(kit)[known:])
        # A hook that was refused halfway would send its first messages twice.
        is_judged = is_early and not (is_refused and has_sent)
        disarm_faults(kit)
        await advance_until(run, lambda: has_had_a_task(run))
        await (lab.complete(kit, run) if is_judged else kit.settle())
        heeded = heeded_messages(kit)
    lab.add(Verdict("recovery", examined={"runs": int(is_early)}))
    if not is_judged:
        return is_early
    references: list[Trace] = []

    def judge(clean: Sequence[Trace]) -> Verdict:
        references[:] = (trace for trace in clean if len(trace.cases) == 1)
        return check_alike(clean, kit.trace, lab.policy)

    verdict = await judge_against_alone(lab, tenant, judge)
    if verdict.findings:
        verdict = check_early(
            references, kit.trace, lab.policy, heeded=heeded, was_almost_due=is_last
        )
    findings = tuple(replace(finding, step=str(fault.step)) for finding in verdict.findings)
    lab.add(replace(verdict, findings=findings), when=when)
    return True
