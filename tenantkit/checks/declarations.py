"""Whatever an adapter or a policy declares must match something, or be reported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tenantkit.checks.declared import Declaration
from tenantkit.checks.registry import TOPICS
from tenantkit.model.policy import Policy
from tenantkit.model.trace import Trace
from tenantkit.model.verdict import Verdict


def declarations(policy: Policy, topic: str) -> Iterator[Declaration]:
    """The declarations that the topic's check relies on."""
    yield from TOPICS[topic].declarations(policy)
    for label, ending in TOPICS[topic].endings.items():
        yield Declaration(str(ending), lambda trace: True, errors=partial(_ending_errors, label))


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
        return [f"{text} matched nothing. {hint}".strip() for text, hint in hints]


def always_raising(
    traces: Sequence[Trace], policy: Policy, topic: str, *, on_every_path: bool = True
) -> Iterator[str]:
    """A message for each function that raised on every call, unless another path may need it."""
    for declared in declarations(policy, topic):
        errors = [error for trace in traces for error in declared.errors(trace)]
        if errors and None not in errors and (on_every_path or any(map(declared.mistake, traces))):
            yield (
                f"{declared.text} raised on every call, for example {errors[0]}. Fix it, or make "
                "it return None for values that it does not apply to."
            )


def is_in_doubt(traces: Sequence[Trace], policy: Policy, topic: str) -> bool:
    """Whether any function has always raised, or any predicate has matched no step."""
    predicates = (declared for declared in declarations(policy, topic) if declared.predicate)
    is_unused = any(not any(map(declared.matches, traces)) for declared in predicates)
    return is_unused or any(always_raising(traces, policy, topic))


def check_declarations(
    traces: Sequence[Trace], policy: Policy, topic: str, *, on_every_path: bool = False
) -> Verdict:
    """A declaration that is shown to be wrong is inconclusive. One that is unused gets a note."""
    findings, notes = list(TOPICS[topic].undeclared(traces, policy)), []
    relied_on = list(declarations(policy, topic))
    for declared in relied_on:
        if any(map(declared.matches, traces)):
            continue
        is_proven = declared.predicate and on_every_path
        otherwise = "It is false for every step on every path." if is_proven else ""
        if finding := declared.mistake_in(traces, otherwise):
            findings.append(finding)
        elif any(map(declared.had_its_chance, traces)):
            notes.append(f"{declared.text} matched nothing")
    if not relied_on:
        return Verdict(topic, tuple(findings))
    examined = {"declarations": len(relied_on)}
    return Verdict(topic, tuple(findings), examined, tuple(notes), unmatched=tuple(notes))


def _ending_errors(label: str, trace: Trace) -> list[str | None]:
    """Count only errors on results: a predicate written for results raises on any failure."""
    ended = [case for case in trace.cases if case.status != "running"]
    errors = [(dict(case.unlabelled).get(label), case.status) for case in ended]
    return [error for error, status in errors if error is None or status == "completed"]
