"""Turning the observations of a replay into findings."""

from __future__ import annotations

from collections.abc import Iterator

from temporalio.workflow import NondeterminismError

from tenantkit.histories.payloads import Decoder
from tenantkit.histories.runs import decode_run, step_name
from tenantkit.model.verdict import Finding, Place, Severity
from tenantkit.replay.divergence import find_divergence, side_by_side, unnoticed_divergence
from tenantkit.replay.drift import UNDECODABLE, Drift, DriftFinder
from tenantkit.replay.guesses import Guess
from tenantkit.replay.observe import Observation, Raised
from tenantkit.replay.pairing import ENDINGS, Step, current_steps, pair, recorded_steps
from tenantkit.replay.rules import DROPPED_SIGNAL, ROUTING, ReplayRules, drift_kinds
from tenantkit.sdk.private import DEADLOCK, NONDETERMINISM
from tenantkit.sdk.source_lines import Line, format_line

_PATCH = (
    "keep the old behaviour for runs in flight: put the change behind workflow.patched(), or "
    "deploy it as a new worker version. If the code did not change, it depends on something "
    "outside the history, such as a global, a set's order or the clock"
)
_INTERCEPTORS = ". If the worker has interceptors, replay needs them: --workers or --interceptor"
_CODEC = "give the worker's converter and its keys: --data-converter MODULE:NAME"


