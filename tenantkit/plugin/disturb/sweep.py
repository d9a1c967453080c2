"""Trying one recording's disturbances, the likeliest first, until the time is up."""

from __future__ import annotations

import contextlib
import logging
import warnings
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenantkit.config.settings import Settings
from tenantkit.model.errors import CheckFailed
from tenantkit.model.verdict import Finding
from tenantkit.model.warnings import Warnings
from tenantkit.plugin.disturb.budget import Claims
from tenantkit.plugin.disturb.subjects import Subject, WorkflowSideOf
from tenantkit.runtime.controls.reruns import disturb_recording
from tenantkit.runtime.disturbing.disturbance import Disturbance, disturbances_of
from tenantkit.runtime.disturbing.judge import Outcome
from tenantkit.runtime.harness import Harness
from tenantkit.runtime.record import ScenarioRecord
from tenantkit.sdk.private import DEADLOCK
from tenantkit.suites.engine.agenda import Agenda, grouped_by
from tenantkit.suites.engine.sweep_plan import SweepPlan

_UNDISTURBED = Disturbance("none")
_NONDETERMINISM = "replay/nondeterminism"
_OF_RESULTS = ("recovery/outcome-changed", "message/lost")
_OF_MESSAGES = ("early-message", "repeat-message", "message-during")


@dataclass(frozen=True)
class Found:
    """A finding, with what repeats it."""

    finding: Finding
    disturbance: Disturbance
    record: ScenarioRecord | None


@dataclass
class Swept:
    """What became of one recording's disturbances."""

    found: list[Found] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    """Their kinds."""
    cut_short: list[str] = field(default_factory=list)
    """Why scenarios ended early."""
    left_out: list[str] = field(default_factory=list)
    obstacle: str = ""
    """Why none could be tried."""
    answers: dict[str, Any] = field(default_factory=dict)


