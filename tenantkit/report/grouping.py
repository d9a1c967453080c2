"""Telling which findings one fix would clear, so that they are shown as one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from tenantkit.model.verdict import SAME_GIST, WRONG_START, Finding, Verdict

_FOLLOWS_FROM = {
    "isolation/interference": "isolation/foreign-data",
    "recovery/outcome-changed": "isolation/foreign-data",
    "isolation/foreign-data": "isolation/foreign-identity",
    "isolation/foreign-identity": "isolation/id-collision",
    "isolation/foreign-credential": "isolation/foreign-destination",
    "residency/activity": "residency/workflow",
    "budget/overspent": "budget/undercounted",
    "concurrency/permit-leak": "concurrency/cap-exceeded",
    "isolation/identity-lost": "hang/workflow-task-failed",
    "isolation/unknown-tenant": "adapter/unmatched",
    "recovery/no-effects": "adapter/unmatched",
    "residency/unknown-tenant": "isolation/unknown-tenant",
    "review/two-outcomes": "review/foreign-decision",
    "review/acted-twice": "review/two-outcomes",
}
"""The first is to be expected beside the second."""
_MIX_UPS = ("isolation/id-collision", "isolation/foreign-identity", "isolation/foreign-write")
_COUNT_BY_TENANT = ("recovery/", "budget/", "review/", "concurrency/", "rate/")
_FOLLOW_A_WRONG_START = ("isolation/", "adapter/", "recovery/no-effects")


def gist_of(finding: Finding) -> str:
    """The message without its tenant and its figures, which vary for one cause."""
    tenant = rf"\b{re.escape(finding.tenant)}\b|" if finding.tenant else ""
    return finding.gist or re.sub(rf"{tenant}(?<= )\d[\d,.]*(?=[ ,]|$)", "", finding.message)


def cause_of(finding: Finding) -> tuple[str | None, ...]:
    """Equal for findings that one fix would most likely clear."""
    if finding.cause not in ("", SAME_GIST):
        return finding.code.partition("/")[0], finding.cause
    # A line that was worked out may be no more than the workflow's first.
    location = None if finding.lines else finding.location
    step = next((place.step for place in finding.places[-1:] if place.step), finding.step)
    return finding.code, step, location, None if step or location else finding.message


def is_vague(finding: Finding) -> bool:
    """Whether only its message tells its cause, so that any finding which reads alike covers it."""
    is_placed = finding.cause or finding.step or (finding.location and not finding.lines)
    return finding.cause == SAME_GIST or not is_placed


def failures_by_cause(verdicts: Iterable[Verdict]) -> Iterator[list[Finding]]:
    """The failing findings of each cause, whichever checks found them. The telling one is first."""
    failing = [*dict.fromkeys(f for verdict in verdicts for f in verdict.findings if f.fails)]
    distinct = [*{(f.code, f.severity, f.tenant, f.step): f for f in failing[::-1]}.values()][::-1]
    start = next((finding for finding in failing if finding.cause == WRONG_START), None)
    alike = {(one.code, gist_of(one)): one for one in sorted(failing, key=is_vague)[::-1]}
    told = {f: alike[f.code, gist_of(f)] if is_vague(f) else f for f in failing}
    leads_from: dict[object, Finding] = {}
    for finding in failing:
        after_start = start and finding.code.startswith(_FOLLOW_A_WRONG_START)
        if other := start if after_start else next(_leading_to(finding, distinct), None):
            leads_from.setdefault(cause_of(told[finding]), told[other])
    by_cause: dict[object, list[Finding]] = {}
    for finding in failing:
        root, seen = told[finding], set()
        while (cause := cause_of(root)) in leads_from and cause not in seen:
            seen.add(cause)
            root = leads_from[cause]
        found = by_cause.setdefault(cause_of(root), [root])
        found += [] if finding is found[0] else [finding]
    for found in by_cause.values():
        codes = {finding.code for finding in found}
        yield sorted(found, key=lambda f: f is not start and _FOLLOWS_FROM.get(f.code) in codes)


def is_mix_up(finding: Finding) -> bool:
    """Whether one tenant's work was done as another's, which spoils what is counted for each."""
    return finding.code in _MIX_UPS and finding.severity == "violation"


def _leading_to(finding: Finding, failing: Sequence[Finding]) -> Iterator[Finding]:
    """The findings that make this one likely, the best explanation first."""
    if finding.code.startswith(_COUNT_BY_TENANT):
        yield from filter(is_mix_up, failing)
    if code := _FOLLOWS_FROM.get(finding.code):
        yield from (other for other in failing if other.code == code and _agree(finding, other))
    if _lacks_evidence(finding):
        yield from (other for other in failing if other.severity == "violation")


def _agree(finding: Finding, other: Finding) -> bool:
    """Not if they are known to be of different tenants or steps."""
    # In other topics the step is that of a fault, or one of several that a decision releases.
    step = finding.step if finding.code.startswith(("isolation/", "residency/")) else None
    pairs = (finding.tenant, other.tenant), (step, other.step)
    return all(own == theirs or None in (own, theirs) for own, theirs in pairs)


def _lacks_evidence(finding: Finding) -> bool:
    is_doubt = finding.severity == "inconclusive" and not (finding.places or finding.step)
    return is_doubt and not finding.code.startswith(("adapter/", "hang/"))
