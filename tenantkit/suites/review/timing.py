"""Decisions that reach a workflow at an awkward moment."""

from __future__ import annotations

from tenantkit.checks.order.messages import messages_to_case
from tenantkit.checks.review.part import Reviews
from tenantkit.checks.steps import is_step
from tenantkit.model.fault import Fault
from tenantkit.runtime.controls.cases import has_ended
from tenantkit.runtime.controls.disturbances import disarm_faults
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.review.holds import Hold

__tracebackhide__ = True


async def is_decided_by_message(lab: Lab) -> bool:
    """Whether a decision is a signal or an update, and not an activity's result."""
    clean = await lab.clean_run(lab.tenants[0], review=True)
    spans = [range(one.order, one.answer_order or one.order) for one in clean.decisions]
    return any(message.order in span for message in messages_to_case(clean) for span in spans)


async def early_moments(lab: Lab) -> list[Fault]:
    """With the first workflow task, and once the opening step has done its work."""
    tenant, rules = lab.tenants[0], lab.policy.part(Reviews)
    if rules is None or not await is_decided_by_message(lab):
        return []
    clean = await lab.baseline(tenant, review=True)
    during = clean.faults("message-during")
    openings = [fault for fault, call in during.items() if is_step(call, rules.opened)]
    return [Fault("early-message", tenant=tenant.name), *openings[:1]]


async def approve_early(lab: Lab, kit: Harness, moment: Fault) -> None:
    """Take a case to its end, with a second approval if the early one is refused."""
    kit.inject(moment)
    run = await kit.start(lab.tenants[0], **lab.case_options(review=True))
    if moment.behaviour.moves == "result":
        await run.reaches(str(moment.step))
    early = await lab.sending(kit, run.decide(True))
    await kit.settle()
    disarm_faults(kit)
    await lab.alongside(early, run.reaches_review())
    await (lab.see_out(kit, run) if early.result() is None else lab.complete(kit, run))


async def contradict(lab: Lab, kit: Harness, run: CaseHandle, rules: Reviews, first: bool) -> None:
    """Send the opposite decision while the first one's handler awaits a step."""
    acts, anything = Hold(kit, *rules.gated, *rules.refused), Hold(kit, lambda _: True)
    # In one task, the second handler goes on before the run method can act on the first.
    kit.inject(*(Fault("end-together", tenant=run.case.tenant.name, nth=nth) for nth in (1, 2)))
    sent = []
    for approve in (first, not first):
        sent.append(await lab.sending(kit, run.decide(approve)))
        await kit.settle()
    anything.remove()
    await kit.settle()
    disarm_faults(kit)
    # Whether the platform refuses either now shows whether it meant to take both.
    if not has_ended(run) and all(one.done() and one.result() is None for one in sent):
        for approve in (first, not first):
            sent.append(await lab.sending(kit, run.decide(approve)))
            await kit.settle()
    acts.remove()
    work = lab.see_out(kit, run)
    for one in sent:
        work = lab.alongside(one, work)
    await work
