"""The least that a check or a rule must have seen. Anything less is inconclusive."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace

from tenantkit.model.verdict import Finding, Verdict


@dataclass(frozen=True)
class Evidence:
    """One count in a verdict's `examined`, and what to say if it falls short."""

    what: str
    code: str
    lack: str
    likely: str = ""
    _: KW_ONLY
    least: int = 1


def require(verdict: Verdict, *evidence: Evidence) -> Verdict:
    """The verdict, made inconclusive if it would hold on too little."""
    if verdict.status != "held":
        return verdict
    shortfalls = [
        Finding(needed.code, needed.lack, severity="inconclusive", likely=needed.likely)
        for needed in evidence
        if verdict.examined.get(needed.what, 0) < needed.least
    ]
    return replace(verdict, findings=(*verdict.findings, *shortfalls))
