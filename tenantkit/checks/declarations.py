"""Whatever an adapter or a policy declares must match something, or be reported."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from tenantkit.checks.owners import addressed_steps, message_envelope
from tenantkit.checks.steps import is_step
from tenantkit.model.answers import SHAPE_ERRORS, ask
from tenantkit.model.errors import did_you_mean
from tenantkit.model.locator import Envelope, Locator
from tenantkit.model.outside import Destination, matching
from tenantkit.model.policy import Policy, Step
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Finding, Verdict

UNMATCHED = "adapter/unmatched"
MATCHED_NOTHING = " matched nothing"
"""The suffix of the note for a declaration that matched nothing, but may still be right."""
_ENDINGS = {
    "budget": {"out-of-budget": "`budget.stopped`"},
    "concurrency": {"over-cap": "`concurrency.rejected`"},
    "rate": {"over-rate": "`rate_limit.rejected`"},
    "recovery": {"failed": "`recovery.failed`", "unknown": "`recovery.unknown`"},
}
_CLOSE = 0.8


@dataclass(frozen=True)
class Declaration:
    """One name, glob, locator or predicate that a check relies on."""

    text: str
    matches: Callable[[Trace], bool]
    mistake: Callable[[Trace], str | None] = lambda trace: None
    """If it matches nothing: the evidence in a trace that it is wrong."""
    errors: Callable[[Trace], Sequence[str | None]] = lambda trace: ()
    """For a function: the error from each call, or None for a call that returned."""
    is_predicate: bool = False
    """Whether it is a step predicate, which must match once every path has been taken."""


def declarations(policy: Policy, topic: str) -> Iterator[Declaration]:
    """The declarations that the check named `topic` relies on."""
    if topic == "isolation":
        yield from (_locator(spec, policy) for spec in policy.tenant_of)
        yield from (_step("`shared`", name, hides=False) for name in sorted(policy.shared))
    elif topic == "residency":
        for region, globs in policy.regions.items():
            yield from (_queues(f"the queue glob {glob!r} of {region}", glob) for glob in globs)
        yield from (
            _queues(f"the queue glob {glob!r} in `anywhere`", glob) for glob in policy.anywhere
        )
        yield from map(_destination, policy.destinations)
    elif topic == "budget":
        yield from (_step("`budget.costs`", name) for name in policy.costs)
    elif topic == "concurrency" and policy.capped_step:
        yield _step("`concurrency.step`", policy.capped_step)
    elif topic == "rate" and policy.rate:
        yield from (_step("`rate_limit.steps`", name) for name in sorted(policy.rate.steps))
    elif topic == "review" and (rules := policy.reviews):
        yield _step("`reviews.opened`", rules.opened)
        yield from (_step("`reviews.gated`", step, gates=True) for step in rules.gated)
        yield from (_step("`reviews.refused`", step) for step in rules.refused)
        yield from [_step("`reviews.escalation`", rules.escalation)] if rules.escalation else ()
    elif topic == "recovery":
        yield from [_step("`recovery.commit`", policy.commit_step)] if policy.commit_step else ()
        for name, glob in policy.at_least_once.items():
            yield _step("`recovery.at_least_once`", name)
            yield Declaration(
                f"the effect glob {glob!r} of {name}", partial(_has_effect, name, glob)
            )
    for label, text in _ENDINGS.get(topic, {}).items():
        yield Declaration(text, lambda trace: True, errors=partial(_ending_errors, label))


class Unused:
    """The declarations that have matched none of a stream of traces."""

    def __init__(self, policy: Policy, topics: Sequence[str]) -> None:
        self._declared = [d for topic in topics for d in declarations(policy, topic)]
        self._hints: dict[str, str] = {}

    def see(self, trace: Trace) -> None:
        """Drop the declarations that match this trace."""
        self._declared = [d for d in self._declared if not d.matches(trace)]
        hints = self._hints
        self._hints = {d.text: hints.get(d.text) or d.mistake(trace) or "" for d in self._declared}

    def messages(self) -> list[str]:
        """A message for each unmatched declaration. Empty if no trace was seen."""
        hints = self._hints.items()
        return [f"{text}{MATCHED_NOTHING}. {hint}".strip() for text, hint in hints]


def always_raising(traces: Sequence[Trace], policy: Policy, topic: str) -> Iterator[str]:
    """A message for each function that raised on every call."""
    for declared in declarations(policy, topic):
        errors = [error for trace in traces for error in declared.errors(trace)]
        if errors and None not in errors:
            yield (
                f"{declared.text} raised on every call, for example {errors[0]}. Fix it, or make "
                "it return None for values that it does not apply to."
            )


def is_in_doubt(traces: Sequence[Trace], policy: Policy, topic: str) -> bool:
    """Whether any function has always raised, or any predicate has matched no step."""
    predicates = (declared for declared in declarations(policy, topic) if declared.is_predicate)
    is_unused = any(not any(map(declared.matches, traces)) for declared in predicates)
    return is_unused or any(always_raising(traces, policy, topic))


def check_declarations(
    traces: Sequence[Trace], policy: Policy, topic: str, *, on_every_path: bool = False
) -> Verdict:
    """A declaration that is shown to be wrong is inconclusive. One that is unused gets a note."""
    findings, notes = list(_unknown_tenants(traces, policy)) if topic == "isolation" else [], []
    relied_on = list(declarations(policy, topic))
    for declared in relied_on:
        if any(map(declared.matches, traces)):
            continue
        why = next(filter(None, map(declared.mistake, traces)), None)
        if why is None and declared.is_predicate and on_every_path:
            why = "It is false for every step on every path."
        if why is None:
            notes.append(declared.text + MATCHED_NOTHING)
        else:
            findings.append(_unmatched(f"{declared.text} matches nothing. {why}"))
    examined = {"declarations": len(relied_on)} if relied_on else {}
    return Verdict(topic, tuple(findings), examined, tuple(notes))


def _unmatched(message: str) -> Finding:
    likely = "a mistake in the adapter or policy: correct it, or the check will miss problems"
    return Finding(UNMATCHED, message, severity="inconclusive", likely=likely)


def _unknown_tenants(traces: Sequence[Trace], policy: Policy) -> Iterator[Finding]:
    listed = dict.fromkeys(str(effect.tenant) for trace in traces for effect in trace.effects)
    known = [str(i) for tenant in policy.tenants for i in (tenant.name, *tenant.ids)]
    for unknown in (i for i in listed if policy.tenant(i) is None):
        advice = f"Add it to that tenant's `ids`.{did_you_mean(unknown, known)}"
        yield _unmatched(f"effects() names {unknown!r}, which is not a known tenant id. {advice}")


def _step(part: str, step: Step, *, hides: bool = True, gates: bool = False) -> Declaration:
    if isinstance(step, str):

        def mistake(trace: Trace) -> str | None:
            suggestion = did_you_mean(step, trace.steps, _CLOSE)
            is_sure = hides and trace.steps and not trace.has_other_steps
            return f"No worker or stub has it.{suggestion}" if suggestion or is_sure else None

        return Declaration(f"{step!r} in {part}", lambda trace: step in _names(trace), mistake)
    return Declaration(
        f"the predicate {_name_of(step)} in {part}",
        lambda trace: any(is_step(call, step) for call in trace.calls),
        lambda trace: "A case was approved and completed." if gates and _approved(trace) else None,
        lambda trace: [a if isinstance(a := ask(step, c), str) else None for c in trace.calls],
        is_predicate=True,
    )


def _name_of(function: object) -> str:
    code = getattr(function, "__code__", None)
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name} of line {code.co_firstlineno}" if code else name


def _names(trace: Trace) -> set[str]:
    seen = {event.name for run in trace.runs for event in run.events}
    return seen.union(trace.steps, (call.name for call in trace.calls))


def _approved(trace: Trace) -> bool:
    """Whether an undisturbed case completed, with nothing but its own tenant's approval."""
    for case in () if trace.faults else trace.cases:
        own = [d for d in trace.decisions if d.concerns(case)]
        is_plain = case.status == "completed" and not case.labels - {"pool-seen"}
        if is_plain and [(d.tenant, d.approve, d.error) for d in own] == [
            (case.tenant, True, None)
        ]:
            return True
    return False


