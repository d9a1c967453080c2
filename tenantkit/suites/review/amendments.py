"""Changing a request at each moment around its approval."""

from __future__ import annotations

import itertools
from typing import Any

from tenantkit.adapter.calling import answer_or_refusal
from tenantkit.checks.evidence import Evidence
from tenantkit.checks.review.approvals import Content, check_content
from tenantkit.checks.review.check import tolerance
from tenantkit.checks.review.part import Reviews
from tenantkit.checks.steps import is_step
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.controls.cases import opens_review
from tenantkit.runtime.handle import CaseHandle
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.review.opening import open_review
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

COMPARED = Evidence(
    "contents compared",
    "review/no-content",
    "no gated step had a content to compare with an approved request's",
    "`reviews.content` gives None for every gated step",
)
_AMENDED = Evidence(
    "amendments",
    "review/no-content",
    "the platform refused to amend an open request",
    "correct the adapter's amend()",
)


async def approve_and_amend(lab: Lab, content: Content) -> None:
    """Whatever the platform makes of an amendment, it may run only what was approved."""

    def judge(trace: Trace, policy: Policy) -> Verdict:
        rules = policy.part(Reviews)
        assert rules is not None
        return check_content(trace, rules, content)

    lab.topics.add("review")
    async with lab.scenario(judge) as kit:
        await lab.run_case(kit, lab.tenants[0], review=True)
    if not lab.has("amend"):
        lab.add(Verdict("review", notes=("no request was amended: the adapter has no amend()",)))
        return
    lab.evidence.append(_AMENDED)
    async with lab.scenario(judge, when="amended while its reviewer read it") as kit:
        run = await open_review(lab, kit)
        seen = run.calls(opens_review(run))[-1:]
        refusal = await (await _amend(lab, kit, run))
        lab.add(Verdict("review", examined={"amendments": not isinstance(refusal, Exception)}))
        await kit.settle()
        for request in seen:
            await run.decide(True, request=request)
        await kit.settle()
        await lab.complete(kit, run)
    async with lab.scenario(judge, when="amended just after its approval", restartable=True) as kit:
        run = await open_review(lab, kit)
        await kit.stop_workers()
        deciding = await lab.sending(kit, run.decide(True))
        amending = await _amend(lab, kit, run)
        await kit.start_workers()
        await lab.alongside(deciding, lab.alongside(amending, _go_on(lab, kit, run)))
    for step in await _steps_before_the_gate(lab):
        async with lab.scenario(judge, when=f"amended during {step}, once approved") as kit:
            run = await open_review(lab, kit)
            hold = kit.stub(step).holds()
            deciding = await lab.sending(kit, run.decide(True))
            await kit.settle()
            amending = await _amend(lab, kit, run)
            await kit.settle()
            hold.remove()
            await lab.alongside(deciding, lab.alongside(amending, _go_on(lab, kit, run)))
    async with lab.scenario(judge, when="denied, amended, and approved as it was") as kit:
        run = await open_review(lab, kit)
        denying = await lab.sending(kit, run.decide(False))
        await kit.settle()
        await lab.alongside(denying, _approve_a_stale_request(lab, kit, run))
    if lab.skips_time and (deadline := lab.adapter.reviews and lab.adapter.reviews.deadline):
        async with lab.scenario(judge, when="overdue, amended, and approved as it was") as kit:
            run = await open_review(lab, kit)
            await kit.advance(deadline + 2 * tolerance(deadline))
            await _approve_a_stale_request(lab, kit, run)


async def _approve_a_stale_request(lab: Lab, kit: Harness, run: CaseHandle) -> None:
    seen = next(iter(run.calls(opens_review(run))), None)

    async def approve() -> None:
        await kit.settle()
        approving = await lab.sending(kit, run.decide(True, request=seen))
        await lab.alongside(approving, _go_on(lab, kit, run))

    await lab.alongside(await _amend(lab, kit, run), approve())


async def _amend(lab: Lab, kit: Harness, run: CaseHandle) -> asyncio.Future[Any]:
    request = lab.call(kit, run.case.tenant, "amend", run.case)
    return await lab.sending(kit, answer_or_refusal(request))


async def _go_on(lab: Lab, kit: Harness, run: CaseHandle) -> None:
    """The amendment may have opened another review, which nobody answers."""
    await kit.settle()
    await lab.finish(kit, run)
    if lab.skips_time:
        await lab.follow(kit, run)


async def _steps_before_the_gate(lab: Lab) -> list[str]:
    """The activities from the approval up to the last gated one, which is left out."""
    clean, rules = await lab.baseline(lab.tenants[0], review=True), lab.policy.part(Reviews)
    assert rules is not None
    approved = min((decision.order for decision in clean.trace.decisions), default=0)
    later = [use for use in clean.uses if use.start_order > approved and use.kind == "activity"]
    from_the_gate = itertools.dropwhile(
        lambda use: not any(is_step(use, step) for step in rules.gated), reversed(later)
    )
    return list(dict.fromkeys(use.name for use in list(from_the_gate)[:0:-1]))
