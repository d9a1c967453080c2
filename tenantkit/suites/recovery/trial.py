"""One disturbed run of several tenants' cases, judged against their clean runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from tenantkit.adapter import provides
from tenantkit.checks.comparison import effects_of
from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.recovery.check import check_recovery
from tenantkit.checks.recovery.retries import allowing_best_effort, made_permanent
from tenantkit.checks.recovery.writes import Shape, writes_of
from tenantkit.checks.residency.check import check_residency, has_residency
from tenantkit.checks.review.check import check_reviews
from tenantkit.checks.topic import Check
from tenantkit.model.fault import Fault
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict, violations_of
from tenantkit.runtime.controls.disturbances import end_crashes_with_faults
from tenantkit.runtime.controls.stores import take_inventory
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.references import after_another_tenant, judge_against_alone
from tenantkit.suites.recovery.release_checks import Leftovers, ledgers_judged_after
from tenantkit.suites.recovery.series import Earlier, Series
from tenantkit.suites.recovery.twins import compare_with_twins

EFFECTS = Evidence(
    "effects",
    "recovery/no-effects",
    "a clean run has no effects, so none could be seen doubled or lost",
)
COMPARED = Evidence("runs", "suite/no-clean-run", "no case was compared with its clean run")
# More clean runs can explain these. A missed compensation, say, is wrong whatever they show.
_BY_COMPARISON = ("outcome-changed", "missing-effect", "unexpected-effect", "doubled-effect")


@asynccontextmanager
async def trial(
    lab: Lab,
    tenants: Sequence[Tenant],
    *,
    when: str,
    faults: Sequence[Fault] = (),
    step: str | None = None,
    reviewed: Collection[Tenant] = (),
    losing: Collection[Tenant] = (),
    earlier: Sequence[Earlier] = (),
    views: list[Trace] | None = None,
    counts_ledgers: bool = True,
    **options: Any,
) -> AsyncIterator[Harness]:
    """A scenario in which each tenant runs one case, and the first is disturbed at `step`.

    `losing` ones have a step fail permanently. The first tenant's `earlier` cases come before all
    that, and `views` gets a trace for each of its cases.
    """
    usual = (await lab.baseline(tenants[0])).steps
    lost_steps = [str(fault.step) for fault in faults if fault.behaviour.ends_case]
    judges_money = counts_ledgers and ledgers_judged_after(lab, usual, lost_steps)[0]
    clean = [await lab.baseline(tenant, review=tenant in reviewed) for tenant in tenants]
    hit = [t for t in tenants if t is tenants[0] or any(f.tenant == t.name for f in faults)]
    lists_effects = provides(lab.adapter, "effects")
    effects = sum(
        len(effects_of(b.trace, lab.policy, t.name))
        if lists_effects
        else sum(write.took_effect for write in writes_of(b.trace, b.trace.cases[0]))
        for t, b in zip(tenants, clean, strict=True)
        if t in hit
    )
    checks: list[str | Check] = ["isolation"]
    if has_residency(lab.policy):
        checks.append(_stays_in_region)
        lab.topics.add("residency")
    lab.topics.add("recovery")
    if reviewed or any(case.review for case in earlier):
        checks.append(_gate_holds)
        lab.topics.add("review")
    never_crashing = [f for f in faults if not any(crashes_workers([f], b) for b in clean)]
    series = Series(earlier)
    leftovers = Leftovers(lab, hit)
    options["tenants"] = await leftovers.tenants()
    async with lab.scenario(*checks, when=when, reconciles=False, **options) as kit:
        await series.run(lab, kit, reads_counters=judges_money)
        kit.inject(*faults)
        end_crashes_with_faults(kit, never_crashing)
        yield kit
        await lab.reconcile(kit)
        if not (lists_effects or losing or earlier):
            await kit.settle()
            await take_inventory(kit)
        if counts_ledgers:
            await leftovers.probe(kit, lost_steps)
    stored = await compare_with_twins(lab, kit.trace, tenants, reviewed, options["tenants"])
    own_stores = {store.url for store in lab.adapter.outside_stores}
    effects += sum(len(one.items) for one in kit.trace.inventories if one.store in own_stores)
    if unseen := require(Verdict("recovery", examined={"effects": effects}), EFFECTS).findings:
        lab.add(Verdict("recovery", unseen))
    views = [] if views is None else views
    views += series.views(kit.trace, tenants[0].name)
    verdicts = [
        await _judge(lab, view, tenants[0], review=case.review, lost=case.is_lost)
        for case, view in zip(earlier, views, strict=False)
    ]
    for tenant in tenants:
        trace = views[-1] if tenant is tenants[0] else kit.trace
        review, lost = tenant in reviewed, tenant in losing
        verdicts.append(
            await _judge(lab, trace, tenant, review=review, lost=lost, settled=stored.settled)
        )
    # With faults at several steps, no one of them is the cause.
    steps = {str(fault.step) for fault in faults}
    step = step or (steps.pop() if len(steps) == 1 else None)
    allowed = {step: most for one in clean for step, most in one.attempts_allowed.items()}
    verdicts.append(Verdict("recovery", tuple(made_permanent(kit.trace, allowed))))
    verdicts.append(allowing_best_effort(stored.verdict, kit.trace))
    for verdict in (*verdicts, await leftovers.verdict(kit.trace)):
        findings = (
            replace(f, step=step) if f.severity == "violation" else f for f in verdict.findings
        )
        lab.add(replace(verdict, findings=tuple(findings)), when=when)


async def _judge(
    lab: Lab,
    trace: Trace,
    tenant: Tenant,
    *,
    review: bool,
    lost: bool,
    settled: Collection[Shape] = (),
) -> Verdict:
    others: list[Trace] = []

    def judge(clean: Sequence[Trace]) -> Verdict:
        return check_recovery(
            clean[0],
            trace,
            lab.policy,
            tenant=tenant.name,
            step_was_lost=lost,
            again=clean[1:],
            among_others=others,
            settled=settled,
        )

    verdict = judge([(await lab.baseline(tenant, review=review)).trace])
    if any(finding.code.endswith(_BY_COMPARISON) for finding in verdict.findings):
        if any(effect.data is not None for effect in trace.effects):
            others += await after_another_tenant(lab, tenant, review=review)
        return await judge_against_alone(lab, tenant, judge, review=review)
    return verdict


async def run_together(
    lab: Lab, kit: Harness, tenants: Sequence[Tenant], *, review: bool = False
) -> None:
    """Start each tenant's case, and take all to their ends. Only the first may need a review."""
    runs = [await kit.start(tenants[0], **lab.case_options(review=review))]
    runs += [await kit.start(tenant) for tenant in tenants[1:]]
    await lab.complete_all(kit, runs)


def crashes_workers(faults: Sequence[Fault], baseline: Baseline) -> bool:
    """Whether the faults need a crash, as a local activity's lost acknowledgement does."""
    local = {call.name for call in baseline.uses if call.kind == "local-activity"}
    return any(f.behaviour.crashes_at(is_local=f.step in local) for f in faults)


def _stays_in_region(trace: Trace, policy: Policy) -> Verdict:
    """Check residency. A tenant that is promised no region has none to leave."""
    verdict = check_residency(trace, policy)
    findings = (finding for finding in verdict.findings if finding.code != "residency/no-region")
    return replace(verdict, findings=tuple(findings))


def _gate_holds(trace: Trace, policy: Policy) -> Verdict:
    """Check the reviews. It is not inconclusive if a fault kept the review from opening."""
    return violations_of(check_reviews(trace, policy))
