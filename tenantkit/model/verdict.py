"""What a check concludes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from tenantkit.model.codes import advice_for

Severity = Literal["violation", "inconclusive", "warning"]
Status = Literal["held", "violated", "inconclusive"]

WRONG_START = "a start under the wrong id"
"""A finding's `cause`. Whatever else isolation finds in such a run is only to be expected."""
SAME_GIST = "that of any finding which reads alike"
"""A finding's `cause`, if its step says little: it is not the platform's, or only a fault's."""


@dataclass(frozen=True)
class Place:
    """A spot in a trace that a finding points at."""

    label: str
    """The place's role in the finding, such as `source` or `found`."""
    workflow_id: str
    run_id: str = ""
    event_id: int | None = None
    what: str = ""
    subject: str = field(default="", kw_only=True, compare=False)
    """If `what` names a part of something, such as a request's body, the whole."""
    step: str = field(default="", kw_only=True, compare=False)
    """The name of the step or handler that it is in, if `what` is more than that name."""
    lines: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """The user's `file:line` at which it happened, and then those that called it."""


@dataclass(frozen=True)
class Finding:
    """One thing that a check found, under a permanent code such as `isolation/foreign-data`."""

    code: str
    message: str
    severity: Severity = field(default="violation", kw_only=True)
    places: tuple[Place, ...] = field(default=(), kw_only=True)
    location: str | None = field(default=None, kw_only=True)
    """The user's `file:line`, where it is known."""
    likely: str = field(default="", kw_only=True)
    """The usual cause, or the remedy. A built-in code has its fix by default."""
    detail: str = field(default="", kw_only=True)
    """Preformatted lines, such as a traceback or a side-by-side comparison."""
    step: str | None = field(default=None, kw_only=True)
    """The step where the problem begins. After a fault, the step where it was injected."""
    tenant: str | None = field(default=None, kw_only=True)
    """The tenant in whose work it was found."""
    gist: str = field(default="", kw_only=True, compare=False)
    """If the message quotes one run's own ids, what it says without them, to group it by."""
    cause: str = field(default="", kw_only=True, compare=False)
    """What findings of one topic share if one fix clears them, whatever their codes and steps."""
    lines: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """If `location` was worked out from the places and the step: it, and those that led there."""
    variables: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """Those that the step's code names, and that held a tenant's data as the scenario ended."""

    def __post_init__(self) -> None:
        if not self.likely:
            object.__setattr__(self, "likely", advice_for(self.code))

    @property
    def fails(self) -> bool:
        """Whether this finding fails its check. Only warnings do not."""
        return self.severity != "warning"

    @property
    def event_id(self) -> int | None:
        """The event where the problem shows: the last event id in `places`."""
        return next((p.event_id for p in reversed(self.places) if p.event_id is not None), None)


@dataclass(frozen=True)
class Verdict:
    """A check's conclusion, with the evidence that it rests on."""

    check: str
    findings: tuple[Finding, ...] = ()
    examined: Mapping[str, int] = field(default_factory=dict)
    """How much was looked at, such as `{"tenants": 2, "payloads": 14}`."""
    notes: tuple[str, ...] = ()
    """What the check could not cover, such as stubbed activities."""
    recounted: tuple[str, ...] = field(default=(), kw_only=True)
    """The counts in `examined` that are of the same items in every scenario, such as tenants.
    `merged` takes their highest, since a sum would overstate the evidence.
    """
    unmatched: tuple[str, ...] | None = field(default=None, kw_only=True)
    """The notes on declarations that matched nothing. None if the check relied on none."""

    @property
    def status(self) -> Status:
        """`violated` outranks `inconclusive`; warnings alone leave a check `held`."""
        severities = {finding.severity for finding in self.findings}
        if "violation" in severities:
            return "violated"
        return "inconclusive" if "inconclusive" in severities else "held"

    @staticmethod
    def merged(check: str, parts: Iterable[Verdict]) -> Verdict:
        """One verdict for a check that was made in several parts."""
        findings: dict[Finding, None] = {}
        notes: dict[str, None] = {}
        examined: dict[str, int] = {}
        highest: dict[str, int] = {}
        unmatched: tuple[str, ...] | None = None
        for part in parts:
            findings |= dict.fromkeys(part.findings)
            notes |= dict.fromkeys(part.notes)
            if part.unmatched is not None:
                unmatched = tuple(dict.fromkeys((*(unmatched or ()), *part.unmatched)))
            for what, count in part.examined.items():
                if what in part.recounted:
                    count = max(count - highest.get(what, 0), 0)
                    highest[what] = highest.get(what, 0) + count
                examined[what] = examined.get(what, 0) + count
        return Verdict(
            check,
            tuple(findings),
            examined,
            tuple(notes),
            recounted=tuple(highest),
            unmatched=unmatched,
        )


def worst_status(verdicts: Iterable[Verdict]) -> Status:
    """The status of several verdicts taken together."""
    return Verdict("", tuple(f for verdict in verdicts for f in verdict.findings)).status


def violations_of(verdict: Verdict) -> Verdict:
    """The verdict without its doubts and warnings."""
    findings = tuple(finding for finding in verdict.findings if finding.severity == "violation")
    return replace(verdict, findings=findings)
