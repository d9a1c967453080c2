"""Comparing a tenant's outcome and effects with those of a reference run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tenantkit.checks.steps import at_case, severity_of_ending
from tenantkit.model.policy import Policy
from tenantkit.model.trace import CaseRecord, Effect, Trace
from tenantkit.model.verdict import Finding, Verdict


def effects_of(trace: Trace, policy: Policy, tenant: str) -> list[Effect]:
    """The tenant's effects, by whichever id the adapter listed them."""
    return [e for e in trace.effects if policy.tenant(e.tenant) is policy.tenant(tenant)]


def ending(case: CaseRecord) -> str:
    """How a case ended, in one line."""
    return case.status if case.outcome is None else f"{case.status}: {case.outcome}"


def check_unchanged(
    reference: Trace,
    trace: Trace,
    policy: Policy,
    *,
    tenant: str,
    code: str,
    when: str,
    likely: str,
) -> Verdict:
    """The tenant's cases ended as in the reference, with the same effects, each as often."""
    findings = [
        Finding(
            code,
            f"{when}, {tenant}'s {message}",
            severity=severity_of_ending(case),
            places=(at_case(case),),
            likely=likely,
            detail=detail,
        )
        for case, message, detail in _differences(reference, trace, policy, tenant)
    ]
    examined = {
        "outcomes": sum(case.tenant == tenant for case in reference.cases),
        "effects": len(effects_of(reference, policy, tenant)),
    }
    return Verdict(code.partition("/")[0], tuple(findings), examined)


def _differences(
    reference: Trace, trace: Trace, policy: Policy, tenant: str
) -> Iterator[tuple[CaseRecord, str, str]]:
    expected = {case.key: case for case in reference.cases if case.tenant == tenant}
    cases = [case for case in trace.cases if case.tenant == tenant and case.key in expected]
    for case in cases:
        usual = expected[case.key]
        if (case.status, case.outcome) != (usual.status, usual.outcome):
            yield case, "outcome changed", f"usually  {ending(usual)}\nnow      {ending(case)}"
    wanted = Counter(effect.key for effect in effects_of(reference, policy, tenant))
    got = Counter(effect.key for effect in effects_of(trace, policy, tenant))
    if got != wanted and cases:
        lines = [f"missing  {key}" for key in (wanted - got).elements()]
        lines += [f"extra    {key}" for key in (got - wanted).elements()]
        yield cases[0], "effects changed", "\n".join(lines)
