"""In every scenario of every rule, a case that nothing disturbed ends as it does alone."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from tenantkit.checks.comparison import check_unchanged
from tenantkit.checks.isolation.canaries import Canaries
from tenantkit.checks.recovery.survival import has_succeeded
from tenantkit.checks.recovery.writes import missing_writes, writes_of
from tenantkit.checks.steps import at_case
from tenantkit.checks.undisturbed import (
    is_fresh,
    is_undisturbed,
    stored_differences,
    was_treated_alike,
)
from tenantkit.model.errors import NeedsTimeSkipping
from tenantkit.model.fault import SUGGESTIONS
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import CaseRecord, Trace
from tenantkit.model.verdict import Finding, Severity, Verdict
from tenantkit.runtime.controls.stores import take_inventory
from tenantkit.suites.engine.lab import Lab, RuleEnded
from tenantkit.suites.engine.ledger import Attempted, Keep
from tenantkit.suites.engine.references import judge_against, judge_against_alone

__tracebackhide__ = True

_CODE = "isolation/interference"
_LIKELY = "a lock, a cache or an idempotency key that tenants share"


async def compare_bystanders(lab: Lab, severity: Severity) -> None:
    """It comes last, since a rule's own finding says more. Only a difference costs more runs."""
    for scenario in lab.scenarios:
        if lab.is_violated or not scenario.left_alone or scenario.left_alone.basis != lab.basis:
            continue
        for tenant in (t for t in lab.tenants if t.name in scenario.left_alone.reviews):
            found: list[Finding] = []
            # A tenant that has no clean run is for the rules that need one to report.
            with lab.apart(Keep.NOTHING) as own, contextlib.suppress(RuleEnded, NeedsTimeSkipping):
                found = await _differences(own, scenario, tenant)
            if found:
                findings = tuple(replace(finding, severity=severity) for finding in found)
                lab.add(Verdict("isolation", findings), when=scenario.when)


async def _differences(lab: Lab, scenario: Attempted, tenant: Tenant) -> list[Finding]:
    trace, left_alone = scenario.trace, scenario.left_alone
    assert left_alone is not None
    case = next(case for case in trace.cases if case.tenant == tenant.name)
    if not is_undisturbed(trace, case, lab.policy, left_alone.began):
        return []
    review = left_alone.reviews[tenant.name]
    clean = await lab.clean_run(tenant, review=review)
    if case.key != clean.cases[0].key or not was_treated_alike(trace, case, clean):
        return []
    is_whole = left_alone.is_reconciled and is_fresh(trace, case, clean)
    is_suggested = any(fault.kind in SUGGESTIONS for fault in trace.faults)
    when = "with continue-as-new suggested" if is_suggested else "beside other tenants"
    likely = "state that the next run is not given" if is_suggested else _LIKELY
    among_others: list[Trace] = []

    def judge(references: Sequence[Trace]) -> Verdict:
        *alone, now = (
            one if is_whole else replace(one, effects=()) for one in (*references, trace)
        )
        verdict = check_unchanged(
            alone,
            now,
            lab.policy,
            tenant=tenant.name,
            code="recovery/outcome-changed" if is_suggested else _CODE,
            when=when,
            likely=likely,
            among_others=among_others if is_whole else (),
        )
        if verdict.findings or lab.has("effects"):
            return verdict
        return Verdict("isolation", tuple(_lost_writes(references, trace, case)))

    verdict = await judge_against_alone(
        lab, tenant, judge, review=review, among_others=among_others
    )
    if not verdict.findings and is_whole and not lab.has("effects") and has_succeeded(case):
        verdict = await _compare_stored(lab, trace, case, tenant, review=review)
    return [finding for finding in verdict.findings if finding.severity == "violation"]


def _lost_writes(references: Sequence[Trace], trace: Trace, case: CaseRecord) -> list[Finding]:
    usual = [writes_of(one, one.cases[-1]) for one in references]
    lost = missing_writes(usual, writes_of(trace, case), Canaries(references[0].canaries))
    return [
        replace(
            finding,
            code=_CODE,
            message=f"beside other tenants, {finding.message}",
            places=(at_case(case),),
            likely=_LIKELY,
        )
        for finding in lost
    ]


async def _compare_stored(
    lab: Lab, trace: Trace, case: CaseRecord, tenant: Tenant, *, review: bool
) -> Verdict:
    async def alone(number: int, cases: int = 1) -> Trace | None:
        async def run(own: Lab) -> Trace:
            async with own.scenario() as kit:
                for _ in range(cases):
                    await own.run_case(kit, tenant, review=review)
                await own.reconcile(kit)
                await kit.settle()
                await take_inventory(kit)
            return kit.trace

        return (await lab.run_once(("stored", tenant.name, review, number, cases), run))[1]

    if not any(one.items and one.moment == "end" for one in trace.inventories):
        return Verdict("isolation")
    first, twice = await alone(-1), None
    with contextlib.suppress(Exception):  # The platform may refuse a tenant's second case.
        twice = await alone(-1, cases=2)
    if first is None or twice is None:
        return Verdict("isolation")

    def judge(references: Sequence[Trace]) -> Verdict:
        lines = stored_differences(references, twice, trace, tenant.name)
        finding = Finding(
            _CODE,
            f"beside other tenants, {tenant.name}'s stored data changed",
            places=(at_case(case),),
            likely=_LIKELY,
            detail="\n".join(lines),
            tenant=tenant.name,
        )
        return Verdict("isolation", (finding,) if lines else ())

    return await judge_against([first], alone, judge)
