"""The names, globs and functions that a check relies on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tenantkit.checks.steps import is_step
from tenantkit.model.answers import ask
from tenantkit.model.errors import did_you_mean
from tenantkit.model.policy import Policy, Step
from tenantkit.model.trace import Call, Trace
from tenantkit.model.verdict import Finding

CLOSE = 0.8
"""How alike two names must be for one to pass for a misspelling."""


@dataclass(frozen=True)
class Declaration:
    """One name, glob, locator or predicate that a check relies on."""

    text: str
    matches: Callable[[Trace], bool]
    mistake: Callable[[Trace], str | None] = lambda trace: None
    """If it matches nothing: the evidence in a trace that it is wrong."""
    errors: Callable[[Trace], Sequence[str | None]] = lambda trace: ()
    """For a function: the error from each call, or None for a call that returned."""
    predicate: Callable[[Call], Any] | None = None
    """The function, if it is a step predicate. That must match once every path has been taken."""
    had_its_chance: Callable[[Trace], bool] = lambda trace: False
    """Whether no match in this trace is worth a note. A right one may be for a path not taken."""

    def mistake_in(self, traces: Sequence[Trace], otherwise: str = "") -> Finding | None:
        """Given that it matches nothing: the finding, if a trace or `otherwise` shows why."""
        why = next(filter(None, map(self.mistake, traces)), otherwise)
        return unmatched(f"{self.text} matches nothing. {why}") if why else None


def declared_step(
    part: str,
    step: Step,
    *,
    hides: bool = True,
    disproof: Callable[[Trace], str | None] = lambda trace: None,
) -> Declaration:
    """A step in a part of the adapter. `hides` is whether a wrong name would hide violations."""
    if isinstance(step, str):

        def mistake(trace: Trace) -> str | None:
            suggestion = did_you_mean(step, trace.steps, CLOSE)
            is_sure = hides and trace.steps and not trace.has_other_steps
            return f"No worker or stub has it.{suggestion}" if suggestion or is_sure else None

        return Declaration(
            f"{step!r} in {part}",
            lambda trace: step in _names(trace),
            mistake,
            had_its_chance=lambda trace: not trace.has_other_steps,
        )
    return Declaration(
        f"the predicate {name_of(step)} in {part}",
        lambda trace: any(is_step(call, step) for call in trace.calls),
        disproof,
        lambda trace: [a if isinstance(a := ask(step, c), str) else None for c in trace.calls],
        predicate=step,
    )


def name_of(function: object) -> str:
    """A function as a message names it."""
    code = getattr(function, "__code__", None)
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name} of line {code.co_firstlineno}" if code else name


def _names(trace: Trace) -> set[str]:
    seen = {event.name for run in trace.runs for event in run.events}
    return seen.union(trace.steps, (call.name for call in trace.calls))


def unmatched(message: str) -> Finding:
    """The finding for a declaration that is shown to be wrong."""
    likely = "a mistake in the adapter or policy: correct it, or the check will miss problems"
    return Finding("adapter/unmatched", message, severity="inconclusive", likely=likely)


def strangers_in_effects(traces: Sequence[Trace], policy: Policy) -> Iterator[Finding]:
    """A finding for each id in `effects()` that is no tenant's."""
    listed = dict.fromkeys(str(effect.tenant) for trace in traces for effect in trace.effects)
    known = [i for tenant in policy.tenants for i in tenant.all_ids]
    for unknown in (i for i in listed if policy.tenant(i) is None):
        advice = f"Add it to that tenant's `ids`.{did_you_mean(unknown, known)}"
        found = unmatched(f"effects() names {unknown!r}, which is not a known tenant id. {advice}")
        likely = "a wrong or unlisted id; or an earlier scenario's data: reset stores in world()"
        yield replace(found, gist="effects() names an unknown tenant id", likely=likely)
