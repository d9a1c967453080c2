"""The minimum evidence that a check or rule needs. With less, it is inconclusive."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace

from tenantkit.model.verdict import Finding, Verdict


@dataclass(frozen=True)
class Evidence:
    """A minimum for one count in `Verdict.examined`.

    If the count named `what` is below `least`, the verdict gets an inconclusive finding with the
    given `code` and `likely`, and with `lack` as its message.
    """

    what: str
    code: str
    lack: str
    likely: str = ""
    _: KW_ONLY
    least: int = 1


def require(verdict: Verdict, *evidence: Evidence) -> Verdict:
    """Make a passing verdict inconclusive if it has too little evidence."""
    if verdict.status != "held":
        return verdict
    shortfalls = [
        Finding(needed.code, needed.lack, severity="inconclusive", likely=needed.likely)
        for needed in evidence
        if verdict.examined.get(needed.what, 0) < needed.least
    ]
    return replace(verdict, findings=(*verdict.findings, *shortfalls))