def _queues(text: str, glob: str) -> Declaration:
    def matches(trace: Trace) -> bool:
        used = {event.task_queue for run in trace.runs for event in run.events}
        return any(fnmatchcase(name, glob) for name in used.union(q.name for q in trace.queues))

    return Declaration(text, matches)


def _destination(destination: Destination) -> Declaration:
    def matches(trace: Trace) -> bool:
        is_exported = trace.seed is None  # An export has no outside calls, as its verdict notes.
        return is_exported or any(matching([destination], call) for call in trace.outside_calls)

    return Declaration(f"the destination {destination.shown().pattern!r}", matches)


def _has_effect(step: str, glob: str, trace: Trace) -> bool:
    has_written = any(call.write and call.step == step for call in trace.outside_calls)
    return (has_written and not trace.effects) or any(
        fnmatchcase(effect.key, glob) for effect in trace.effects
    )


def _ending_errors(label: str, trace: Trace) -> list[str | None]:
    """Count only errors on results: a predicate written for results raises on any failure."""
    ended = [case for case in trace.cases if case.status != "running"]
    errors = [(dict(case.unlabelled).get(label), case.status) for case in ended]
    return [error for error, status in errors if error is None or status == "completed"]


def _envelopes(trace: Trace) -> Iterator[Envelope]:
    yield from (envelope for run in trace.runs for _, envelope in addressed_steps(run))
    yield from (message_envelope(said) for said in trace.messages if said.kind != "log")
    yield from (Envelope(name=call.name, values=call.values) for call in trace.calls)


