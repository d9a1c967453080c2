"""Answering every step from the recording, so that none of the user's activities runs."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any

from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from tenantkit.contracts.validate import arguments_problem
from tenantkit.model.errors import did_you_mean
from tenantkit.model.fault import INJECTED, KINDS
from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.disturbing.definitions import Definitions, count_problem
from tenantkit.runtime.disturbing.source import ignores_result
from tenantkit.runtime.disturbing.values import is_same, text_of
from tenantkit.runtime.observers.protocol import activating
from tenantkit.runtime.rerun.playback import Playback
from tenantkit.runtime.rerun.recording import Recording, Turn, start_of
from tenantkit.runtime.scenario import Scenario
from tenantkit.runtime.state.attempts import Attempt, current_attempt
from tenantkit.runtime.state.runs import LiveRun
from tenantkit.runtime.workers.holds import heartbeat, park
from tenantkit.runtime.workers.stubs import StubState
from tenantkit.sdk.definitions import signature_of
from tenantkit.sdk.source_lines import Line, format_line

_MOST_EXTRA_STEPS = 30


@dataclass(eq=False, kw_only=True)
class Use:
    """A step that the new run has begun."""

    name: str
    text: str
    """Its arguments."""
    turn: Turn | None
    """The recorded step that answers it."""
    caller: LiveRun
    line: Line | None
    is_repeat: bool = False


class Answers:
    """The stubs of one rerun."""

    def __init__(self, scenario: Scenario, recording: Recording, known: Definitions) -> None:
        self.uses: dict[object, Use] = {}
        self.claimed: set[Turn] = set()
        self.played: set[Turn] = set()
        self.texts: dict[Turn, str] = {}
        """The recorded arguments."""
        self.everything = ""
        """All of the recorded values, as one text."""
        self.failing: Turn | None = None
        self.has_failed = False
        self.gap = ""
        """Why the scenario cannot go on without a guess."""
        self.may_answer: Callable[[Turn], bool] = lambda turn: True
        """Whether a step need not wait for its turn."""
        self.is_disturbed: Callable[[], bool] = lambda: False
        self._scenario, self._state = scenario, scenario.state
        self._recording, self._known = recording, known
        self.playback = Playback(scenario, recording)
        self._real_children = scenario.pool.registered(workflows=True)
        self._failing_child: LiveRun | None = None

    async def install(self) -> None:
        """From now on, every step but a child that a worker has is answered here."""
        results, root = [], self._recording.root
        for turn in self._recording.turns:
            self.texts[turn] = await self.text(turn.args, turn)
            results.append(await self.text(turn.result, turn))
        results += [await self.text(start_of(root).input.payloads), root.workflow_id]
        self.everything = " ".join([*self.texts.values(), *results])
        stubs = self._scenario.context.stubs
        stubs.for_any = lambda name: None if name in self._real_children else self._rule(name)
        if self.failing and self.runs_for_real(self.failing):
            stubs.rules.append(self._rule(self.failing.name, when=self._is_the_failing_child))

    def runs_for_real(self, turn: Turn) -> bool:
        """A child's code is workflow code, and only its steps are answered."""
        return turn.kind == "child" and turn.name in self._real_children

    async def text(self, payloads: Sequence[Payload], turn: Turn | None = None) -> str:
        """A turn's payloads, or the workflow's own, in the form in which they are compared."""
        raw = [value.payload for value in await self.playback.values(payloads, turn)]
        try:
            return text_of(self.playback.converter(turn).payload_converter.from_payloads(raw))
        except Exception:  # Some converters need the type.
            return text_of([payload.data for payload in raw])

    def _rule(self, name: str, when: Callable[..., bool] | None = None) -> StubState:
        return self.playback.stub(name, self._answer, when)

    def _is_the_failing_child(self, *_: Any) -> bool:
        """Asked as a child begins, and again by the activity that stands in for it."""
        if activity.in_activity():
            return True
        run, failing = getattr(activating, "run", None), self.failing
        if run and failing and self._failing_child is None:
            recorded = [t for t in self._recording.turns if t.label == failing.label]
            recorded.sort(key=lambda turn: turn.began)
            runs = list(self._state.runs.by_id.values())
            ids = list(
                dict.fromkeys(r.workflow_id for r in runs if r.workflow_type == failing.name)
            )
            is_known = any(turn.id == run.workflow_id for turn in recorded)
            is_nth = ids.index(run.workflow_id) == recorded.index(failing)
            if run.workflow_id == failing.id or (is_nth and not is_known):
                self._failing_child = run
        return run is not None and run is self._failing_child

    async def _answer(self, *args: Any) -> Any:
        attempt = current_attempt()
        assert attempt is not None
        call = attempt.call
        use = self.uses.get(call.use) or self._begin(attempt, args)
        turn = use.turn
        if turn is None:
            # The caller's queue and children are in its history, which may not have been read.
            await self._scenario.poller.refresh(thorough=True)
            if not self._needs_no_answer(use, call.kind == "child", call.task_queue, args):
                await self._wait(attempt, lambda: True)
            return None
        is_answered = turn.ending in ("Completed", "Failed") or turn is self.failing
        if not is_answered:
            await self._wait(attempt, lambda: True)
        elif not (use.is_repeat or turn.kind == "local" or self.may_answer(turn)):
            await self._wait(attempt, lambda: turn not in self.played)
        self.played.add(turn)
        if turn is self.failing:
            self.has_failed = True
            self._scenario.context.faults.record("fail-for-good", use.caller, call=call)
            error_type = KINDS["fail-for-good"].error_type
            message = f"fail-for-good fault {INJECTED}"
            raise ApplicationError(message, type=error_type, non_retryable=True)
        return await self.playback.end(turn)

    async def _wait(self, attempt: Attempt, holding: Callable[[], bool]) -> None:
        """A step that the workflow has cancelled ends as cancelled, as a well-behaved one does."""
        state, client = self._state, self._scenario.client(None)
        run = state.runs.by_id[attempt.call.run_id]

        def is_cancelled() -> bool:
            own = (a for a in run.pending.activities.values() if a.cancelling)
            return any(one.activity_id == attempt.call.step_id for one in own)

        await park(attempt, state, client, holding=lambda: holding() and not is_cancelled())
        if is_cancelled():
            await heartbeat(activity.info(), client, state.limits.rpc)
            await park(attempt, state, client, holding=holding)

    def _begin(self, attempt: Attempt, args: Sequence[Any]) -> Use:
        call = attempt.call
        run = self._state.runs.by_id[call.run_id]
        caller = run.parent if run.stubbed and run.parent else run
        text = text_of([a.payload.data if isinstance(a, RawValue) else a for a in args])
        use = Use(name=call.name, text=text, turn=None, caller=caller, line=None)
        use.line = caller.lines.get(call.name)
        self.uses[call.use] = use
        if len(self.uses) > len(self._recording.turns) + _MOST_EXTRA_STEPS:
            self.gap = self.gap or "it went on beginning steps"
        elif run is self._failing_child:
            use.turn = self.failing
        else:
            use.turn = self._match(use)
            use.is_repeat = use.turn in self.claimed
        self.claimed.update(filter(None, [use.turn]))
        return use

    def _match(self, use: Use) -> Turn | None:
        """The same call in the recording. Another call's result would be a guess."""
        named = [
            turn
            for turn in sorted(self._recording.turns, key=lambda turn: turn.began)
            if turn.is_step and turn.name == use.name
            if turn.run.workflow_type == use.caller.workflow_type
        ]
        named.sort(key=lambda turn: turn.run.workflow_id != use.caller.workflow_id)
        # A history does not hold a local activity's arguments.
        same = [t for t in named if t.kind == "local" or self.texts[t] == use.text]
        same += [t for t in named if is_same(use.text, self.texts[t], self.everything)]
        fresh = (
            t for t in (same if self.is_disturbed() else same + named) if t not in self.claimed
        )
        again = (t for t in reversed(same) if t.ending == "Completed" and t.kind != "local")
        fails_again = self.failing if self.failing in same else None
        return next(fresh, None) or fails_again or next(again, None)

    def _needs_no_answer(self, use: Use, is_child: bool, queue: str, args: Sequence[Any]) -> bool:
        """Check a step that the recording lacks, and say whether None answers it."""
        name, known = use.name, self._known
        definitions = known.loaded(name, workflow=is_child)
        recorded = [turn for turn in self._recording.turns if turn.is_step and turn.name == name]
        # Another queue's workers may be in another project, and another language.
        is_ours = queue == use.caller.pending.queue or (is_child and self._is_own_child(use))
        if definitions and (why := _unfit(definitions, args)):
            message = f"{use.caller.workflow_type} calls {name} with what it cannot take: {why}"
            self._accuse("contract/arguments", message, use)
        elif is_ours and not recorded and self._is_missing(name, is_child):
            kind = "workflow" if is_child else "activity"
            hint = did_you_mean(name, known.written(workflow=is_child).names)
            message = f"no worker has the {kind} {name}, and the project defines none.{hint}"
            self._accuse(f"hang/unregistered-{kind}", message, use)
        elif not self.gap:
            types = {s.return_type for s in map(signature_of, definitions) if s}
            if types == {NoneType} or ignores_result(use.line):
                return True
            self.gap = f"the recording has no result for this call of {name}"
        return False

    def _is_own_child(self, use: Use) -> bool:
        """Neither a Nexus operation nor on another queue."""
        for event in use.caller.events:
            child = event.start_child_workflow_execution_initiated_event_attributes
            if child.workflow_type.name == use.name:
                return child.task_queue.name == use.caller.pending.queue
        stand_ins = self._state.runs.stand_ins.values()
        own = (run for run in use.caller.children if run.workflow_type == use.name)
        return use.caller not in stand_ins and any(
            run.pending.queue in ("", use.caller.pending.queue) for run in own
        )

    def _is_missing(self, name: str, is_child: bool) -> bool:
        """If the project has only mocks of its steps, the real ones are somewhere else."""
        if not self._known.is_missing(name, workflow=is_child):
            return False
        written = self._known.written(workflow=is_child)
        steps = (turn.name for turn in self._recording.turns if turn.kind == "activity")
        is_self_contained = self._known.are_workflows_in_tests or written.outside_tests
        is_elsewhere = not is_self_contained or any(
            step not in written.names for step in steps if not is_child
        )
        return not is_elsewhere or bool(difflib.get_close_matches(name, written.names, cutoff=0.85))

    def _accuse(self, code: str, message: str, use: Use) -> None:
        place = Place("found", use.caller.workflow_id, use.caller.run_id, None, use.name)
        location = format_line(use.line)
        self._state.alarm.fail(
            Finding(code, message, places=(place,), location=location, step=use.name)
        )


def _unfit(definitions: Sequence[Any], args: Sequence[Any]) -> str | None:
    """Why the arguments fit none of the definitions, if they do not."""
    converter = activity.payload_converter()
    payloads, why = converter.to_payloads(args), None
    for definition in definitions:
        signature = signature_of(definition)
        assert signature is not None
        why = count_problem(definition, len(args))
        if not (why := why or arguments_problem(payloads, signature, converter)):
            break
    return why
