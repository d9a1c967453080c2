"""Running a case again before a difference is blamed on a fault or on another tenant."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Sequence

from tenantkit.checks.comparison import check_unchanged
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.suites.lab import Lab

Judge = Callable[[Sequence[Trace]], Verdict]
# A result that is one of two at random is the same five times over in one try of sixteen.
_MORE_RUNS = 4


async def judge_against(
    references: list[Trace], another: Callable[[int], Awaitable[Trace | None]], judge: Judge
) -> Verdict:
    """Add reference runs while the verdict is a violation that they might explain."""
    verdict = judge(references)
    for number in range(_MORE_RUNS):
        if verdict.status == "violated" and (trace := await another(number)):
            references.append(trace)
            verdict = judge(references)
    return verdict


async def judge_against_alone(
    lab: Lab,
    tenant: Tenant,
    judge: Judge,
    *,
    review: bool = False,
    warm_means: Finding | None = None,
) -> Verdict:
    """The references are the tenant's case run alone, and lastly after one of its own."""
    first = (await lab.baseline(tenant, review=review)).trace

    async def alone(turn: int | str) -> Trace | None:
        async def run(own: Lab) -> Trace:
            async with own.scenario() as kit:
                if turn == "warm":
                    options = own.case_options(review=review)
                    await own.complete(kit, await kit.start(tenant, "warm-up", **options))
                await own.run_case(kit, tenant, review=review)
            return kit.trace

        return (await lab.kept(("alone", tenant.name, review, turn), run))[1]

    references = [first]
    verdict = await judge_against(references, alone, judge)
    if verdict.status != "violated" or not (warm := await alone("warm")):
        return verdict
    # It has the effects of two cases, so only its outcome is of use.
    again = judge([*references, dataclasses.replace(warm, effects=first.effects)])
    if again.status == "violated":
        return verdict
    return dataclasses.replace(again, findings=(*again.findings, *filter(None, [warm_means])))


async def compare_with_alone(
    lab: Lab, trace: Trace, tenant: Tenant, *, code: str, when: str, likely: str
) -> Verdict:
    """Check that the case has the same outcome and effects among other tenants as alone."""

    def judge(references: Sequence[Trace]) -> Verdict:
        return check_unchanged(
            references, trace, lab.policy, tenant=tenant.name, code=code, when=when, likely=likely
        )

    shared_cache = Finding(
        "isolation/shared-cache",
        f"{when}, {tenant.name}'s outcome is that of a case that follows one of its own",
        severity="warning",
        likely="a cache that tenants share, which is right only for public data",
        tenant=tenant.name,
    )
    return await judge_against_alone(lab, tenant, judge, warm_means=shared_cache)
