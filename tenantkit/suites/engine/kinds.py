"""Applying a rule to each kind of case. One to which it does not apply hides no other."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from temporalio.service import RPCError

from tenantkit.checks.locating import located
from tenantkit.model.errors import NeedsTimeSkipping
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict
from tenantkit.suites.engine.lab import Lab, NotChecked
from tenantkit.suites.engine.ledger import Keep
from tenantkit.suites.engine.refusals import refused
from tenantkit.suites.engine.result import RuleResult
from tenantkit.suites.engine.sweep import gaps_of
from tenantkit.unpatched import asyncio

__tracebackhide__ = True


class EachKind:
    """One run of a rule. The lab gathers what it finds in all kinds."""

    def __init__(self, lab: Lab, apply: Callable[[Lab], Awaitable[None]]) -> None:
        self._lab, self._apply = lab, apply
        self._traces: list[Trace] = []
        self._untried: list[str] = []
        self._unchecked: list[tuple[str, str]] = []
        """Each kind to which the rule does not apply, and why."""
        self._lacks_time = False

    def run(self, rule: str, topic: str, kinds: Sequence[Mapping[str, Any]]) -> RuleResult:
        """An error is part of the result, so that what ran before it can be shown."""
        lab, error = self._lab, None
        try:
            asyncio.run(self._run_all(kinds))
        except Exception as raised:
            error = raised
        if len(self._unchecked) == len(kinds):
            not_checked, gaps = self._unchecked[0][1], []
        else:
            not_checked, gaps = "", [*self._untried, *map(": ".join, self._unchecked)]
        lab.add(*(Verdict(topic, notes=(gap,)) for gap in gaps))
        return RuleResult(
            rule=rule,
            found=located(lab.verdicts, [*self._traces, *(one.trace for one in lab.records)]),
            not_checked=not_checked,
            gaps=gaps,
            is_partial=bool(error or self._lacks_time or lab.plan.untried),
            error=error,
            traces=self._traces,
            records=[*lab.records],
        )

    async def _run_all(self, kinds: Sequence[Mapping[str, Any]]) -> None:
        for number, options in enumerate(kinds):
            if not (self._lab.stops_early and self._lab.is_violated):
                await self._run_one(options, is_first=not number)

    async def _run_one(self, options: Mapping[str, Any], *, is_first: bool) -> None:
        lab, when, edit = self._lab, f"with the options {options}", None
        with lab.apart(Keep.NOTHING, options=options) as own:
            own.stops_early, own.plan = lab.stops_early, lab.plan
            try:
                await self._apply(own)
                self._untried = gaps_of(own)
            except NotChecked as why:
                self._unchecked.append((when, str(why)))
                edit = _without_doubts
            except NeedsTimeSkipping as why:
                self._unchecked.append((when, f"needs time skipping: {why}"))
                self._lacks_time, edit = True, _without_doubts
            except RPCError as error:
                own.add(refused(error))
            finally:
                lab.absorb(own, when="" if is_first else when, edit=edit)
                self._traces += own.traces


def _without_doubts(verdict: Verdict) -> Verdict:
    """A rule that does not apply needs no evidence. A violation that it met still counts."""
    findings = (finding for finding in verdict.findings if finding.severity != "inconclusive")
    return replace(verdict, findings=tuple(findings))
