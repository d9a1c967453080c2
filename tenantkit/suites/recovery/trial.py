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
from tenantkit.checks.recovery.writes import writes_of
from tenantkit.checks.residency import check_residency, has_residency
from tenantkit.checks.review.check import check_reviews
from tenantkit.model.fault import Fault
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.exit_checks import Check, violations_of
from tenantkit.runtime.harness import Harness
from tenantkit.suites.engine.clean_runs import Baseline
from tenantkit.suites.engine.lab import Lab
from tenantkit.suites.engine.references import after_another_tenant, judge_against_alone
from tenantkit.suites.recovery.release_checks import Leftovers

_EFFECTS = Evidence(
    "effects",
    "recovery/no-effects",
    "a clean run has no effects, so none could be seen doubled or lost",
    "leave the activities that write unstubbed, and list what they wrote in effects()",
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
    **options: Any,
) -> AsyncIterator[Harness]:
    """A scenario in which each tenant runs one case, and the first is disturbed at `step`.

    `losing` ones have a step fail permanently.
    """
    await lab.baseline(tenants[0])
    clean = [await lab.baseline(tenant, review=tenant in reviewed) for tenant in tenants]
    hit = [t for t in tenants if t is tenants[0] or any(f.tenant == t.name for f in faults)]
    effects = sum(
        len(effects_of(b.trace, lab.policy, t.name))
        if provides(lab.adapter, "effects")
        else sum(write.took_effect for write in writes_of(b.trace, b.trace.cases[0]))
        for t, b in zip(tenants, clean, strict=True)
        if t in hit
    )
    if unseen := require(Verdict("recovery", examined={"effects": effects}), _EFFECTS).findings:
        lab.add(Verdict("recovery", unseen))
    checks: list[str | Check] = ["isolation"]
    if has_residency(lab.policy):
        checks.append(_stays_in_region)
        lab.topics.add("residency")
    checks += [_gate_holds] * bool(reviewed)
    lab.topics |= {"recovery", "review"} if reviewed else {"recovery"}
    leftovers = Leftovers(lab, hit)
    options["tenants"] = await leftovers.tenants()
    async with lab.scenario(*checks, when=when, reconciles=False, **options) as kit:
        kit.inject(*faults)
        yield kit
        await lab.reconcile(kit)
        await leftovers.probe(kit, [str(f.step) for f in faults if f.kind == "fail-for-good"])
    verdicts = [
        await _judge(lab, kit.trace, tenant, review=tenant in reviewed, lost=tenant in losing)
        for tenant in tenants
    ]
    # With faults at several steps, no one of them is the cause.
    steps = {str(fault.step) for fault in faults}
    step = step or (steps.pop() if len(steps) == 1 else None)
    for verdict in (*verdicts, await leftovers.verdict(kit.trace)):
        findings = (
            replace(f, step=step) if f.severity == "violation" else f for f in verdict.findings
        )
        lab.add(replace(verdict, findings=tuple(findings)), when=when)


async def _judge(lab: Lab, trace: Trace, tenant: Tenant, *, review: bool, lost: bool) -> Verdict:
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
        )

    verdict = judge([(await lab.baseline(tenant, review=review)).trace])
    if any(finding.code.endswith(_BY_COMPARISON) for finding in verdict.findings):
        if any(effect.data is not None for effect in trace.effects):
            others += await after_another_tenant(lab, tenant, review=review)
        return await judge_against_alone(lab, tenant, judge, review=review)
    return verdict


def crashes_workers(faults: Sequence[Fault], baseline: Baseline) -> bool:
    """Whether the faults need a crash, as a local activity's lost acknowledgement does."""
    local = {call.name for call in baseline.uses if call.kind == "local-activity"}
    return any(
        f.kind.startswith("crash") or (f.kind == "lose-ack" and f.step in local) for f in faults
    )


def as_code(faults: Sequence[Fault]) -> str:
    """The line that injects these faults, to paste into a test."""
    return f"kit.inject({', '.join(map(repr, faults))})"


def _stays_in_region(trace: Trace, policy: Policy) -> Verdict:
    """Check residency. A tenant that is promised no region has none to leave."""
    verdict = check_residency(trace, policy)
    findings = (finding for finding in verdict.findings if finding.code != "residency/no-region")
    return replace(verdict, findings=tuple(findings))


def _gate_holds(trace: Trace, policy: Policy) -> Verdict:
    """Check the reviews. It is not inconclusive if a fault kept the review from opening."""
    return violations_of(check_reviews(trace, policy))
