"""What was decided about a rule. pytest and `Suite.examine` only present it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tenantkit.checks.registry import causes_in
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.report.grouping import is_mix_up
from tenantkit.runtime.controls.records import ScenarioRecord
from tenantkit.suites.engine.defects import KnownDefect, covers, describe


@dataclass(frozen=True, kw_only=True)
class RuleResult:
    """An error outranks a failing verdict, that a known defect, and that `not_checked`."""

    rule: str
    found: Sequence[Verdict] = ()
    """Known defects included."""
    defects: Sequence[KnownDefect] = ()
    """Those declared for this adapter and server."""
    not_checked: str = ""
    """Why the rule did not run, or did not apply."""
    gaps: Sequence[str] = ()
    """What it left out, though it ran."""
    is_partial: bool = False
    """Whether the server or the time budget kept it from something that it would have tried."""
    error: Exception | None = None
    traces: Sequence[Trace] = ()
    records: Sequence[ScenarioRecord] = ()

    @property
    def findings(self) -> list[Finding]:
        """Known defects included."""
        return [finding for verdict in self.found for finding in verdict.findings]

    @property
    def verdicts(self) -> list[Verdict]:
        """Without the failures that known defects account for."""
        return [
            replace(verdict, findings=tuple(f for f in verdict.findings if not self._defects_of(f)))
            for verdict in self.found
        ]

    @property
    def mix_ups(self) -> Verdict:
        """Those in the scenarios that failed. They explain the failure, whatever its topic."""
        failing = [f for verdict in self.verdicts for f in verdict.findings if f.fails]
        if not failing or any(map(is_mix_up, failing)):
            return Verdict("isolation")
        runs = {place.run_id for finding in failing for place in finding.places}
        met = (one for one in self.records if any(run.run_id in runs for run in one.trace.runs))
        verdicts = (v for one in met for v in causes_in(one.trace, one.policy, ["isolation"]))
        causes = (finding for verdict in verdicts for finding in verdict.findings)
        found = (one for one in causes if is_mix_up(one) and not self._defects_of(one))
        return Verdict("isolation", tuple(found))

    @property
    def known(self) -> str:
        """The known defects that showed, in words."""
        met = [defect for finding in self.findings for defect in self._defects_of(finding)]
        return "; ".join(
            f"known defect {describe(d)}: {d.reason}" for d in self.defects if d in met
        )

    def _defects_of(self, finding: Finding) -> list[KnownDefect]:
        return [d for d in self.defects if finding.fails and covers(d, finding, self.rule)]


def defects_result(
    test: str, unseen: Sequence[KnownDefect], unfinished: Sequence[str]
) -> RuleResult:
    """A defect that no rule found is gone, unless a rule that might show it did not finish."""
    findings, doubts = [], []
    for defect in unseen:
        if rules := [name for name in unfinished if defect.rule in (None, name)]:
            doubts.append(f"{describe(defect)} was not found, but {rules[0]} did not finish")
        else:
            message = f"no rule finds {describe(defect)} any more"
            findings.append(Finding("suite/defect-gone", message))
    found = [Verdict("known defects", tuple(findings))]
    return RuleResult(rule=test, found=found, not_checked="; ".join(doubts))