def _locator(spec: str | Callable[[Envelope], object], policy: Policy) -> Declaration:
    find = Locator.parse(spec).find

    def matches(trace: Trace) -> bool:
        return any(find(envelope) is not None for envelope in _envelopes(trace))

    if isinstance(spec, str):
        return Declaration(f"the locator {spec!r}", matches, partial(_close_field, spec, policy))

    def error_on(envelope: Envelope) -> str | None:
        try:
            spec(envelope)
        except SHAPE_ERRORS as error:
            return f"{type(error).__name__}: {error}"
        return None

    def errors(trace: Trace) -> list[str | None]:
        return [None] if matches(trace) else list(map(error_on, _envelopes(trace)))

    return Declaration(f"the locator {_name_of(spec)}", matches, errors=errors)


def _close_field(spec: str, policy: Policy, trace: Trace) -> str | None:
    """Suggest a similarly named field that holds an id. Else it may be for other workflows."""
    role = spec.partition(":")[0]
    others = {_field(other) for other in policy.tenant_of if isinstance(other, str)}
    values = (v for envelope in _envelopes(trace) for v in envelope.values if v.role == role)
    paths = (path for value in values for path in _ids_in(value.data, value.key, policy))
    fields = {_field(path): path for path in paths if _field(path) not in others}
    close = difflib.get_close_matches(_field(spec), fields, 1, _CLOSE)
    return f"Did you mean '{role}:{fields[close[0]]}'?" if close else None


def _field(path: str) -> str:
    return path.replace(":", ".").rpartition(".")[2]


def _ids_in(data: Any, path: str, policy: Policy) -> Iterator[str]:
    if isinstance(data, dict):
        for key, item in data.items():
            yield from _ids_in(item, f"{path}.{key}", policy)
    elif isinstance(data, str | int) and policy.tenant(data):
        yield path
