"""One disturbed run of several tenants' cases, judged against their clean runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import Any

from tenantkit.checks.effects import check_recovery
from tenantkit.checks.review import check_reviews
from tenantkit.model.fault import Fault
from tenantkit.model.policy import Policy
from tenantkit.model.tenant import Tenant
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.runtime.exit_checks import Check
from tenantkit.runtime.harness import Harness
from tenantkit.suites.lab import Baseline, Lab


@asynccontextmanager
async def trial(
    lab: Lab,
    tenants: Sequence[Tenant],
    *,
    when: str,
    reviewed: Collection[Tenant] = (),
    losing: Collection[Tenant] = (),
    **options: Any,
) -> AsyncIterator[Harness]:
    """A scenario in which each tenant runs one case. `losing` ones lose a step for good."""
    clean = [await lab.baseline(tenant, review=tenant in reviewed) for tenant in tenants]
    if not any(baseline.trace.effects for baseline in clean):
        lab.lacks(
            "recovery/no-effects",
            "a clean run has no effects, so none could be seen doubled or lost",
            "make the adapter's effects() list what the real activities wrote",
        )
    checks: list[str | Check] = ["isolation"]
    checks += ["residency"] * all(tenant.region for tenant in tenants)
    checks += [_gate_holds] * bool(reviewed)
    async with lab.scenario(*checks, when=when, **options) as kit:
        yield kit
    for tenant, baseline in zip(tenants, clean, strict=True):
        verdict = check_recovery(
            baseline.trace,
            kit.trace,
            lab.policy,
            tenant=tenant.name,
            step_was_lost=tenant in losing,
        )
        lab.add(verdict, when=when)


def cache_for(faults: Sequence[Fault], baseline: Baseline) -> int | None:
    """Workers can be crashed only with the cache off, which is slower."""
    local = {call.name for call in baseline.uses if call.kind == "local-activity"}
    # Only a crash can lose a local activity's acknowledgement.
    crashes = (
        f.kind.startswith("crash") or (f.kind == "lose-ack" and f.step in local) for f in faults
    )
    return 0 if any(crashes) else None


def as_code(faults: Sequence[Fault]) -> str:
    """The line that injects these faults, to paste into a test."""
    return f"kit.inject({', '.join(map(repr, faults))})"


def _gate_holds(trace: Trace, policy: Policy) -> Verdict:
    """The review's rules. That a fault kept the review from opening is no lack of evidence."""
    verdict = check_reviews(trace, policy)
    findings = tuple(finding for finding in verdict.findings if finding.severity == "violation")
    return Verdict(verdict.check, findings, verdict.examined, verdict.notes)
