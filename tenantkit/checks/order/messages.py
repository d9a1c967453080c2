"""What a message that came early, or came again, proves about a case that then differs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from tenantkit.checks.comparison import check_unchanged
from tenantkit.checks.order.alike import is_as_usual, without_order
from tenantkit.checks.steps import severity_of_ending
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Message, Trace
from tenantkit.model.verdict import Verdict

_KEEP_IT = (
    "state that is set in the run method, or reset before the wait. Set it in __init__, and keep "
    "an early message, or refuse it in an update's validator"
)


def messages_to_case(trace: Trace) -> list[Message]:
    """The signals and updates that clients sent to the first case, except with its start."""
    runs = list(trace.runs_of(trace.cases[0]))
    workflows = {run.workflow for run in runs}
    with_start = [e.name for run in runs for e in run.events[1:2] if e.kind.endswith("Signaled")]
    if trace.faults:
        with_start = []  # An early signal looks the same.
    return [
        message
        for message in sorted(trace.messages, key=lambda message: message.order)
        if message.kind in ("signal", "update") and message.workflow in workflows
        if not message.with_start and message.name not in with_start
    ]


def check_alike(references: Sequence[Trace], trace: Trace, policy: Policy) -> Verdict:
    """The case has its usual outcome and effects, though their lists may be in another order."""
    return check_unchanged(
        [*map(without_order, references)],
        without_order(trace),
        policy,
        tenant=trace.cases[0].tenant,
        code="recovery/outcome-changed",
        when="after an early message",
        likely="a handler that acts before the run is ready, or state that the run overwrites",
    )


def check_early(
    references: Sequence[Trace],
    trace: Trace,
    policy: Policy,
    *,
    heeded: Collection[str],
    was_almost_due: bool,
) -> Verdict:
    """A message that was accepted early counts as it does when the run is waiting for it.

    A handler may ignore one that nobody could have cause to send yet. That is no excuse if it
    `was_almost_due`, or if it is among the `heeded`, whose handlers stored them.
    """
    verdict, case = check_alike(references, trace, policy), trace.cases[0]
    if not verdict.findings:
        return verdict
    names = list(dict.fromkeys(m.name for m in messages_to_case(trace) if m.error is None))
    is_same_request = is_as_usual(_requests, references, trace, policy)
    is_unexcused = was_almost_due and is_as_usual(_answers, references, trace, policy)
    is_proof = is_same_request and (is_unexcused or {*names} <= {*heeded})
    finding = verdict.findings[0]
    if case.status == "running" or _timers(trace) > max(map(_timers, references)):
        fate = "for ever" if case.status == "running" else "until a timer fired"
        message = f"{' and '.join(names)} came early and was accepted, yet the case waited {fate}"
        finding = replace(finding, code="message/lost", message=message, likely=_KEEP_IT)
    else:
        # A message such as "stop" rightly cuts work short, and a case may fail to refuse one.
        is_same_path = any(_path(trace) == _path(one) for one in references)
        is_proof = is_proof and is_same_path and case.status == "completed"
    severity = severity_of_ending(case) if is_proof else "warning"
    return replace(verdict, findings=(replace(finding, severity=severity),))


def found_run_open(trace: Trace, name: str) -> bool:
    """Whether the last message of this name came before the case's workflow closed."""
    repeat = [message for message in messages_to_case(trace) if message.name == name][-1]
    runs = [run for run in trace.runs_of(trace.cases[0]) if run.workflow == repeat.workflow]
    return runs[-1].status == "running" or repeat.time < runs[-1].events[-1].time


def is_overtaken(trace: Trace, name: str) -> bool:
    """Whether it came again after another message, so that it may rightly undo that one."""
    names = [message.name for message in messages_to_case(trace)]
    places = [place for place, other in enumerate(names) if other == name]
    return bool(places) and places[-1] - places[0] >= len(places)


def _requests(trace: Trace) -> dict[str, Any]:
    """A hook that looks something up may have found nothing yet."""
    return {
        f"{message.name} {value.key}": value.data
        for message in reversed(messages_to_case(trace))
        for value in message.values
        if value.role == "input"
    }


def _answers(trace: Trace) -> dict[str, Any]:
    """An update may be refused in words."""
    events = (event for run in trace.runs_of(trace.cases[0]) for event in run.events)
    answers = (event for event in events if event.kind == "WorkflowExecutionUpdateCompleted")
    return {event.name: [value.data for value in event.values] for event in answers}


def _timers(trace: Trace) -> int:
    runs = trace.runs_of(trace.cases[0])
    ends = ("TimerFired", "WorkflowExecutionTimedOut")
    return sum(event.kind in ends for run in runs for event in run.events)


def _path(trace: Trace) -> Counter[str]:
    return Counter({call.use: call.name for call in trace.calls_of(trace.cases[0])}.values())
