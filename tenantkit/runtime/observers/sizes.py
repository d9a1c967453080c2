"""Holding what clients and workers send to a real server's limits on size."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tenantkit.model.verdict import Finding, Place
from tenantkit.runtime.observers.measures import Measure, Upserts, measures_of, step_of
from tenantkit.runtime.state.diagnostics import caller
from tenantkit.runtime.state.runs import LiveRun, line_of_step
from tenantkit.runtime.state.scenario_state import ScenarioState
from tenantkit.sdk.private import Activation, Completion, variants

_REFERENCE = "store the data elsewhere and pass a reference to it"
_HASH = "use a hash of the long part"
_SHORT = "keep to the short values that runs are searched by"
_CODES_AND_ADVICE = {
    "payload_bytes": ("limit/payload", f"{_REFERENCE}, or compress it"),
    "memo_bytes": ("limit/payload", f"{_REFERENCE}, or remove the keys that are done with"),
    "search_attribute_bytes": ("limit/payload", _SHORT),
    "search_attributes_bytes": ("limit/payload", _SHORT),
    "message_bytes": ("limit/message", f"put fewer steps in one workflow task, or {_REFERENCE}"),
    "id_bytes": ("limit/id", _HASH),
    "fairness_key_bytes": ("limit/id", _HASH),
}


@dataclass(frozen=True)
class _Sent:
    """One request, command or result."""

    what: str
    place: Place
    line: Callable[[], str | None]


@dataclass
class _Task:
    """What a workflow task will send. Local activities spread it over several activations."""

    history_length: int = 0
    size: int = 0
    parts: int = 0
    largest: tuple[int, Any] = (0, None)

    def add(self, size: int, command: Any) -> None:
        self.size += size
        self.parts += 1
        if size > self.largest[0]:
            self.largest = size, command


class _Cached:
    """What the server will add up for one run, from when a worker takes it until its eviction."""

    def __init__(self, start: Any) -> None:
        self.upserts = Upserts(start)
        self.task = _Task()
        self.local_activities: dict[int, Any] = {}


def check_request(state: ScenarioState, name: str, request: Any) -> None:
    """For a client's call."""
    for measure in (*measures_of(request), Measure("message_bytes", request.ByteSize())):
        if limit := _exceeded(state, measure):
            execution = getattr(request, "workflow_execution", request)
            step = step_of(request) or name
            place = Place("found", getattr(execution, "workflow_id", "")[:80], what=step)
            _report(state, _Sent(f"the client's request for {step}", place, caller), measure, limit)


class WorkerSizes:
    """Measures what one worker sends. With no scenario, it only keeps count."""

    def __init__(self, state: Callable[[], ScenarioState | None]) -> None:
        self._state = state
        self._cached: dict[str, _Cached] = {}

    def see_activation(self, activation: Activation) -> None:
        """Call it before the codec has decoded anything."""
        results = []
        for kind, job in variants(activation.jobs):
            if kind == "initialize_workflow":
                self._cached[activation.run_id] = _Cached(job)
            elif kind == "remove_from_cache":
                self._cached.pop(activation.run_id, None)
            elif kind == "resolve_activity" and job.is_local:
                results.append(job)
        if cached := self._cached.get(activation.run_id):
            goes_on = results and activation.history_length == cached.task.history_length
            if not goes_on or activation.is_replaying:
                cached.task = _Task(activation.history_length)
            for job in results:
                command = cached.local_activities.pop(job.seq, None)
                # A replay may hand over at once the results that several tasks recorded.
                if not activation.is_replaying:
                    cached.task.add(job.result.ByteSize(), command)

    def see_report(self, report: Any) -> None:
        """For a workflow task, an activity's result or heartbeat, or a Nexus operation's result."""
        if isinstance(report, Completion):
            self._see_commands(report)
        elif state := self._state():
            for measure in measures_of(report):
                if limit := _exceeded(state, measure):
                    _report(state, _result(state, report), measure, limit)

    def _see_commands(self, completion: Completion) -> None:
        cached = self._cached.get(completion.run_id)
        if cached is None:
            return
        task, measured = cached.task, list[tuple[Any, Measure]]()
        for kind, body in variants(completion.successful.commands):
            if kind == "schedule_local_activity":  # Its arguments stay in the worker.
                cached.local_activities[body.seq] = type(body)(activity_type=body.activity_type)
            else:
                task.add(body.ByteSize(), body)
                measured += ((body, m) for m in (*measures_of(body), *cached.upserts.apply(body)))
        state = self._state()
        if state and (run := state.runs.by_id.get(completion.run_id)):
            for body, measure in measured:
                if limit := _exceeded(state, measure):
                    _report(state, _command(run, body), measure, limit)
            if limit := _exceeded(state, whole := Measure("message_bytes", task.size)):
                largest = _command(run, task.largest[1])
                what = f"the message with {largest.what} and {task.parts - 1} more"
                _report(state, replace(largest, what=what), whole, limit)


def _command(run: LiveRun, body: Any) -> _Sent:
    step = step_of(body) or re.sub(r"\B(?=[A-Z])", " ", body.DESCRIPTOR.name).lower()
    return _Sent(
        f"{run.workflow_type}'s command for {step}",
        Place("found", run.workflow_id, run.run_id, None, step),
        lambda: line_of_step(run, step) or line_of_step(run, ""),
    )


def _result(state: ScenarioState, report: Any) -> _Sent | None:
    if hasattr(report, "completed"):
        return _Sent("the result of a Nexus operation", Place("found", ""), lambda: None)
    calls = (a.call for a in reversed(state.attempts.all) if a.token == report.task_token)
    if (call := next(calls, None)) is None:
        return None
    return _Sent(
        f"the {'result' if hasattr(report, 'result') else 'heartbeat'} of {call.name}",
        Place("found", call.workflow_id, call.run_id, None, call.name),
        lambda: line_of_step(state.runs.by_id.get(call.run_id), call.name),
    )


def _exceeded(state: ScenarioState, measure: Measure) -> str | None:
    """The name of the limit that it is past, or else of the warning's."""
    for limit in (measure.limit, f"{measure.limit}_warning"):
        if measure.size > getattr(state.server_limits, limit, measure.size):
            return limit
    return None


def _report(state: ScenarioState, sent: _Sent | None, measure: Measure, limit: str) -> None:
    if sent is None:  # Another test's work.
        return
    is_warning, (code, advice) = limit != measure.limit, _CODES_AND_ADVICE[measure.limit]
    what = f"{measure.part} in {sent.what} has" if measure.part else f"{sent.what} holds"
    finding = Finding(
        code,
        f"{what} {measure.size:,} bytes, and a real server "
        f"{'warns of' if is_warning else 'refuses'} more than "
        f"{getattr(state.server_limits, limit):,} ({limit.replace('_', '-')})",
        severity="warning" if is_warning else "violation",
        places=(sent.place,),
        location=sent.line(),
        likely=advice,
        step=sent.place.what,
    )
    if is_warning:
        state.recorder.warnings.append(finding)
    else:
        state.alarm.fail(finding)
