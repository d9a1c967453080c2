"""Comparing a tenant's outcome and effects with those of reference runs."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tenantkit.checks.effect_data import UsualData
from tenantkit.checks.evidence import Evidence, require
from tenantkit.checks.steps import at_case, ending, severity_of_ending
from tenantkit.model.census import Census
from tenantkit.model.policy import Policy
from tenantkit.model.trace import CaseRecord, Effect, Trace
from tenantkit.model.verdict import Finding, Verdict

_MOST_NAMED = 5
OUTCOMES = Evidence(
    "outcomes",
    "suite/no-clean-run",
    "no case could be compared with a clean run",
    "correct the adapter's start()",
)


def effects_of(record: Trace | Census, policy: Policy, tenant: str) -> list[Effect]:
    """The tenant's effects, by whichever id the adapter listed them."""
    return [e for e in record.effects if policy.tenant(e.tenant) is policy.tenant(tenant)]


class Usual:
    """The outcomes and effects that a tenant's cases have in every reference scenario.

    Scenarios `among_others` have other cases too, so they only show what data varies anyway.
    """

    def __init__(
        self,
        references: Sequence[Trace],
        policy: Policy,
        tenant: str,
        among_others: Sequence[Trace] = (),
    ) -> None:
        traces = (*references, *among_others)
        self.data = UsualData([(trace, effects_of(trace, policy, tenant)) for trace in traces])
        self.cases: dict[str, list[CaseRecord]] = {}
        for case in (case for trace in references for case in trace.cases if case.tenant == tenant):
            self.cases.setdefault(case.key, []).append(case)
        counts = [Counter(e.key for e in effects_of(t, policy, tenant)) for t in references]
        self.always: Counter[str] = functools.reduce(operator.and_, counts)
        self._ever: Counter[str] = functools.reduce(operator.or_, counts)
        # Effects whose keys differ from run to run can still be counted.
        self._loose = {(count - self.always).total() for count in counts}
        self.effects = self.always.total() + (min(self._loose) if len(self._loose) == 1 else 0)
        """How many effects are compared."""

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out."""
        varies = {
            "outcome": any(c.outcome != cs[0].outcome for cs in self.cases.values() for c in cs),
            "effects": self._loose != {0} or self.data.varies,
        }
        return tuple(
            f"left out: the part of the {what} that also varies between clean runs"
            for what, differs in varies.items()
            if differs
        )

    def ends_alike(self, case: CaseRecord) -> bool:
        """Whether the case ended like the reference cases with the same key."""
        alike = [usual.outcome for usual in self.cases[case.key] if usual.status == case.status]
        return bool(alike) and _agrees(case.outcome, alike)

    def says_nothing(self, case: CaseRecord) -> bool:
        """Whether the reference outcomes vary so much that any outcome would match."""
        return _agrees(object(), [usual.outcome for usual in self.cases[case.key]])

    def most(self, key: str) -> float:
        """How often an effect may happen."""
        is_steady = self.always[key] == self._ever[key] or not self.always[key]
        return max(self._ever[key], 1) if is_steady else float("inf")

    def missing(self, effects: Sequence[Effect]) -> list[str]:
        """The usual effects that are not among these."""
        got = Counter(effect.key for effect in effects)
        lacking = min(self._loose) - (got - self.always).total() if len(self._loose) == 1 else 0
        return [*(self.always - got).elements(), *["an effect whose key varies"] * lacking]

    def extra(self, effects: Sequence[Effect]) -> list[str]:
        """The effects beyond the usual ones."""
        surplus = Counter(effect.key for effect in effects) - self.always
        is_within = len(self._loose) > 1 or surplus.total() <= min(self._loose)
        return [] if is_within else list(surplus.elements())


def some_of(names: Sequence[str]) -> str:
    """The first few, for a message."""
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _agrees(now: Any, seen: Sequence[Any]) -> bool:
    """Whether a value equals the references wherever those equal each other."""
    if all(other == seen[0] for other in seen):
        return bool(now == seen[0])
    if all(isinstance(other, dict) for other in seen):
        keys = [key for key in seen[0] if all(key in other for other in seen)]
        return isinstance(now, dict) and all(
            key in now and _agrees(now[key], [other[key] for other in seen]) for key in keys
        )
    return True


def check_unchanged(
    references: Sequence[Trace],
    trace: Trace,
    policy: Policy,
    *,
    tenant: str,
    code: str,
    when: str,
    likely: str,
    among_others: Sequence[Trace] = (),
) -> Verdict:
    """The tenant's cases ended as in the references, with the same effects, each as often."""
    usual = Usual(references, policy, tenant, among_others)
    effects = effects_of(trace, policy, tenant)
    cases = [case for case in trace.cases if case.tenant == tenant and case.key in usual.cases]
    findings = [
        Finding(
            code,
            f"{when}, {tenant}'s {message}",
            severity=severity_of_ending(case),
            places=(at_case(case),),
            likely=likely,
            detail=detail,
            tenant=tenant,
            gist=when,
        )
        for case, message, detail in _differences(usual, trace, cases, effects)
    ]
    examined = {"outcomes": len(cases), "effects": usual.effects}
    verdict = Verdict(code.partition("/")[0], tuple(findings), examined, usual.notes)
    return require(verdict, OUTCOMES)


def _differences(
    usual: Usual, trace: Trace, cases: Sequence[CaseRecord], effects: Sequence[Effect]
) -> Iterator[tuple[CaseRecord, str, str]]:
    for case in cases:
        if not usual.ends_alike(case):
            before = ending(usual.cases[case.key][0])
            yield case, "outcome changed", f"usually  {before}\nnow      {ending(case)}"
    lines = [f"missing  {key}" for key in usual.missing(effects)]
    lines += [f"extra    {key}" for key in usual.extra(effects)]
    for key, paths in usual.data.changes(trace, effects).items():
        lines.append(f"changed  {key}: {some_of(paths)}")
    if lines and cases:
        yield cases[0], "effects changed", "\n".join(lines)