class Sweep:
    """Nothing is tried unless an undisturbed rerun follows the recording."""

    def __init__(self, subject: Subject, settings: Settings, claims: Claims) -> None:
        self._subject, self._recording = subject, subject.recording
        self._settings = replace(settings, server="time-skipping", observe=False)
        self._claims = claims
        self._swept = Swept()

    async def run(self, seconds: float) -> Swept:
        """What does not fit into the time is listed."""
        swept, subject, plan = self._swept, self._subject, SweepPlan(seconds=seconds)
        if plan.is_out_of_time:
            every = disturbances_of(self._recording, bare_signals=subject.bare_signals)
            swept.left_out = [one.sentence(self._recording) for one in every]
            return swept
        with _quietly(), subject.conditions.restored(subject.since):
            async with _within_plugins(subject):
                await self._run(plan)
        swept.left_out = plan.untried
        proven = {f.finding.location for f in swept.found if f.finding.code == _NONDETERMINISM}
        swept.found = [
            one
            for one in swept.found
            if one.finding.code != "replay/unordered-call" or one.finding.location not in proven
        ]
        return swept

    async def _run(self, plan: SweepPlan) -> None:
        swept, recording = self._swept, self._recording
        calm, record = await self._try(_UNDISTURBED)
        if not calm.follows:
            swept.obstacle = f"an undisturbed rerun differs from the test's run: {calm.gap}"
            return
        self._keep(calm, _UNDISTURBED, record, only="replay/")
        swept.answers = calm.answers
        ranks = disturbances_of(
            recording,
            bare_signals=self._subject.bare_signals,
            asks=calm.asks,
            others_ask=calm.others_ask,
            guarded=calm.guarded,
        )
        ranked = sorted(ranks, key=lambda d: (self._claims.is_taken(*self._gist(d)), ranks[d]))
        agenda = Agenda(grouped_by(ranked, lambda one: one.kind if one.may_share else None))
        for group in ([one for one in group if not self._would_spin(one)] for group in agenda):
            if plan.is_out_of_time and (swept.found or not agenda.has_suspect(group)):
                plan.untried += (one.sentence(recording) for one in group)
            elif len(group) > 1:
                await self._try_together(group, calm, agenda)
            elif group:
                await self._try_alone(group[0], calm)

    async def _try_together(
        self, group: Sequence[Disturbance], calm: Outcome, agenda: Agenda[Disturbance]
    ) -> None:
        also = tuple(one.at for one in group[1:] if one.at is not None)
        outcome, _ = await self._try(replace(group[0], also=also))
        if _new_in(outcome, calm):
            agenda.narrow(group, by_halves=False)
        elif outcome.follows:
            for one in group:
                self._claims.take(*self._gist(one))
                self._swept.tried.append(one.kind)
        else:
            agenda.postpone(group)

    async def _try_alone(self, disturbance: Disturbance, calm: Outcome) -> None:
        swept = self._swept
        self._claims.take(*self._gist(disturbance))
        outcome, record = await self._try(disturbance)
        outcome.findings = _new_in(outcome, calm)
        if outcome.was_disturbed or outcome.findings:
            swept.tried.append(disturbance.kind)
        if outcome.gap and not outcome.findings:
            swept.cut_short.append(outcome.gap)
        self._keep(outcome, disturbance, record)
        if disturbance.kind in _OF_MESSAGES and any(map(_spins, outcome.findings)):
            self._claims.take(*self._spin(disturbance))

    async def _try(self, disturbance: Disturbance) -> tuple[Outcome, ScenarioRecord | None]:
        subject, outcome = self._subject, Outcome()
        interceptors = list(map(WorkflowSideOf, subject.interceptors))
        kit = Harness(
            workflows=subject.workflows,
            client_options=subject.client_options,
            worker_options=subject.worker_options | {"interceptors": interceptors},
            checks=(),
            settings=self._settings,
        )
        try:
            async with kit:
                outcome = await disturb_recording(
                    kit,
                    self._recording,
                    disturbance,
                    activities=subject.activities,
                    queries=subject.queries,
                    answers=self._swept.answers,
                )
        except CheckFailed as failure:
            outcome.findings += [f for f in failure.findings if f.code.startswith("limit/")]
        except Exception as error:  # Our own troubles fail no test.
            outcome.gap = outcome.gap or f"{type(error).__name__}: {error}".partition("\n")[0]
        return outcome, kit.record

    def _keep(
        self, outcome: Outcome, by: Disturbance, record: ScenarioRecord | None, only: str = ""
    ) -> None:
        for finding in outcome.findings:
            known = {(one.finding.code, one.finding.location) for one in self._swept.found}
            if finding.code.startswith(only) and (finding.code, finding.location) not in known:
                self._swept.found.append(Found(finding, by, record))

    def _would_spin(self, disturbance: Disturbance) -> bool:
        """A spin takes seconds to prove, and the same messages would only prove it again."""
        return disturbance.kind in _OF_MESSAGES and self._claims.is_taken(*self._spin(disturbance))

    def _spin(self, disturbance: Disturbance) -> tuple[str, ...]:
        """The claim that the disturbance's message makes this workflow spin."""
        name = disturbance.message
        if not name and disturbance.at is not None:
            name = self._recording.turns[disturbance.at].name
        return "spins", self._recording.root.workflow_type, name

    def _gist(self, disturbance: Disturbance) -> tuple[str, ...]:
        """Equal for disturbances of different paths that most likely meet the same code."""
        return "tried", self._recording.root.workflow_type, disturbance.sentence(self._recording)


def _new_in(outcome: Outcome, calm: Outcome) -> list[Finding]:
    """What needs no disturbance is watch mode's to report. A result may differ by itself."""
    usual = {(finding.code, finding.location) for finding in calm.findings}
    is_unsteady = calm.changes and outcome.changes
    return [
        f
        for f in outcome.findings
        if (f.code, f.location) not in usual and not (is_unsteady and f.code in _OF_RESULTS)
    ]


def _spins(finding: Finding) -> bool:
    return finding.code == "hang/workflow-task-failed" and (
        DEADLOCK in finding.message or not finding.detail
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The failures that are injected are none of the test's, nor of its log handlers'."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), Warnings():
            yield
    finally:
        logging.disable(before)


@contextlib.asynccontextmanager
async def _within_plugins(subject: Subject) -> AsyncIterator[None]:
    """A plugin may have to set things up for workflow code, as it does around a replay."""
    nothing: Any = None
    async with contextlib.AsyncExitStack() as stack:
        for plugin in subject.plugins:
            around = plugin.run_replayer(
                nothing, nothing, lambda *_: contextlib.nullcontext(nothing)
            )
            await stack.enter_async_context(around)
        yield
