"""Running a case again before a difference is blamed on a fault or on another tenant."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Sequence

from tenantkit.checks.comparison import check_unchanged
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.suites.engine.lab import Lab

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
    among_others: list[Trace] | None = None,
) -> Verdict:
    """The references are the tenant's case run alone, and lastly after one of its own.

    That last run joins `among_others`, for a judge that compares effects' data with it too.
    """
    first = (await lab.baseline(tenant, review=review)).trace
    references = [first]
    verdict = await judge_against(references, lambda n: _again(lab, tenant, review, n), judge)
    if verdict.status != "violated" or not (warm := await _again(lab, tenant, review, 0, tenant)):
        return verdict
    if among_others is not None:
        among_others.append(warm)
    # It has the effects of two cases, so they cannot be counted.
    again = judge([*references, dataclasses.replace(warm, effects=first.effects)])
    if again.status == "violated":
        return again
    return dataclasses.replace(again, findings=(*again.findings, *filter(None, [warm_means])))


async def after_another_tenant(lab: Lab, tenant: Tenant, *, review: bool) -> list[Trace]:
    """A clean run that shows which data, such as a serial number, depends on who came first."""
    others = [other for other in lab.tenants if other.name != tenant.name]
    traces = [await _again(lab, tenant, review, 0, other) for other in others[:1]]
    return [trace for trace in traces if trace]


async def _again(
    lab: Lab, tenant: Tenant, review: bool, number: int, after: Tenant | None = None
) -> Trace | None:
    async def run(own: Lab) -> Trace:
        async with own.scenario() as kit:
            if after:
                options = own.case_options(review=review)
                await own.complete(kit, await kit.start(after, "warm-up", **options))
            await own.run_case(kit, tenant, review=review)
        return kit.trace

    return (await lab.run_once(("again", tenant.name, review, number, after and after.name), run))[
        1
    ]


async def compare_with_alone(
    lab: Lab,
    trace: Trace,
    tenant: Tenant,
    *,
    code: str,
    when: str,
    likely: str,
    as_set_up: Trace | None = None,
) -> Verdict:
    """Check that the case has the same outcome and effects among other tenants as alone.

    `as_set_up` is the case alone under the scenario's own limits, if those are not the usual ones.
    """
    others: list[Trace] = []

    def judge(references: Sequence[Trace]) -> Verdict:
        return check_unchanged(
            [*references, as_set_up] if as_set_up else references,
            trace,
            lab.policy,
            tenant=tenant.name,
            code=code,
            when=when,
            likely=likely,
            among_others=others,
        )

    shared_cache = Finding(
        "isolation/shared-cache",
        f"{when}, {tenant.name}'s outcome or effects are those of a case that follows its own",
        severity="warning",
        likely="a cache or a counter that tenants share, which is right only for public data",
        tenant=tenant.name,
    )
    return await judge_against_alone(
        lab, tenant, judge, warm_means=shared_cache, among_others=others
    )
