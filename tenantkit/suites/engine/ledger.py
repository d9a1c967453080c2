"""What a rule has run and found so far."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from tenantkit.model.fault import HARMLESS, REORDERINGS, Fault
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict
from tenantkit.runtime.controls.records import ScenarioRecord
from tenantkit.suites.engine.clean_runs import Baseline

NOT_TRIED = "suite/not-tried"
Edit = Callable[[Verdict], Verdict]


class Keep(enum.IntEnum):
    """How much of work done apart counts for the rule. Each includes those before it."""

    NOTHING = enum.auto()
    RECORDS = enum.auto()
    """Its scenarios count in coverage, reports, recordings and the summary's warnings."""
    SCENARIOS = enum.auto()
    """They are the rule's own, and show what it has seen."""
    EVIDENCE = enum.auto()
    """So do the verdicts' counts and notes."""
    EVERYTHING = enum.auto()
    """And their findings, and the faults that did not fire."""


@dataclass(frozen=True)
class LeftAlone:
    """The ordinary cases of a scenario to which its rule did nothing that the trace omits."""

    reviews: Mapping[str, bool]
    """By tenant, whether its case was one that needs a review."""
    basis: object
    """What their clean runs depend on."""
    began: datetime
    is_reconciled: bool


@dataclass(frozen=True)
class Attempted:
    """One scenario of a rule."""

    trace: Trace
    when: str
    unfired: Sequence[Fault]
    left_alone: LeftAlone | None = None


def is_for(fault: Fault, tenant: str | None, step: str | None) -> bool:
    """Whether the fault is meant for this step of this tenant's."""
    return fault.step == step and fault.tenant in (None, tenant)


class Ledger:
    """A finding is gathered, not raised, so that none hides another."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forget everything."""
        self.scenarios: list[Attempted] = []
        """The rule's own."""
        self.baselines: dict[tuple[str, bool], Baseline] = {}
        """Those that it has used, by tenant and by whether they had a review."""
        self.records: dict[ScenarioRecord, None] = {}
        """Of every scenario that counts, whichever rule ran it."""
        self.topics: set[str] = set()
        """The checks whose declarations it has relied on."""
        self._parts: list[Verdict] = []

    @property
    def traces(self) -> list[Trace]:
        """The clean runs' traces, and then those of the rule's own scenarios."""
        return [b.trace for b in self.baselines.values()] + [s.trace for s in self.scenarios]

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each check, over all the scenarios so far."""
        checks = dict.fromkeys(part.check for part in self._parts)
        return [Verdict.merged(c, (p for p in self._parts if p.check == c)) for c in checks]

    @property
    def is_violated(self) -> bool:
        """Whether any scenario so far has broken a rule."""
        return any(part.status == "violated" for part in self._parts)

    def add(self, *verdicts: Verdict, when: str = "") -> None:
        """Gather verdicts, with the situation in which they were reached."""
        for verdict in verdicts:
            findings = tuple(_in_situation(finding, when) for finding in verdict.findings)
            self._parts.append(replace(verdict, findings=findings))

    def absorb(
        self,
        other: Ledger,
        keep: Keep = Keep.EVERYTHING,
        *,
        when: str = "",
        edit: Edit | None = None,
    ) -> None:
        """Take over this much of what another has run and found, with `edit` on each verdict."""
        is_whole = keep is Keep.EVERYTHING
        if keep >= Keep.RECORDS:
            self.records |= other.records
        if keep >= Keep.SCENARIOS:
            self.scenarios += (s if is_whole else replace(s, unfired=()) for s in other.scenarios)
        if keep >= Keep.EVIDENCE:
            self.topics |= other.topics
            verdicts = [v if is_whole else replace(v, findings=()) for v in other.verdicts]
            self.add(*(map(edit, verdicts) if edit else verdicts), when=when)

    @contextlib.contextmanager
    def off_the_graph(self) -> Iterator[None]:
        """Keep the block's scenarios out of coverage: a declared graph need not foresee them."""
        known = {*self.records}
        try:
            yield
        finally:
            self.records = dict.fromkeys(
                one if one in known else replace(one, is_in_coverage=False) for one in self.records
            )

    def inconclusive(self, code: str, message: str, likely: str = "") -> None:
        """Record that the rule could not get its evidence."""
        finding = Finding(code, message, severity="inconclusive", likely=likely)
        self.add(Verdict(code.partition("/")[0], (finding,)))

    def missed(self, message: str, likely: str, detail: str = "") -> None:
        """Record that something which the rule set out to try was not tried."""
        gap = Finding(NOT_TRIED, message, severity="inconclusive", likely=likely, detail=detail)
        self.add(Verdict("suite", (gap,)))

    def never_fired(self) -> list[Fault]:
        """The faults at activities that fired in none of the scenarios."""
        hit = {(f.tenant, f.step) for scenario in self.scenarios for f in scenario.trace.faults}
        return [
            fault
            for scenario in self.scenarios
            for fault in scenario.unfired
            if not fault.behaviour.on_task and fault.kind not in HARMLESS | REORDERINGS
            if fault.nth not in (1, None) or not any(is_for(fault, *spot) for spot in hit)
        ]


def _in_situation(finding: Finding, when: str) -> Finding:
    """A mistake in the adapter is the same in all of them."""
    if finding.code.startswith("adapter/"):
        return finding
    return replace(finding, detail=f"{when}\n{finding.detail}".strip())