class Judge:
    """Judges one observed replay."""

    def __init__(self, seen: Observation, decoder: Decoder, rules: ReplayRules) -> None:
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.verified = len(seen.history.events)
        """How many events the code is known to agree with."""
        self._seen = seen
        self._decoder = decoder
        self._rules = rules
        self._recorded = recorded_steps(seen.history.events)
        self._current = [
            step
            for step in current_steps(seen.issued)
            if not (seen.ending_hidden and step.kind in ENDINGS)
        ]
        self._pairs = pair(self._recorded, self._current)

    async def judge(self) -> None:
        """Fill in `findings`, `notes` and `verified`."""
        seen = self._seen
        # A message that is lost is the cause of any mismatch that follows it.
        if not (seen.raised or seen.stalled) and (lost := await self._lost_messages()):
            self.findings += lost
            if any(finding.fails for finding in lost):
                self.verified = max((lost[0].event_id or 1) - 1, 0)
                return
        if (
            seen.raised
            or seen.refusal
            or seen.stalled
            or not seen.activations
            or unnoticed_divergence(self._recorded, self._current, self._pairs)
        ):
            finding = await self._failure()
            self.findings.append(finding)
            self.verified = max((finding.event_id or 1) - 1, 0) if seen.activations else 0
            return
        finder = DriftFinder(seen.history, self._decoder, self._rules)
        for recorded, current in self._pairs.items():
            await finder.compare(recorded, current)
        # A step in a loop drifts the same way each time round.
        distinct: dict[tuple[str, str, str | None], Finding] = {}
        for drift in finder.found:
            if found := self._drift(drift):
                distinct.setdefault((found.code, found.message, found.location), found)
        self.findings += distinct.values()

    async def _lost_messages(self) -> list[Finding]:
        seen, handlers = self._seen, self._seen.handlers
        lost = [("signal", name) for name in (handlers.dropped if handlers else ())]
        # The SDK also calls it a rejection when the handler of an accepted update raises.
        answers = (one.command.update_response for one in seen.issued)
        taken = {("update", a.protocol_instance_id) for a in answers if a.HasField("accepted")}
        refused = {s.key for s in self._current if s.kind == "update"} - taken
        lost += [("update", was.name) for was in self._accepted_updates() if was.key in refused]
        if not lost or handlers is None:
            return []
        if undecodable := await self._first_undecodable():
            return [undecodable]
        findings = []
        for kind, name in dict.fromkeys(lost):
            accepted = self._rules.accepted(seen.history.workflow_type, name, DROPPED_SIGNAL)
            if accepted and kind == "signal":
                self.notes.append(f"accepted that the signal {name} is dropped: {accepted.reason}")
                continue
            line = handlers.line(kind, name)
            why = (
                "its arguments no longer fit the handler's" if line else "no handler has that name"
            )
            events = (e for e in seen.history.events if step_name(e) == name)
            is_unsure = kind == "signal" and handlers.may_yet_take(name)
            findings.append(
                self._finding(
                    "dropped-signal" if kind == "signal" else "dropped-update",
                    f"the code drops the recorded {kind} {name}: {why}",
                    "warning" if is_unsure else "violation",
                    next((event.event_id for event in events), None),
                    line=line or seen.entry,
                    likely="running workflows would lose the message: keep a handler under the "
                    "old name, and give new fields a default. If the old code dropped this signal "
                    f'too, add [[tool.tenantkit.accept-drift]] with kind = "{DROPPED_SIGNAL}"',
                )
            )
        return findings

    def _accepted_updates(self) -> Iterator[Step]:
        for event in self._seen.history.events:
            if event.HasField("workflow_execution_update_accepted_event_attributes"):
                accepted = event.workflow_execution_update_accepted_event_attributes
                key = ("update", accepted.protocol_instance_id)
                yield Step("update", step_name(event), key, accepted, 0, event.event_id)

    async def _failure(self) -> Finding:
        seen, refusal = self._seen, str(self._seen.refusal or "")
        if seen.raised and seen.raised.loading:
            return self._finding(
                "workflow-not-loaded",
                f"importing {seen.history.workflow_type} raised {seen.raised.type}: "
                f"{seen.raised.message}",
                "inconclusive",
                line=seen.raised.line,
            )
        if DEADLOCK in refusal or seen.stalled:
            return self._stuck(deadlocked=DEADLOCK in refusal)
        if undecodable := await self._first_undecodable():
            return undecodable
        if seen.raised:
            return self._raised(seen.raised)
        if not seen.activations or (
            seen.refusal
            and not isinstance(seen.refusal, NondeterminismError)
            and NONDETERMINISM not in refusal
        ):
            return self._finding(
                "refused",
                "the SDK's replayer could not process this history",
                "inconclusive",
                seen.task or None,
                likely="export it again; it may be edited, from another language's SDK, or from a "
                "newer SDK than this one. --show-values prints the SDK's error",
                detail=refusal[:500] if self._rules.show_values else "",
            )
        return self._nondeterminism(refusal)

    def _stuck(self, *, deadlocked: bool) -> Finding:
        seen = self._seen
        line = seen.busy_at
        if deadlocked and not (seen.latest and seen.latest.is_at_fault(seen.latest.cpu_seen)):
            return self._finding(
                "workflow-stuck",
                "the SDK took the workflow's code for deadlocked, but it neither spun nor blocked",
                "inconclusive",
                seen.task,
                line=line or seen.entry,
                likely="an overloaded machine, or workflow code that sleeps or does I/O in a loop",
            )
        if deadlocked:
            return self._finding(
                "workflow-stuck",
                "the workflow's code ran for 2 seconds without awaiting anything",
                "violation",
                seen.task,
                line=line or seen.entry,
                likely="a loop that never awaits, or a blocking call that belongs in an activity",
            )
        return self._finding(
            "timeout",
            f"the replay made no progress for {self._rules.timeout:g} seconds",
            "inconclusive",
            seen.task or None,
            line=line or seen.entry,
            likely="workflow code that blocks or swallows BaseException, or a codec that waits "
            "for a service; if it is only slow, raise --timeout",
        )

    async def _first_undecodable(self) -> Finding | None:
        run = await decode_run(self._seen.history, self._decoder)
        # Later payloads had not reached the code, so they cannot be why it failed.
        reached = next(
            (s.task for s in self._recorded if s.task > self._seen.task), len(run.events)
        )
        for event in run.events[:reached]:
            for value in event.values:
                if value.unreadable and value.role != "header":
                    return self._undecodable(value.unreadable, event.id)
        return None

    def _undecodable(self, why: str, event_id: int) -> Finding:
        lacking = " and ".join(f"--{g.field.replace('_', '-')}" for g in self._seen.guesses)
        return self._finding(
            "missing-codec",
            f"a payload could not be decoded: {why}",
            "inconclusive",
            event_id,
            likely=_CODEC + (f". If its key depends on them, add {lacking}" if lacking else ""),
        )

    def _raised(self, raised: Raised) -> Finding:
        if guess := self._explaining_guess(raised.message):
            return self._guessed(guess, raised.task, raised.line)
        hidden = not self._rules.show_values
        error = f"{raised.type} while decoding a payload" if raised.decoding else raised.type
        decoding = "give the worker's --data-converter; if you have, " if raised.decoding else ""
        task = "a workflow task that the recorded run completed"
        is_stuck = self._seen.is_failing and raised.task == self._seen.next_task
        if raised.task == self._seen.next_task:
            state = "is stuck on" if is_stuck else "gets next"
            task = f"the workflow task that the run {state}"
        return self._finding(
            "workflow-error",
            f"the code {'still' if is_stuck else 'now'} raises {error} in {task}",
            "violation",
            raised.task,
            line=raised.line or self._seen.entry,
            likely=f"{decoding}the code must still accept the data in older histories: give new "
            "fields a default, or use workflow.patched()"
            + (". --show-values prints the exception's message" if hidden else ""),
            detail="" if hidden else raised.message[:1000],
        )

    def _nondeterminism(self, refusal: str) -> Finding:
        steps = self._recorded, self._current, self._pairs
        last_event = self._seen.history.events[-1].event_id
        found = find_divergence(*steps, refusal=refusal, last_event=last_event)
        before = [step.line for step in self._current if step.line]
        line = found.current.line if found.current else before[-1] if before else self._seen.entry
        table = side_by_side(found, *steps)
        if guess := self._explaining_guess(
            found.current.key[-1] if found.current and found.is_same_step else ""
        ):
            return self._guessed(guess, found.event_id, line, table)
        if found.current and not (self._seen.history.whole or refusal or found.recorded):
            return self._finding(
                "ends-early",
                f"the history ends where the code goes on to {found.current.label}",
                "inconclusive",
                found.event_id,
                line=line,
                likely="if the file was not cut short, this is nondeterminism: put the new step "
                "behind workflow.patched(). To be sure, export the history with `tenantkit fetch`",
                detail=table,
            )
        return self._finding(
            "nondeterminism",
            found.message,
            "violation",
            found.event_id,
            line=line,
            likely=_PATCH + ("" if self._seen.has_interceptors else _INTERCEPTORS),
            detail=table,
        )

    def _drift(self, drift: Drift) -> Finding | None:
        step, event_id, line = drift.recorded, drift.recorded.event_id, drift.current.line
        if drift.kind == UNDECODABLE:
            return self._undecodable(drift.what, event_id)
        name = step.name or step.kind
        workflow = self._seen.history.workflow_type
        if accepted := drift.accepted or self._rules.accepted(
            workflow, name, drift.kind, drift.now
        ):
            note = f"accepted {drift.kind} drift of {step.label}: {accepted.reason}"
            self.notes += [] if note in self.notes else [note]
            return None
        if guess := self._explaining_guess(drift.now):
            return self._guessed(guess, event_id, line)
        effect = "go somewhere else" if drift.kind in ROUTING else "behave differently"
        cause = (
            "give replay the worker's interceptors. Otherwise, " if drift.kind == "headers" else ""
        )
        return self._finding(
            f"{drift.kind}-drift",
            f"{step.label}: {drift.what}",
            "violation" if drift.kind in drift_kinds(self._rules.fail_on_drift) else "warning",
            event_id,
            line=line,
            likely=f"{cause}runs that have yet to reach this step will {effect}. If that is "
            f'intended, add [[tool.tenantkit.accept-drift]] with step = "{name}", '
            f'kind = "{drift.kind}" and a reason',
            detail=drift.values if self._rules.show_values else "",
            gist=drift.gist and f"{step.label}: {drift.gist}",
        )

    def _explaining_guess(self, now: str) -> Guess | None:
        """The placeholder id that is in the mismatch, or that the code may have branched on."""
        for guess in self._seen.guesses:
            if guess.stand_in in now or guess.inspected:
                return guess
            passed_on = guess.stand_in.encode()
            # A failure that quotes it shows that the code looked at it, as a validator does.
            sent = (one.command for one in self._seen.issued)
            if guess.read and not any(
                passed_on in command.SerializeToString()
                for command in sent
                if not command.HasField("fail_workflow_execution")
            ):
                return guess
        return None

    def _guessed(self, guess: Guess, event_id: int, line: Line | None, detail: str = "") -> Finding:
        name, flag = guess.field.replace("_", " "), guess.field.replace("_", "-")
        return self._finding(
            f"unknown-{flag}",
            f"the code uses the {name}, which this history lacks; that may explain a mismatch",
            "inconclusive",
            event_id,
            line=line,
            detail=detail,
        )

    def _finding(
        self,
        code: str,
        message: str,
        severity: Severity,
        event_id: int | None = None,
        *,
        line: Line | None = None,
        likely: str = "",
        detail: str = "",
        gist: str = "",
    ) -> Finding:
        history = self._seen.history
        guessed = any(guess.field == "workflow_id" for guess in self._seen.guesses)
        workflow_id = "" if guessed else history.workflow_id
        return Finding(
            f"replay/{code}",
            message,
            severity=severity,
            places=(Place("found", workflow_id, history.run_id, event_id, history.workflow_type),),
            location=format_line(line),
            likely=likely,
            detail=detail,
            gist=gist,
        )
