"""Running one disturbance, and saying what is wrong whatever the business means, or probably is."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from tenantkit.histories.history import History
from tenantkit.histories.runs import attributes_of, status_of
from tenantkit.model.errors import CheckFailed, UsageError
from tenantkit.model.verdict import Finding, Place, Verdict
from tenantkit.report.text import raise_unless_held
from tenantkit.runtime.control.replay_options import replay_options
from tenantkit.runtime.disturbing.definitions import Definitions
from tenantkit.runtime.disturbing.disturbance import Disturbance
from tenantkit.runtime.disturbing.player import Player
from tenantkit.runtime.disturbing.set_order import replay_in_any_order
from tenantkit.runtime.disturbing.source import is_clean_up, is_guarded
from tenantkit.runtime.disturbing.values import is_same, leaves_of, text_of
from tenantkit.runtime.hangs.explanations import unreached
from tenantkit.runtime.oversights import lost_messages
from tenantkit.runtime.rerun.recording import Recording, Turn
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.runs import CONTINUING, LiveRun, line_of_step
from tenantkit.runtime.timing.driver import Unreached
from tenantkit.sdk.source_lines import Line, format_line
from tenantkit.unpatched import asyncio

__tracebackhide__ = True

_PROVEN = ("hang/unregistered-activity", "contract/arguments", "limit/")
_COMPARED = ("none", "suggest-continue", "early-message")
_SHOWN = 120
_SCENARIO_SECONDS = 30
_KEEP_IT = "the message is ignored or overwritten if it comes before its wait: keep it"


@dataclass(kw_only=True)
class Outcome:
    """What one scenario showed."""

    findings: list[Finding] = field(default_factory=list)
    gap: str = ""
    """Why it ended before its runs did."""
    was_disturbed: bool = False
    follows: bool = False
    """Whether it took every recorded turn, and ended as the recording does."""
    asks: list[int] = field(default_factory=list)
    """The workflow tasks in which the first run asked whether to continue as new."""
    others_ask: bool = False
    """Whether a child or a successor asked."""
    guarded: set[Turn] = field(default_factory=set)
    """The recorded steps that the code begins inside a `try`."""
    answers: dict[str, Any] = field(default_factory=dict)
    """What the queries gave in the end."""
    changes: list[str] = field(default_factory=list)
    """How its results differ from the recorded ones, in words."""


async def run_disturbed(
    scenario: Scenario,
    recording: Recording,
    disturbance: Disturbance,
    *,
    activities: Iterable[Any] = (),
    queries: Iterable[str] = (),
    answers: Mapping[str, Any] | None = None,
) -> Outcome:
    """`activities` are never run. `answers` are what queries give when nothing is disturbed."""
    workflows = [flow for w in scenario.pool.workers.values() for flow in w.config["workflows"]]
    known = Definitions(workflows, activities)
    player, outcome = Player(scenario, recording, disturbance, known), Outcome()
    judge = _Judge(scenario, player, outcome)
    seconds = max(_SCENARIO_SECONDS, scenario.state.limits.timeout / 2)
    try:
        async with scenario.watchdog.waiting("the disturbed run"), asyncio.timeout(seconds):
            await player.play()
            await judge.compare([*queries, *(answers or ())], answers or {})
            await judge.warn()
    except CheckFailed as failure:
        outcome.findings = [f for f in failure.findings if _is_proven(f, known, scenario)]
        outcome.gap = failure.findings[0].message
    except TimeoutError:
        outcome.gap = f"it had not ended after {seconds:g} real seconds"
    else:
        outcome.gap = player.answers.gap
        outcome.findings[:0] = await judge.replay()
    scenario.context.faults.may_not_fire = True
    outcome.was_disturbed = player.was_disturbed
    return outcome


async def repeat_finding(
    scenario: Scenario,
    recording: Recording,
    disturbance: Disturbance,
    answers: Mapping[str, Any] | None,
) -> None:
    """Raise whatever the disturbance shows, or that it never found its moment."""
    disturbance.validate(recording)
    workers = list(scenario.pool.workers.values())
    if not any(worker.workflows for worker in workers):
        raise UsageError("disturb() needs a harness that was given `workflows`")
    outcome = await run_disturbed(scenario, recording, disturbance, answers=answers)
    findings = [replace(finding, severity="violation") for finding in outcome.findings]
    has_begun = outcome.was_disturbed or outcome.follows
    if not (findings or has_begun):
        message = f"today's code does not follow the recording: {outcome.gap}"
        findings = [Finding("incident/diverged", message)]
    raise_unless_held([Verdict("disturb", tuple(findings))])


def _is_proven(finding: Finding, known: Definitions, scenario: Scenario) -> bool:
    """The rest may be due to what the new server and workers lack, and production has."""
    if finding.code == "hang/unregistered-workflow":
        # A queue that only a stand-in polls may be another project's.
        is_abroad = any(w.is_stand_in and w.workflows for w in scenario.pool.workers.values())
        return not is_abroad and known.is_missing(finding.places[0].what, workflow=True)
    if finding.code == "hang/workflow-task-failed":
        is_of_a_mock = "unittest/mock.py" in finding.detail or "StopIteration" in finding.message
        return "search attribute" not in finding.message.lower() and not is_of_a_mock
    return finding.severity == "violation" and finding.code.startswith(_PROVEN)


class _Judge:
    def __init__(self, scenario: Scenario, player: Player, outcome: Outcome) -> None:
        self._scenario, self._player, self._outcome = scenario, player, outcome
        self._answers, self._recording = player.answers, player.recording

    @property
    def _runs(self) -> list[LiveRun]:
        runs = self._scenario.state.runs.by_id.values()
        return [run for run in runs if run.events and not run.stubbed]

    @property
    def _status(self) -> str:
        return status_of(self._player.root.latest.history())

    async def compare(self, queries: Iterable[str], expected: Mapping[str, Any]) -> None:
        """Note how the new run stands to the recorded one."""
        outcome, recording, root = self._outcome, self._recording, self._player.root
        due = (t for t in recording.turns if t.ending or not t.is_step)
        left = [
            t for t in due if t not in self._answers.played and not self._answers.runs_for_real(t)
        ]
        ended = "running" if recording.is_open_ended else recording.status
        outcome.follows = self._status == ended and not left and not self._answers.gap
        if not outcome.follows and not self._player.was_disturbed and not self._answers.gap:
            what = f"it never came to {left[0].name or left[0].kind}" if left else ""
            self._answers.gap = what or f"it is {self._status}, not {ended}"
            return
        outcome.asks = [n for n, at in enumerate(root.tasks, 1) if at in root.asked_at and n > 1]
        outcome.others_ask = any(run.asked_at for run in self._runs if run is not root)
        uses = self._answers.uses.values()
        outcome.guarded = {use.turn for use in uses if use.turn and is_guarded(use.line)}
        if self._answers.gap or self._player.disturbance.kind not in _COMPARED:
            return
        old = await self._results(recording.histories)
        new = await self._results([run.history() for run in self._runs])
        handle = self._scenario.client(None).get_workflow_handle(root.workflow_id)
        for name in queries:
            with contextlib.suppress(RPCError, WorkflowQueryFailedError):
                new[f"the query {name}"] = text = text_of(await handle.query(name))
                outcome.answers[name] = json.loads(text)
        old |= {f"the query {name}": text_of(answer) for name, answer in expected.items()}
        outcome.changes = [
            f"{what} is {new[what][:_SHOWN]}, not {text[:_SHOWN]}"
            for what, text in old.items()
            if what in new and not is_same(new[what], text, self._answers.everything)
        ]
        if self._status != ended and self._status != "running":
            outcome.changes.insert(0, f"the workflow is {self._status}, not {ended}")

    async def _results(self, histories: Iterable[History]) -> dict[str, str]:
        found, root = {}, self._recording.root
        updates = {turn.id: turn.name for turn in self._recording.turns if turn.kind == "update"}
        own = (history for history in histories if history.workflow_id == root.workflow_id)
        for event in (event for history in own for event in history.events):
            update = event.workflow_execution_update_completed_event_attributes
            if event.HasField("workflow_execution_completed_event_attributes"):
                what = "the result"
                payloads = event.workflow_execution_completed_event_attributes.result.payloads
            elif (id := update.meta.update_id) in updates:
                what = f"the answer to update {list(updates).index(id) + 1}, {updates[id]},"
                payloads = update.outcome.success.payloads
            else:
                continue
            found[what] = (await self._answers.text(payloads))[1:-1]
        return found

    async def warn(self) -> None:
        """Add what is probably wrong."""
        player, kind, found = self._player, self._player.disturbance.kind, self._outcome.findings
        if self._answers.gap:
            return
        found += [
            finding
            for run in self._runs
            if status_of(run.history()) in ("completed", "continued")
            for finding in lost_messages(run)
            if finding.code == "message/handler-cut-off"
        ]
        has_continued = kind == "suggest-continue" and any(run.successor for run in self._runs)
        if not player.was_disturbed:
            return
        if (has_continued or kind == "early-message") and self._waits_for_ever():
            what = f"the result of {player.root.workflow_id}"
            finding = await unreached(self._scenario.context, player.root, what, Unreached())
            likely = (
                "the next run is not given what this one had received"
                if has_continued
                else _KEEP_IT
            )
            message = f"{player.root.workflow_type} waits for ever, though it has had every message"
            found.append(replace(finding, message=message, severity="warning", likely=likely))
        elif has_continued and self._outcome.changes:
            found.append(self._changed())
        elif kind == "early-message":
            found += self._waited_it_out()
        elif kind == "cancel":
            found += self._went_on()
        elif self._answers.has_failed and self._answers.failing:
            found += await self._lost_items(self._answers.failing)

    async def replay(self) -> list[Finding]:
        """Nondeterminism, also that which only another process would show."""
        worker = next(w for w in self._scenario.pool.workers.values() if w.workflows)
        histories = [run.history() for run in self._runs]
        conditions = self._scenario.state.conditions
        return await replay_in_any_order(histories, replay_options(worker), conditions)

    def _waits_for_ever(self) -> bool:
        is_at_work = any(
            run.pending.activities or run.pending.operations for run in self._runs if not run.closed
        )
        may_go_on = is_at_work or self._player.timers or self._scenario.state.attempts.live()
        return self._status == "running" and not may_go_on and self._has_had_every_message()

    def _waited_it_out(self) -> list[Finding]:
        """With every message in, it needed a timer that the recorded run did not, and differs."""
        player, changes = self._player, self._outcome.changes
        if not (player.idle_wait and changes and self._has_had_every_message()):
            return []
        run = player.root.latest
        message = f"{run.workflow_type} still waits until a timer fires, and then {changes[0]}"
        return [self._warning("message/lost", message, run, player.idle_wait.location, _KEEP_IT)]

    def _has_had_every_message(self) -> bool:
        messages = (turn for turn in self._recording.turns if turn.is_message)
        is_whole = self._recording.status == "completed"
        return is_whole and all(turn in self._answers.played for turn in messages)

    def _changed(self) -> Finding:
        run = next(run for run in self._runs if run.successor)
        return self._warning(
            "recovery/outcome-changed",
            f"after {run.workflow_type} continues as new, {self._outcome.changes[0]}",
            run,
            line_of_step(run, CONTINUING) or line_of_step(run, ""),
            "the next run is not given all of this one's state, or its unhandled messages",
        )

    def _went_on(self) -> list[Finding]:
        """Steps that only clean up are not ordinary, though the recorded run had them too."""
        uses, before = list(self._answers.uses.values()), self._player.uses_before or 0
        run, at = self._player.root.latest, self._player.disturbance.at or 0
        own = [use for use in uses if use.caller.workflow_id == run.workflow_id]
        again = (use for use in own if use in uses[before:] and use.turn and not use.is_repeat)
        later = [(use.name, use.line) for use in again] + self._children_after_cancellation(run)
        ordinary = [(name, line) for name, line in later if not is_clean_up(line)]
        is_cleaning_up = any(use.turn is None for use in own) and len(ordinary) < len(later)
        if self._status != "completed" or not ordinary or is_cleaning_up:
            return []
        turn = self._recording.turns[at] if at < len(self._recording.turns) else None
        swallowed = next((use.line for use in own if turn and use.turn is turn), None)
        message = f"{run.workflow_type} goes on with {ordinary[0][0]}, and completes"
        likely = "an `except` takes the cancellation for a failure: raise it again"
        location = format_line(swallowed or ordinary[0][1])
        return [self._warning("recovery/cancellation-ignored", message, run, location, likely)]

    def _children_after_cancellation(self, run: LiveRun) -> list[tuple[str, Line | None]]:
        """The recorded ones whose own code ran, so that no stub saw them begin."""
        real = {turn.name for turn in self._recording.turns if self._answers.runs_for_real(turn)}
        asked = EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED
        events = itertools.dropwhile(lambda event: event.event_type != asked, run.events)
        starts = (e.start_child_workflow_execution_initiated_event_attributes for e in events)
        names = (start.workflow_type.name for start in starts)
        return [(name, run.lines.get(name)) for name in names if name in real]

    async def _lost_items(self, failed: Turn) -> list[Finding]:
        """Each of these signals had a child of its own in the recording, and now has nothing."""
        answers, run, texts = self._answers, self._player.root.latest, self._answers.texts
        children = [t for t in self._recording.turns if t.label == failed.label and t is not failed]
        if failed.kind != "child" or (self._player.timers and not run.closed):
            return []
        traces = [use.text for use in answers.uses.values()]
        for event in (event for one in self._runs for event in one.events):
            body = attributes_of(event)
            if not event.HasField("workflow_execution_signaled_event_attributes"):
                details = getattr(body, "failure", None)
                parts = [getattr(body, "input", None), getattr(body, "result", None)]
                parts += [details.application_failure_info.details] if details else []
                payloads = [p for part in parts for p in getattr(part, "payloads", ())]
                with contextlib.suppress(Exception):
                    traces.append(await answers.text(payloads, failed))
        handled = {leaf for text in traces for leaf in leaves_of(text)} | leaves_of(texts[failed])
        lost = [
            turn
            for turn in self._player.sent_before_failure
            if turn.kind == "signal"
            if any((leaves_of(texts[turn]) - handled) & leaves_of(texts[c]) for c in children)
        ]
        if not lost:
            return []
        message = (
            f"{run.workflow_type} had taken {len(lost)} more of {lost[0].name}, and drops them"
        )
        likely = "catch the child's failure and go on, or hand the queue to the next run"
        location = line_of_step(self._player.root, failed.name)
        return [self._warning("message/lost", message, run, location, likely)]

    def _warning(
        self, code: str, message: str, run: LiveRun, location: str | None, likely: str
    ) -> Finding:
        place = Place("found", run.workflow_id, run.run_id, len(run.events), run.workflow_type)
        return Finding(
            code, message, severity="warning", places=(place,), location=location, likely=likely
        )
